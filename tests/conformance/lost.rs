//! `Lease::lost`.

use duewheel::tasks::State;
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use tokio::time::timeout;

use crate::worker::Crew;

on_every_store!(
    lost_ends_when_the_lease_expires_and_no_sooner,
    lost_ends_when_the_task_is_removed,
    lost_does_not_end_for_a_lease_that_is_held_or_that_its_holder_ended,
    lost_ends_when_the_worker_drops_the_handler,
);

async fn lost_ends_when_the_lease_expires_and_no_sooner(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().lease(10 * BRIEF)).await;
    eventually(lease(&queue, task("a")).await.lost()).await;
    assert_eq!(state(&queue, "a").await, Some(State::Due));
}

async fn lost_ends_when_the_task_is_removed(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let removed = lease(&queue, task("a")).await;
    let replace = async {
        fixture.pass(BRIEF).await;
        queue.remove("a").await.unwrap();
        put(&queue, task("a"), State::Leased).await;
    };
    tokio::join!(eventually(removed.lost()), replace);
    assert_lost(removed.ack().await);
}

async fn lost_does_not_end_for_a_lease_that_is_held_or_that_its_holder_ended(fixture: Fixture) {
    let lease = lease(&fixture.jobs().await, task("a")).await;
    let long = if fixture.is_exact() {
        secs(600)
    } else {
        5 * BRIEF
    };
    assert!(timeout(long, lease.lost()).await.is_err());
    let (lost, acked) = tokio::join!(timeout(long, lease.lost()), lease.ack());
    assert!(lost.is_err() && acked.is_ok());
    assert!(timeout(long, lease.lost()).await.is_err());
}

async fn lost_ends_when_the_worker_drops_the_handler(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    let mut crew = Crew::start(queue.worker().timeout(BRIEF).retry_delays([FAR]));
    let (passed_on, _handler) = crew.next().await;
    eventually(passed_on.lost()).await;
    assert_lost(passed_on.ack().await);
}
