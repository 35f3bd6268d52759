//! The server turns new connections away, and goes on serving the open ones.

use duewheel::tasks::State;
use duewheel_support::tasks::*;

use super::rig::{Rig, Runs, Server, queue};

on_both_servers!(a_login_that_stops_working_under_a_worker_costs_no_task_a_second_run);

async fn assert_each_runs_once(queue: &Queue, runs: &mut Runs) {
    queue.add_all(numbered(100)).await.unwrap();
    runs.next(100).await;
    let is_done = async |id: u32| state(queue, &id.to_string()).await == Some(State::Done);
    for id in 0..100 {
        until(async || is_done(id).await).await;
    }
    assert_eq!(counts(queue).await, [0, 0, 0, 101, 0]);
}

async fn a_login_that_stops_working_under_a_worker_costs_no_task_a_second_run(rig: Rig) {
    let queues = [queue(&rig.store(30_000).await, "jobs").await];
    let mut runs = Runs::of(&queues);
    add(&queue(&rig.direct().await, "jobs").await, task("first")).await;
    runs.next(1).await;
    match &rig.server {
        Server::Redis(redis) => redis.ask("ACL SETUSER shop resetpass >other"),
        Server::Postgres(database) => {
            drop(database.sql(&format!("alter role {} nologin", database.name)))
        }
    }
    assert_each_runs_once(&queues[0], &mut runs).await;
}

#[tokio::test]
async fn a_role_with_one_two_or_three_connections_works() {
    for limit in 1..=3 {
        let rig = Rig::postgres().await;
        let Server::Postgres(database) = &rig.server else {
            unreachable!()
        };
        database.sql(&format!(
            "alter role {} connection limit {limit}",
            database.name
        ));
        let queues = [queue(&rig.store(30_000).await, "jobs").await];
        add(&queues[0], task("first")).await;
        let mut runs = Runs::of(&queues);
        runs.next(1).await;
        assert_each_runs_once(&queues[0], &mut runs).await;
    }
}
