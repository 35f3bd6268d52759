//! A worker's results travel with its next claim.

use std::sync::Arc;

use duewheel::tasks::{Error, Lease};
use duewheel_support::tasks::*;
use tokio::time::sleep;

use super::rig::{Rig, Runs, Server, queue};

on_both_servers!(results_and_the_next_claim_share_a_round_trip);

async fn results_and_the_next_claim_share_a_round_trip(rig: Rig) {
    const CLAIMS: u32 = 60;
    let direct = queue(&rig.direct().await, "jobs").await;
    direct.add_all(numbered(16 * (CLAIMS + 10))).await.unwrap();
    rig.proxy.delay(millis(5));
    let mut runs = Runs::of::<u32>(&[queue(&rig.store(30_000).await, "jobs").await]);
    // These leave time to connect.
    runs.next(16 * 10).await;
    let before = rig.proxy.round_trips();
    runs.next(16 * CLAIMS as usize).await;
    let round_trips = rig.proxy.round_trips() - before;
    assert!(round_trips < u64::from(CLAIMS) * 3 / 2, "{round_trips}");
}

#[tokio::test]
async fn a_slot_is_free_before_its_result_is_stored_but_results_do_not_pile_up() {
    let rig = Rig::postgres().await;
    let Server::Postgres(database) = &rig.server else {
        unreachable!()
    };
    let queue = queue(&rig.direct().await, "jobs").await;
    queue.add_all(numbered(20)).await.unwrap();
    let connected = tokio_postgres::connect(&database.url(), tokio_postgres::NoTls).await;
    let (client, connection) = connected.unwrap();
    tokio::spawn(connection);
    let holder = Arc::new(client);
    holder.batch_execute("begin").await.unwrap();

    // Each handler leaves its row locked, so that its ack must wait.
    let locker = holder.clone();
    tokio::spawn(queue.worker().concurrency(2).run(move |lease: Lease<u32>| {
        let sql = format!(
            "select from duewheel.tasks where id = '{}' for update",
            lease.id()
        );
        let locker = locker.clone();
        async move {
            locker.batch_execute(&sql).await.unwrap();
            Ok::<_, Error>(())
        }
    }));
    until(async || counts(&queue).await[2] >= 4).await;
    sleep(10 * BRIEF).await;
    assert_eq!(counts(&queue).await, [0, 16, 4, 0, 0]);

    holder.batch_execute("rollback").await.unwrap();
    until(async || counts(&queue).await == [0, 0, 0, 20, 0]).await;
}

#[tokio::test]
async fn a_claim_that_the_server_refuses_costs_other_queues_nothing() {
    let rig = Rig::postgres().await;
    let Server::Postgres(database) = &rig.server else {
        unreachable!()
    };
    database.sql(&format!(
        "revoke all on duewheel.claim_log from {}",
        database.name
    ));
    let store = rig.store(30_000).await;
    let (jobs, options) = (queue(&store, "jobs").await, lasting().rate_limit(1, FAR));
    let limited: Queue = store.queue("limited", options).await.unwrap();
    jobs.add_all(numbered(10)).await.unwrap();
    // The calls below pile up behind the first, and share the next round.
    rig.proxy.delay(millis(50));
    let mut last = claim(&jobs).await;
    for _ in 0..3 {
        let (_, acked, refused, next) =
            tokio::join!(jobs.schedules(), last.ack(), limited.claim(), jobs.claim());
        assert!(refused.unwrap_err().is_denied());
        last = acked.and(next).unwrap().unwrap();
    }
}
