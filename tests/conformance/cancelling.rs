//! `cancel` and `remove`.

use duewheel::Cancel::{Cancelled, NotFound, TooLate};
use duewheel::tasks::{Added, OnDuplicate, State, Task};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::future::join_all;

on_every_store!(
    cancel_wins_only_on_a_waiting_task,
    a_cancelled_id_can_be_added_again,
    cancel_is_too_late_although_no_consumer_has_looked,
    a_version_that_fell_due_stays_too_late_when_it_waits_again,
    a_task_that_never_fell_due_can_be_cancelled_after_edits,
    cancel_leaves_an_earlier_versions_done_record,
    one_of_many_racing_cancels_wins,
    remove_takes_a_task_in_any_state_and_forgets_its_id,
);

async fn cancel_wins_only_on_a_waiting_task(fixture: Fixture) {
    let queue = fixture.jobs().await;
    put_in_every_state(&queue).await;
    for id in ["Due", "Leased", "Done", "Dead"] {
        assert_eq!(queue.cancel(id).await.unwrap(), TooLate, "{id}");
    }
    assert_eq!(queue.cancel("Waiting").await.unwrap(), Cancelled(7));
    assert_eq!(queue.cancel("Waiting").await.unwrap(), NotFound);
    assert_eq!(counts(&queue).await, [0, 1, 1, 1, 1]);
}

async fn a_cancelled_id_can_be_added_again(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, Task::new("a", 1).version(5).after(FAR)).await;
    assert_eq!(queue.cancel("a").await.unwrap(), Cancelled(1));
    assert_eq!(add(&queue, Task::new("a", 2)).await, Added::New);
    assert_eq!(*claim(&queue).await.payload(), 2);
}

async fn cancel_is_too_late_although_no_consumer_has_looked(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a").after(BRIEF)).await;
    fixture.pass(BRIEF).await;
    assert_eq!(queue.cancel("a").await.unwrap(), TooLate);
    assert_eq!(drain(&queue).await, ["a"]);
}

async fn a_version_that_fell_due_stays_too_late_when_it_waits_again(fixture: Fixture) {
    let queue = fixture.jobs().await;
    lease(&queue, task("retried"))
        .await
        .retry_after(FAR)
        .await
        .unwrap();
    add(&queue, task("rescheduled").after(BRIEF)).await;
    add(&queue, task("replaced").after(BRIEF)).await;
    fixture.pass(BRIEF).await;
    assert!(queue.reschedule("rescheduled", FAR).await.unwrap());
    add(
        &queue,
        task("replaced")
            .after(FAR)
            .on_duplicate(OnDuplicate::Replace),
    )
    .await;
    assert_eq!(counts(&queue).await, [3, 0, 0, 0, 0]);
    for id in ["retried", "rescheduled", "replaced"] {
        assert_eq!(queue.cancel(id).await.unwrap(), TooLate, "{id}");
        add(&queue, task(id).version(1).after(FAR)).await;
        assert_eq!(queue.cancel(id).await.unwrap(), Cancelled(0), "{id}");
    }
}

async fn a_task_that_never_fell_due_can_be_cancelled_after_edits(fixture: Fixture) {
    let queue = fixture.jobs().await;
    put(&queue, task("a"), State::Waiting).await;
    assert!(queue.reschedule("a", 2 * FAR).await.unwrap());
    assert!(queue.set_priority("a", 9).await.unwrap());
    add(
        &queue,
        Task::new("a", 2)
            .after(FAR)
            .on_duplicate(OnDuplicate::Replace),
    )
    .await;
    assert_eq!(queue.cancel("a").await.unwrap(), Cancelled(2));
}

async fn cancel_leaves_an_earlier_versions_done_record(fixture: Fixture) {
    let queue = fixture.jobs().await;
    put(&queue, task("a").version(1), State::Done).await;
    put(&queue, task("a").version(2), State::Waiting).await;
    add(&queue, task("a").version(3).after(FAR)).await;
    assert_eq!(queue.cancel("a").await.unwrap(), Cancelled(0));
    assert_eq!(add(&queue, task("a").version(1)).await, Added::AlreadyDone);
    assert_eq!(add(&queue, task("a").version(2)).await, Added::New);
}

async fn one_of_many_racing_cancels_wins(fixture: Fixture) {
    let queue = fixture.jobs().await;
    put(&queue, task("a"), State::Waiting).await;
    let outcomes = join_all((0..32).map(|_| queue.cancel("a"))).await;
    let mut outcomes: Vec<_> = outcomes.into_iter().map(Result::unwrap).collect();
    outcomes.retain(|outcome| *outcome != NotFound);
    assert_eq!(outcomes, [Cancelled(0)]);
}

async fn remove_takes_a_task_in_any_state_and_forgets_its_id(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for state in STATES {
        put(&queue, task("a"), State::Done).await;
        put(&queue, task("a").version(1), state).await;
        let before = status(&queue, "a").await;
        assert_eq!(queue.remove("a").await.unwrap().map(timeless), Some(before));
        assert_eq!(queue.remove("a").await.unwrap(), None);
        assert_eq!(counts(&queue).await, [0; 5]);
    }
    assert_eq!(add(&queue, task("a")).await, Added::New);
}
