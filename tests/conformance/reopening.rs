//! What a durable store keeps when it is closed and opened again.

use duewheel::Cancel;
use duewheel::tasks::{Added, OnDuplicate, State};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::StreamExt;

on_durable_stores!(
    every_state_survives,
    order_of_arrival_survives,
    cancelled_and_removed_tasks_stay_gone,
    having_fallen_due_and_an_earlier_done_version_survive,
    leases_expire_on_the_terms_of_their_claims,
    a_waiting_task_is_delivered_with_no_further_add,
);

async fn every_state_survives(mut fixture: Fixture) {
    let queue = fixture.jobs().await;
    put_in_every_state(&queue).await;
    add(&queue, task("Leased").version(u64::MAX).priority(255)).await;
    let before = everything(&queue).await;
    assert_eq!(before.len(), 5);
    fixture.reopen().await;
    assert_eq!(everything(&fixture.jobs().await).await, before);
}

async fn order_of_arrival_survives(mut fixture: Fixture) {
    let queue = fixture.jobs().await;
    for id in ["z", "y", "x", "z"] {
        add(
            &queue,
            task(id).at(past(5)).on_duplicate(OnDuplicate::Replace),
        )
        .await;
    }
    fixture.reopen().await;
    let queue = fixture.jobs().await;
    add(&queue, task("a").at(past(5))).await;
    assert_eq!(drain(&queue).await, ["y", "x", "z", "a"]);
}

async fn cancelled_and_removed_tasks_stay_gone(mut fixture: Fixture) {
    let queue = fixture.jobs().await;
    put_in_every_state(&queue).await;
    assert_eq!(queue.cancel("Waiting").await.unwrap(), Cancel::Cancelled(7));
    queue.remove("Done").await.unwrap();
    fixture.reopen().await;
    assert_eq!(counts(&fixture.jobs().await).await, [0, 1, 1, 0, 1]);
}

async fn having_fallen_due_and_an_earlier_done_version_survive(mut fixture: Fixture) {
    let queue = fixture.jobs().await;
    put(&queue, task("versioned"), State::Done).await;
    put(&queue, task("versioned").version(1), State::Waiting).await;
    put(&queue, task("postponed"), State::Due).await;
    assert!(queue.reschedule("postponed", FAR).await.unwrap());
    fixture.reopen().await;
    let queue = fixture.jobs().await;
    assert_eq!(queue.cancel("postponed").await.unwrap(), Cancel::TooLate);
    assert_eq!(
        queue.cancel("versioned").await.unwrap(),
        Cancel::Cancelled(0)
    );
    assert_eq!(add(&queue, task("versioned")).await, Added::AlreadyDone);
}

async fn leases_expire_on_the_terms_of_their_claims(mut fixture: Fixture) {
    let strict = fixture.jobs_with(brief().max_attempts(1)).await;
    drop(lease(&strict, task("last attempt")).await);
    drop(lease(&fixture.jobs_with(brief()).await, task("a")).await);
    fixture.reopen().await;
    fixture.pass(BRIEF).await;
    let queue = fixture.jobs().await;
    let again = claim(&queue).await;
    assert_eq!((again.id(), again.attempt()), ("a", 2));
    assert_eq!(state(&queue, "last attempt").await, Some(State::Dead));
}

async fn a_waiting_task_is_delivered_with_no_further_add(mut fixture: Fixture) {
    add(&fixture.jobs().await, task("a").after(5 * BRIEF)).await;
    fixture.reopen().await;
    let mut consumer = fixture.jobs().await.consumer();
    let lease = eventually(consumer.next()).await.unwrap().unwrap();
    assert_eq!(lease.id(), "a");
    assert!(fixture.now().await >= lease.due());
}
