//! What groups leave in the server, what they cost it, and how they get over a lost key.

use std::time::{Duration, Instant};

use duewheel::tasks::{Lease, Options, State, Task};
use duewheel_support::sleeper::{Sleeper, next_lease};

use super::support::*;

fn member(id: &str) -> Task<u32> {
    task(id).group("g")
}

#[tokio::test]
async fn idle_groups_leave_no_key() {
    let server = Redis::start("");
    let options = lasting().ordered_groups(true).group_rate_limit(2, BRIEF);
    let queue = jobs_with(&server.url(), options.remember_done(BRIEF)).await;
    let alone = |id: &str| task(id).group(id);
    lease(&queue, alone("done")).await.ack().await.unwrap();
    let retried = lease(&queue, alone("kept")).await;
    retried.retry_after(FAR).await.unwrap();
    let dead = lease(&queue, alone("dead")).await;
    dead.bury("why").await.unwrap();
    let _leased = lease(&queue, alone("leased")).await;
    add(&queue, alone("cancelled").after(FAR)).await;
    add(&queue, alone("due")).await;

    assert!(queue.cancel("cancelled").await.is_ok());
    assert_eq!(queue.purge(State::Due).await.unwrap(), 1);
    for group in ["kept", "dead", "leased"] {
        assert_eq!(queue.remove_group(group).await.unwrap(), 1);
    }
    until(async || {
        assert!(queue.claim().await.unwrap().is_none());
        server.ask::<Vec<String>>("KEYS *") == ["duewheel:{jobs}:meta"]
    })
    .await;
}

#[tokio::test]
async fn a_claim_reads_nothing_of_blocked_groups() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    let tasks = (0..).zip(numbered(1_800));
    let tasks = tasks.map(|(number, task)| task.group((number % 600).to_string()));
    queue.add_all(tasks).await.unwrap();
    let _held = claim_many(&queue, 600).await;

    let reads = || server.calls(&["zrange", "zlexcount", "hget", "hmget"]);
    let before = reads();
    assert!(queue.claim().await.unwrap().is_none());
    assert!(reads() - before < 20, "{}", reads() - before);
}

#[tokio::test]
async fn whichever_key_is_lost_a_groups_tasks_run_once_they_are_added_again() {
    let parts = ["tasks", "pending", "leased", "groups", "group-members"];
    let more = ["group-alarms", "group-turns", "group-reopenings"];
    let cases = parts.into_iter().chain(more).map(async |part| {
        let server = Redis::start("");
        let options = lasting().group_rate_limit(100, FAR);
        let queue = jobs_with(&server.url(), options.clone()).await;
        let brief = jobs_with(&server.url(), options.lease(secs(1))).await;
        let tasks = [member("leased"), member("next"), task("other").group("h")];
        queue.add_all(tasks.clone()).await.unwrap();
        drop(claim(&brief).await);
        let lost = server.ask::<u32>(&format!("DEL duewheel:{{jobs}}:{part}"));
        assert_eq!(lost, 1, "{part}");

        // Not the holder, which must not block its group even if nothing is left of it.
        queue.add_all(tasks.into_iter().skip(1)).await.expect(part);
        let mut deliveries = Deliveries::start(&server, &queue).await;
        let mut missing = vec!["next", "other"];
        while !missing.is_empty() {
            let lease = deliveries.next().await.expect(part);
            lease.ack().await.expect(part);
            missing.retain(|&id| id != lease.id());
        }
    });
    futures::future::join_all(cases).await;
}

#[tokio::test]
async fn a_deleted_record_does_not_hold_up_its_group() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    queue.add_all(["gone", "kept"].map(member)).await.unwrap();
    server.ask::<()>("HDEL duewheel:{jobs}:tasks gone");
    assert_eq!(claim(&queue).await.id(), "kept");
    assert_eq!(counts(&queue).await, [0, 0, 1, 0, 0]);
}

#[tokio::test]
async fn a_full_server_can_be_drained_of_groups() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    queue.add_all(["a", "b", "c"].map(member)).await.unwrap();
    server.ask::<()>("CONFIG SET maxmemory 1");
    assert!(queue.add(member("d")).await.unwrap_err().is_full());
    for _ in 0..2 {
        claim(&queue).await.ack().await.unwrap();
    }
    assert_eq!(queue.remove_group("g").await.unwrap(), 3);
}

/// How long another store's consumer takes to get a group's second task, once the first is acknowledged.
async fn time_to_second(options: Options, second: Task<u32>) -> Duration {
    let server = Redis::start("");
    let holder = jobs_with(&server.url(), options.clone()).await;
    let queue = jobs_with(&server.url(), options).await;
    let first = lease(&holder, member("first")).await;
    add(&holder, second).await;
    let sleeper: Sleeper<Option<Lease<u32>>> = Sleeper::on_held_clock(next_lease(queue.consumer()));
    server.settle_with_subscribers(1).await;

    let started = Instant::now();
    first.ack().await.unwrap();
    assert_eq!(sleeper.output().await.unwrap().id(), "second");
    started.elapsed()
}

#[tokio::test]
async fn a_free_place_a_due_time_and_a_reopening_each_wake_another_store() {
    let (soon, second) = (millis(700), || member("second"));
    let times = tokio::join!(
        time_to_second(lasting(), second()),
        time_to_second(lasting(), second().after(soon)),
        time_to_second(lasting().group_rate_limit(1, soon), second()),
    );
    let slowest = times.0.max(times.1).max(times.2);
    assert!(slowest < SLOW_CHECK - secs(1), "{times:?}");
}
