//! Putting a task off: `snooze`, `fail_after` and `postpone`.

use std::time::Duration;

use anyhow::anyhow;
use duewheel::Cancel;
use duewheel::tasks::State;
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::future::join_all;

on_every_store!(
    a_task_can_be_snoozed_more_often_than_it_has_attempts,
    a_snooze_keeps_the_last_error_and_does_not_reopen_cancel,
    fail_after_stores_the_error_with_its_causes,
    a_successor_takes_over_after_a_snooze_or_a_failure,
    postponements_made_at_once_all_count,
    postpone_works_only_while_the_due_time_is_ahead,
    a_postponement_past_the_limit_is_refused_and_changes_nothing,
);

const YEAR: Duration = secs(365 * 24 * 60 * 60);

async fn a_task_can_be_snoozed_more_often_than_it_has_attempts(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().max_attempts(1)).await;
    add(&queue, task("a")).await;
    for _ in 0..12 {
        let lease = claim(&queue).await;
        assert_eq!(lease.attempt(), 1);
        lease.snooze(Duration::ZERO).await.unwrap();
        lease.snooze(Duration::ZERO).await.unwrap();
        assert_lost(lease.ack().await);
    }
    claim(&queue).await.snooze(FAR).await.unwrap();
    assert_eq!(counts(&queue).await, [1, 0, 0, 0, 0]);
}

async fn a_snooze_keeps_the_last_error_and_does_not_reopen_cancel(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let first = lease(&queue, task("a")).await;
    first.fail_after(Duration::ZERO, "no stock").await.unwrap();
    claim(&queue).await.snooze(FAR).await.unwrap();
    let snoozed = status(&queue, "a").await;
    assert_eq!((snoozed.state, snoozed.attempts), (State::Waiting, 1));
    assert_eq!(snoozed.last_error.as_deref(), Some("no stock"));
    assert_eq!(queue.cancel("a").await.unwrap(), Cancel::TooLate);
}

async fn fail_after_stores_the_error_with_its_causes(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().max_attempts(1)).await;
    let error = anyhow!("connection refused").context("could not charge");
    let lease = lease(&queue, task("a")).await;
    lease.fail_after(FAR, &error).await.unwrap();
    let dead = status(&queue, "a").await;
    assert_eq!(dead.state, State::Dead);
    let expected = "could not charge: connection refused";
    assert_eq!(dead.last_error.as_deref(), Some(expected));
}

async fn a_successor_takes_over_after_a_snooze_or_a_failure(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let first = lease(&queue, task("a")).await;
    add(&queue, task("a").version(1)).await;
    first.snooze(FAR).await.unwrap();
    let second = claim(&queue).await;
    add(&queue, task("a").version(2)).await;
    second.fail_after(FAR, "broken").await.unwrap();
    let third = claim(&queue).await;
    assert_eq!((second.version(), second.attempt()), (1, 1));
    assert_eq!((third.version(), third.attempt()), (2, 1));
}

async fn postponements_made_at_once_all_count(fixture: Fixture) {
    let queue = fixture.jobs().await;
    put(&queue, task("a"), State::Waiting).await;
    let before = status(&queue, "a").await.due;
    let answers = join_all((0..50).map(|_| queue.postpone("a", secs(600)))).await;
    assert!(answers.into_iter().all(Result::unwrap));
    assert_eq!(status(&queue, "a").await.due, before + 50 * secs(600));
    assert_eq!(queue.cancel("a").await.unwrap(), Cancel::Cancelled(0));
}

async fn postpone_works_only_while_the_due_time_is_ahead(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let retried = lease(&queue, task("retried")).await;
    retried.retry_after(FAR).await.unwrap();
    put(&queue, task("followed"), State::Leased).await;
    add(&queue, task("followed").version(1).after(FAR)).await;
    put_in_every_state(&queue).await;
    for id in ["Waiting", "retried", "followed"] {
        assert!(queue.postpone(id, FAR).await.unwrap(), "{id}");
    }
    for id in ["Due", "Leased", "Done", "Dead", "absent"] {
        let before = queue.status(id).await.unwrap();
        assert!(!queue.postpone(id, FAR).await.unwrap(), "{id}");
        assert_eq!(queue.status(id).await.unwrap(), before);
    }
}

async fn a_postponement_past_the_limit_is_refused_and_changes_nothing(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a").after(60 * YEAR)).await;
    let before = status(&queue, "a").await;
    assert_refused(queue.postpone("a", 60 * YEAR).await, "100 years");
    assert_refused(queue.postpone("a", Duration::MAX).await, "100 years");
    assert_eq!(status(&queue, "a").await, before);
}
