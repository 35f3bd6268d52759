//! `duewheel copy`, killed and run again.

use std::process::Stdio;

use duewheel::tasks::Store;
use duewheel_support::redis_server::Redis;
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use serde_json::json;

use crate::program::*;

#[tokio::test]
async fn a_killed_copy_delivers_nothing_and_is_finished_by_the_next() {
    const COUNT: u32 = 10_000;
    for (from, to) in [(Kind::Sqlite, Kind::Redis), (Kind::Redis, Kind::Postgres)] {
        let (source, target) = (Fixture::open(from).await, Fixture::open(to).await);
        let queue = source.jobs().await;
        put_in_every_state(&queue).await;
        queue.add_all(numbered(COUNT)).await.unwrap();

        let copied = target.jobs().await;
        let mut copy = command(&source.url, &["copy", &target.url]);
        let mut copy = copy.stdout(Stdio::null()).spawn().unwrap();
        until(async || copied.stats().await.unwrap().counts.due > 0).await;
        copy.kill().unwrap();
        assert!(!copy.wait().unwrap().success(), "it was over too soon");
        assert_nothing_due(&copied).await;
        assert_eq!(json(&target.url, &["stats", "jobs"]).await["copying"], true);
        run(&target.url, &["resume", "jobs"])
            .await
            .assert_fails(4, "unfinished copy");
        run(&target.url, &["cancel", "jobs", "Waiting"])
            .await
            .assert_fails(5, "unfinished copy");

        assert_eq!(
            json(&source.url, &["copy", &target.url]).await["count"],
            COUNT + 5
        );
        assert_eq!(counts(&copied).await, [1, u64::from(COUNT) + 2, 0, 1, 1]);
        assert_eq!(claim(&copied).await.attempt(), 1);
        run(&source.url, &["copy", &target.url])
            .await
            .assert_fails(2, "already has tasks");
    }
}

#[tokio::test]
async fn the_target_is_created_only_if_asked() {
    let (source, directory) = (filled(Kind::Postgres).await, tempfile::tempdir().unwrap());
    let target = format!("sqlite:{}/new.db", directory.path().display());
    run(&source.url, &["copy", &target])
        .await
        .assert_fails(2, "--create");
    assert_eq!(
        json(&source.url, &["copy", &target, "--create"]).await,
        json!({"count": 5})
    );
    let target = Store::open_existing(&target).await.unwrap();
    assert_eq!(target.queues().await.unwrap(), ["jobs"]);
}

#[tokio::test]
async fn ids_that_ended_together_and_are_kept_for_ever_are_spread_over_many_scores_on_redis() {
    let (directory, redis) = (tempfile::tempdir().unwrap(), Redis::start(""));
    let source = format!("sqlite:{}/old.db", directory.path().display());
    let store = Store::open(&source).await.unwrap();
    let queue = store
        .queue("jobs", lasting().remember_done(std::time::Duration::MAX))
        .await
        .unwrap();
    queue.add_all(numbered(300)).await.unwrap();
    let leases = claim_many(&queue, 300).await;
    futures::future::try_join_all(leases.iter().map(|lease| lease.ack()))
        .await
        .unwrap();
    store.close().await.unwrap();

    json(&source, &["copy", &redis.url()]).await;
    // Not quite 300, since two that ended in different milliseconds can be given the same score.
    let entries = redis.ask::<u32>("ZCARD duewheel:{jobs}:done");
    assert!(entries > 100, "{entries}");
}
