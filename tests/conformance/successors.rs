//! A higher version that is added while its id is leased.

use duewheel::Cancel;
use duewheel::tasks::{Added, Lease, OnDuplicate, State, Task};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;

on_every_store!(
    a_successor_is_held_while_the_lease_lasts,
    only_the_successor_runs_after_an_ack_a_retry_or_a_burial,
    only_the_successor_runs_after_an_expiry,
    a_successor_keeps_its_own_due_time,
    add_and_edits_treat_a_successor_as_the_waiting_task,
    cancel_takes_a_successor_and_leaves_the_lease,
    the_old_version_stays_finished_when_its_successor_is_cancelled_later,
    remove_takes_the_lease_and_the_successor,
);

fn successor() -> Task<u32> {
    Task::new("a", 2).version(2)
}

async fn succeeded(queue: &Queue, successor: Task<u32>) -> Lease<u32> {
    let old = lease(queue, task("a").version(1)).await;
    assert_eq!(add(queue, successor).await, Added::New);
    old
}

async fn assert_only_the_successor_runs(queue: &Queue) {
    let new = claim(queue).await;
    assert_eq!((new.version(), *new.payload(), new.attempt()), (2, 2, 1));
    new.ack().await.unwrap();
    assert_eq!(counts(queue).await, [0, 0, 0, 1, 0]);
    queue.remove("a").await.unwrap();
}

async fn a_successor_is_held_while_the_lease_lasts(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let old = succeeded(&queue, successor()).await;
    old.renew().await.unwrap();
    assert_nothing_due(&queue).await;
    assert_eq!(counts(&queue).await, [0, 0, 1, 0, 0]);
    let held = status(&queue, "a").await.successor.unwrap();
    assert_eq!((held.version, held.state), (2, State::Waiting));
}

async fn only_the_successor_runs_after_an_ack_a_retry_or_a_burial(fixture: Fixture) {
    for max_attempts in [1, 10] {
        let queue = fixture
            .jobs_with(lasting().max_attempts(max_attempts))
            .await;
        succeeded(&queue, successor()).await.ack().await.unwrap();
        assert_only_the_successor_runs(&queue).await;
        succeeded(&queue, successor())
            .await
            .retry_after(FAR)
            .await
            .unwrap();
        assert_only_the_successor_runs(&queue).await;
        succeeded(&queue, successor())
            .await
            .bury("broken")
            .await
            .unwrap();
        assert_only_the_successor_runs(&queue).await;
    }
}

async fn only_the_successor_runs_after_an_expiry(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let length = 10 * BRIEF;
    for max_attempts in [1, 10] {
        let slow = fixture
            .jobs_with(lasting().lease(length).max_attempts(max_attempts))
            .await;
        let old = lease(&slow, task("a").version(1)).await;
        // On a real clock the lease may be over already, which must end the same way.
        add(&queue, successor()).await;
        fixture.pass(length).await;
        assert_lost(old.ack().await);
        assert_only_the_successor_runs(&queue).await;
    }
}

async fn a_successor_keeps_its_own_due_time(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let due = fixture.now().await + FAR;
    let old = succeeded(&queue, successor().at(due)).await;
    old.retry_after(millis(0)).await.unwrap();
    assert_nothing_due(&queue).await;
    assert_eq!(status(&queue, "a").await.due, due);
}

async fn add_and_edits_treat_a_successor_as_the_waiting_task(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let old = succeeded(&queue, successor().after(FAR)).await;
    for (new, expected) in [
        (task("a").version(1), Added::Duplicate),
        (successor(), Added::Duplicate),
        (
            successor().on_duplicate(OnDuplicate::Replace),
            Added::Replaced,
        ),
        (task("a").version(3).after(FAR), Added::Replaced),
    ] {
        assert_eq!(add(&queue, new).await, expected);
    }
    assert!(queue.reschedule_at("a", past(7)).await.unwrap());
    assert!(queue.set_priority("a", 9).await.unwrap());
    assert_nothing_due(&queue).await;
    old.ack().await.unwrap();
    let new = claim(&queue).await;
    assert_eq!((new.version(), new.due(), new.priority()), (3, past(7), 9));
}

async fn cancel_takes_a_successor_and_leaves_the_lease(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let old = succeeded(&queue, successor().after(FAR)).await;
    assert_eq!(queue.cancel("a").await.unwrap(), Cancel::Cancelled(2));
    assert_eq!(add(&queue, successor()).await, Added::New);
    assert_eq!(queue.cancel("a").await.unwrap(), Cancel::TooLate);
    old.ack().await.unwrap();
    assert_only_the_successor_runs(&queue).await;
}

async fn the_old_version_stays_finished_when_its_successor_is_cancelled_later(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let old = succeeded(&queue, successor().after(FAR)).await;
    old.retry_after(millis(0)).await.unwrap();
    assert_eq!(queue.cancel("a").await.unwrap(), Cancel::Cancelled(2));
    assert_eq!(add(&queue, task("a").version(1)).await, Added::AlreadyDone);
    assert_nothing_due(&queue).await;
}

async fn remove_takes_the_lease_and_the_successor(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let old = succeeded(&queue, successor()).await;
    let removed = queue.remove("a").await.unwrap().unwrap();
    assert_eq!(
        (removed.version, removed.successor.unwrap().version),
        (1, 2)
    );
    assert_lost(old.ack().await);
    assert_eq!(counts(&queue).await, [0; 5]);
}
