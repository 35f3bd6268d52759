//! The stream of leases.

use std::task::Poll;

use duewheel::tasks::{Consumer, Lease, State};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::StreamExt;
use tokio::time::timeout;
use tokio_test::task;

on_every_store!(
    a_consumer_claims_only_when_polled,
    a_waiting_consumer_that_is_no_longer_polled_claims_nothing,
    dropping_next_loses_no_task,
);

on_durable_stores!(
    a_claim_that_is_not_read_in_time_is_given_back,
    a_claim_is_given_back_when_its_consumer_or_future_is_dropped,
    closing_the_store_gives_back_an_unread_claim,
);

async fn next(consumer: &mut Consumer<u32>) -> Lease<u32> {
    eventually(consumer.next()).await.unwrap().unwrap()
}

async fn a_consumer_claims_only_when_polled(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue.add_all(numbered(3)).await.unwrap();
    let mut consumer = queue.consumer();
    for leased in 0..2 {
        fixture.pass(BRIEF).await;
        assert_eq!(counts(&queue).await, [0, 3 - leased, leased, 0, 0]);
        assert_eq!(next(&mut consumer).await.id(), leased.to_string());
    }
}

async fn a_waiting_consumer_that_is_no_longer_polled_claims_nothing(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let mut consumer = queue.consumer();
    assert!(timeout(BRIEF, consumer.next()).await.is_err());
    add(&queue, task("a").after(BRIEF)).await;
    fixture.pass(2 * BRIEF).await;
    assert_eq!(state(&queue, "a").await, Some(State::Due));
    assert_eq!(next(&mut consumer).await.id(), "a");
}

async fn dropping_next_loses_no_task(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue.add_all(numbered(50)).await.unwrap();
    let mut consumer = queue.consumer();
    let mut seen = Vec::new();
    eventually(async {
        while seen.len() < 50 {
            if let Poll::Ready(item) = task::spawn(consumer.next()).poll() {
                let lease = item.unwrap().unwrap();
                seen.push((*lease.payload(), lease.attempt()));
            }
            fixture.pass(millis(1)).await;
        }
    })
    .await;
    assert_eq!(seen, Vec::from_iter((0..50).map(|number| (number, 1))));
}

/// A consumer whose claim of the task "a" has been made, but not read. Only a durable store's reply
/// can wait to be read.
async fn with_unread_claim(queue: &Queue) -> Consumer<u32> {
    loop {
        add(queue, task("a")).await;
        let mut consumer = queue.consumer();
        if task::spawn(consumer.next()).poll().is_pending() {
            return consumer;
        }
        queue.remove("a").await.unwrap();
    }
}

async fn a_claim_that_is_not_read_in_time_is_given_back(fixture: Fixture) {
    let length = secs(2);
    let options = lasting().lease(length).max_attempts(1);
    let queue = fixture.jobs_with(options).await;
    let mut consumer = with_unread_claim(&queue).await;
    until(async || state(&queue, "a").await == Some(State::Leased)).await;
    fixture.pass(length).await;
    assert_eq!(state(&queue, "a").await, Some(State::Due));
    assert_eq!(next(&mut consumer).await.attempt(), 1);
}

async fn a_claim_is_given_back_when_its_consumer_or_future_is_dropped(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().max_attempts(1)).await;
    let is = async |wanted| until(async || state(&queue, "a").await == Some(wanted)).await;
    let consumer = with_unread_claim(&queue).await;
    is(State::Leased).await;
    drop(consumer);
    is(State::Due).await;

    let mut claiming = task::spawn(queue.claim());
    if claiming.poll().is_pending() {
        is(State::Leased).await;
        drop(claiming);
        is(State::Due).await;
        assert_eq!(claim(&queue).await.attempt(), 1);
    }
}

async fn closing_the_store_gives_back_an_unread_claim(mut fixture: Fixture) {
    let queue = fixture.jobs().await;
    let _consumer = with_unread_claim(&queue).await;
    until(async || state(&queue, "a").await == Some(State::Leased)).await;
    fixture.reopen().await;
    assert_eq!(claim(&fixture.jobs().await).await.attempt(), 1);
}
