//! Leases: expiry, stale tokens, and repeated or dropped calls.

use std::time::Duration;

use duewheel::tasks::{Lease, State, Task};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;

on_every_store!(
    a_lease_shows_its_task_and_keeps_it_from_others,
    an_expired_lease_changes_nothing,
    a_slow_worker_cannot_disturb_the_next_claim,
    a_token_does_not_fit_a_later_task_with_the_same_id,
    repeating_an_ending_is_ok_and_any_other_call_is_lost,
    a_dropped_ending_can_be_repeated,
    renew_makes_a_lease_last_its_length_from_now,
    a_retry_is_due_after_its_delay,
    an_acknowledged_task_does_not_return_when_its_lease_would_have_expired,
    a_refused_retry_leaves_the_lease_usable,
    ten_thousand_expired_leases_are_all_delivered_again,
);

/// A lease remembers that it is lost, so each call needs a lease of its own to reach the store.
const CALLS: [&str; 4] = ["ack", "retry", "bury", "renew"];

async fn call(lease: &Lease<u32>, name: &str) -> Result<(), duewheel::tasks::Error> {
    match name {
        "ack" => lease.ack().await,
        "retry" => lease.retry_after(FAR).await,
        "bury" => lease.bury("broken").await,
        _ => lease.renew().await,
    }
}

async fn a_lease_shows_its_task_and_keeps_it_from_others(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let lease = lease(&queue, Task::new("a", 7).version(3).priority(9).at(past(5))).await;
    assert_eq!((lease.id(), *lease.payload(), lease.version()), ("a", 7, 3));
    assert_eq!(
        (lease.priority(), lease.attempt(), lease.due()),
        (9, 1, past(5))
    );
    drop(lease);
    assert_nothing_due(&queue).await;
}

async fn an_expired_lease_changes_nothing(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    for name in CALLS {
        assert_lost(call(&fixture.expired_lease().await, name).await);
        assert_eq!(state(&queue, "a").await, Some(State::Due), "{name}");
    }
}

async fn a_slow_worker_cannot_disturb_the_next_claim(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for name in CALLS {
        add(&queue, task(name)).await;
        let slow = fixture.expired_lease().await;
        let next = claim(&queue).await;
        assert_eq!((next.id(), next.attempt()), (name, 2));
        let before = status(&queue, name).await;
        assert_lost(call(&slow, name).await);
        assert_eq!(status(&queue, name).await, before);
        next.ack().await.unwrap();
    }
}

async fn a_token_does_not_fit_a_later_task_with_the_same_id(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let removed = lease(&queue, task("a")).await;
    queue.remove("a").await.unwrap();
    let current = lease(&queue, task("a")).await;
    assert_lost(removed.ack().await);
    current.ack().await.unwrap();
}

async fn repeating_an_ending_is_ok_and_any_other_call_is_lost(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for (ending, state) in CALLS
        .into_iter()
        .zip([State::Done, State::Waiting, State::Dead])
    {
        let lease = lease(&queue, task(ending)).await;
        call(&lease, ending).await.unwrap();
        let ended = status(&queue, ending).await;
        assert_eq!(ended.state, state);
        for other in CALLS.into_iter().filter(|&other| other != ending) {
            assert_lost(call(&lease, other).await);
        }
        call(&lease, ending).await.unwrap();
        assert_eq!(status(&queue, ending).await, ended);
    }
}

async fn a_dropped_ending_can_be_repeated(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for name in CALLS {
        let lease = lease(&queue, task(name)).await;
        drop(tokio_test::task::spawn(call(&lease, name)).poll());
        call(&lease, name).await.unwrap();
    }
    assert_eq!(counts(&queue).await, [1, 0, 1, 1, 1]);
}

async fn renew_makes_a_lease_last_its_length_from_now(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let lease = lease(&queue, task("a")).await;
    for _ in 0..2 {
        fixture.pass(BRIEF).await;
        let earliest = fixture.now().await + FAR;
        lease.renew().await.unwrap();
        let latest = fixture.now().await + FAR + millis(1);
        assert!((earliest..=latest).contains(&status(&queue, "a").await.leased_until.unwrap()));
    }
}

async fn a_retry_is_due_after_its_delay(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let first = lease(&queue, task("a").at(past(5))).await;
    let earliest = fixture.now().await + BRIEF;
    first.retry_after(BRIEF).await.unwrap();
    fixture.pass(BRIEF).await;
    assert!(claim(&queue).await.due() >= earliest);
}

async fn an_acknowledged_task_does_not_return_when_its_lease_would_have_expired(fixture: Fixture) {
    let length = 10 * BRIEF;
    let queue = fixture.jobs_with(lasting().lease(length)).await;
    add(&queue, task("a")).await;
    // On a loaded machine a lease may run out before its ack arrives.
    while claim(&queue).await.ack().await.is_err() {}
    fixture.pass(length).await;
    assert_eq!(counts(&queue).await, [0, 0, 0, 1, 0]);
}

async fn a_refused_retry_leaves_the_lease_usable(fixture: Fixture) {
    let lease = lease(&fixture.jobs().await, task("a")).await;
    assert_refused(lease.retry_after(Duration::MAX).await, "100 years");
    lease.ack().await.unwrap();
}

async fn ten_thousand_expired_leases_are_all_delivered_again(fixture: Fixture) {
    const COUNT: u32 = 10_000;
    let queue = fixture.jobs().await;
    queue.add_all(numbered(COUNT)).await.unwrap();
    let length = secs(2);
    let crashed = claim_many(&fixture.jobs_with(lasting().lease(length)).await, COUNT).await;
    // On a slow machine, early leases expire and are claimed again before the rest are reached.
    let mut expected = vec![1; COUNT as usize];
    for lease in crashed {
        expected[*lease.payload() as usize] += 1;
    }
    fixture.pass(length).await;
    let mut attempts = vec![0; COUNT as usize];
    for lease in claim_many(&queue, COUNT).await {
        attempts[*lease.payload() as usize] = lease.attempt();
    }
    assert_eq!(attempts, expected);
    assert_nothing_due(&queue).await;
}
