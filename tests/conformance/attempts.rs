//! Attempts, dead tasks, and how long a done id is remembered.

use std::time::Duration;

use duewheel::tasks::{Added, OnDuplicate, State};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;

on_every_store!(
    a_task_is_dead_after_its_last_retry,
    a_task_is_dead_after_its_last_lease_expires,
    attempts_survive_rescheduling_and_replacement_but_not_a_new_version,
    revive_runs_a_dead_task_again_from_its_first_attempt,
    an_edit_refuses_a_task_in_the_wrong_state,
    done_ids_are_forgotten_and_dead_tasks_are_kept,
    thousands_of_done_ids_are_forgotten_together,
    forgetting_an_old_version_leaves_the_new_one,
    a_lease_follows_the_options_of_the_handle_that_claimed_it,
);

async fn a_task_is_dead_after_its_last_retry(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().max_attempts(3)).await;
    add(&queue, task("a")).await;
    for attempt in 1..=3 {
        let lease = claim(&queue).await;
        assert_eq!(lease.attempt(), attempt);
        lease.retry_after(Duration::ZERO).await.unwrap();
    }
    assert_nothing_due(&queue).await;
    let dead = status(&queue, "a").await;
    assert_eq!((dead.state, dead.attempts), (State::Dead, 3));
    assert!(dead.last_error.unwrap().contains("attempts"));
}

async fn a_task_is_dead_after_its_last_lease_expires(fixture: Fixture) {
    let queue = fixture.jobs_with(brief().max_attempts(2)).await;
    add(&queue, task("a")).await;
    for attempt in 1..=2 {
        assert_eq!(claim(&queue).await.attempt(), attempt);
        fixture.pass(BRIEF).await;
    }
    assert_eq!(counts(&queue).await, [0, 0, 0, 0, 1]);
    assert!(
        status(&queue, "a")
            .await
            .last_error
            .unwrap()
            .contains("expired")
    );
}

async fn attempts_survive_rescheduling_and_replacement_but_not_a_new_version(fixture: Fixture) {
    let queue = fixture.jobs().await;
    lease(&queue, task("a"))
        .await
        .retry_after(FAR)
        .await
        .unwrap();
    assert!(queue.reschedule("a", Duration::ZERO).await.unwrap());
    let second = claim(&queue).await;
    second.retry_after(FAR).await.unwrap();
    let third = lease(&queue, task("a").on_duplicate(OnDuplicate::Replace)).await;
    third.retry_after(FAR).await.unwrap();
    let fresh = lease(&queue, task("a").version(1)).await;
    assert_eq!(
        [second, third, fresh].map(|lease| lease.attempt()),
        [2, 3, 1]
    );
}

async fn revive_runs_a_dead_task_again_from_its_first_attempt(fixture: Fixture) {
    let queue = fixture.jobs().await;
    put(&queue, task("a").priority(4).version(2), State::Dead).await;
    assert!(queue.revive("a").await.unwrap());
    let lease = claim(&queue).await;
    assert_eq!(
        (lease.attempt(), lease.priority(), lease.version()),
        (1, 4, 2)
    );
}

async fn an_edit_refuses_a_task_in_the_wrong_state(fixture: Fixture) {
    let queue = fixture.jobs().await;
    put_in_every_state(&queue).await;
    for id in ["Leased", "Done", "Dead", "absent"] {
        let before = queue.status(id).await.unwrap();
        assert!(!queue.reschedule(id, FAR).await.unwrap(), "{id}");
        assert!(!queue.set_priority(id, 99).await.unwrap(), "{id}");
        assert_eq!(queue.status(id).await.unwrap(), before);
    }
    for id in ["Waiting", "Due", "Leased", "Done", "absent"] {
        assert!(!queue.revive(id).await.unwrap(), "{id}");
    }
    assert_eq!(counts(&queue).await, [1; 5]);
}

async fn done_ids_are_forgotten_and_dead_tasks_are_kept(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().remember_done(BRIEF)).await;
    put(&queue, task("done"), State::Done).await;
    put(&queue, task("dead"), State::Dead).await;
    fixture.pass(BRIEF).await;
    assert_eq!(add(&queue, task("done")).await, Added::New);
    assert_eq!(add(&queue, task("dead")).await, Added::AlreadyDone);
    let dead = status(&queue, "dead").await;
    assert_eq!(
        (dead.payload.as_deref(), dead.last_error.as_deref()),
        (Some("0"), Some("broken"))
    );
}

async fn thousands_of_done_ids_are_forgotten_together(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().remember_done(BRIEF)).await;
    queue.add_all(numbered(2_000)).await.unwrap();
    let leases = claim_many(&queue, 2_000).await;
    futures::future::try_join_all(leases.iter().map(|lease| lease.ack()))
        .await
        .unwrap();
    fixture.pass(BRIEF).await;
    assert_eq!(state(&queue, "1999").await, None);
    assert_eq!(counts(&queue).await, [0; 5]);
}

async fn forgetting_an_old_version_leaves_the_new_one(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().remember_done(BRIEF)).await;
    put(&queue, task("a"), State::Done).await;
    put(&queue, task("a").version(1), State::Waiting).await;
    fixture.pass(BRIEF).await;
    assert_eq!(counts(&queue).await, [1, 0, 0, 0, 0]);
}

async fn a_lease_follows_the_options_of_the_handle_that_claimed_it(fixture: Fixture) {
    let lenient = fixture.jobs().await;
    let strict = fixture.jobs_with(brief().max_attempts(1)).await;
    let forgetful = fixture
        .jobs_with(lasting().remember_done(Duration::ZERO))
        .await;

    add(&strict, task("held")).await;
    let held = claim(&lenient).await;
    add(&lenient, task("dead")).await;
    drop(claim(&strict).await);
    add(&lenient, task("forgotten")).await;
    claim(&forgetful).await.ack().await.unwrap();
    add(&forgetful, task("remembered")).await;
    claim(&lenient).await.ack().await.unwrap();
    fixture.pass(BRIEF).await;

    assert_eq!(state(&lenient, "dead").await, Some(State::Dead));
    assert_eq!(state(&lenient, "forgotten").await, None);
    assert_eq!(state(&forgetful, "remembered").await, Some(State::Done));
    held.retry_after(Duration::ZERO).await.unwrap();
    assert_eq!(claim(&strict).await.attempt(), 2);
}
