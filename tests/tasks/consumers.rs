//! The stream of leases.

use duewheel::tasks::{Consumer, Lease, State};
use futures::stream::FusedStream;
use futures::{FutureExt, StreamExt};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::stores::Bench;
use crate::support::*;

on_every_store!(
    a_consumer_claims_only_when_polled,
    a_waiting_consumer_that_is_no_longer_polled_claims_nothing,
    dropping_next_loses_no_task,
    an_earlier_add_from_another_handle_wakes_a_consumer,
    every_way_of_becoming_due_wakes_a_consumer,
    a_consumer_wakes_when_anothers_lease_expires,
    a_dropped_consumer_does_not_take_a_wake_up_with_it,
    a_restarted_consumer_needs_no_new_add,
    competing_consumers_get_each_task_once,
    closing_ends_consumers_and_fails_later_calls,
);

on_durable_stores!(a_consumer_skips_a_lease_that_expired_before_it_was_read);

async fn next(consumer: &mut Consumer<u32>) -> Lease<u32> {
    eventually(consumer.next()).await.unwrap().unwrap()
}

/// A consumer that has found nothing, in a task of its own so that only a wake-up polls it.
async fn asleep(queue: &Queue) -> JoinHandle<Option<Lease<u32>>> {
    let mut consumer = queue.consumer();
    assert!(timeout(BRIEF, consumer.next()).await.is_err());
    let sleeper = tokio::spawn(async move { consumer.next().await.map(Result::unwrap) });
    tokio::task::yield_now().await;
    sleeper
}

async fn woken(sleeper: JoinHandle<Option<Lease<u32>>>) -> Lease<u32> {
    eventually(sleeper).await.unwrap().unwrap()
}

async fn a_consumer_claims_only_when_polled(bench: Bench) {
    let queue = bench.jobs().await;
    queue.add_all(numbered(3)).await.unwrap();
    let mut consumer = queue.consumer();
    for leased in 0..2 {
        bench.pass(BRIEF).await;
        assert_eq!(counts(&queue).await, [0, 3 - leased, leased, 0, 0]);
        assert_eq!(next(&mut consumer).await.id(), leased.to_string());
    }
}

async fn a_waiting_consumer_that_is_no_longer_polled_claims_nothing(bench: Bench) {
    let queue = bench.jobs().await;
    let mut consumer = queue.consumer();
    assert!(timeout(BRIEF, consumer.next()).await.is_err());
    add(&queue, task("a").after(BRIEF)).await;
    bench.pass(2 * BRIEF).await;
    assert_eq!(state(&queue, "a").await, Some(State::Due));
    assert_eq!(next(&mut consumer).await.id(), "a");
}

async fn dropping_next_loses_no_task(bench: Bench) {
    let queue = bench.jobs().await;
    queue.add_all(numbered(50)).await.unwrap();
    let mut consumer = queue.consumer();
    let mut seen = Vec::new();
    eventually(async {
        while seen.len() < 50 {
            if let Some(item) = consumer.next().now_or_never() {
                let lease = item.unwrap().unwrap();
                seen.push((*lease.payload(), lease.attempt()));
            }
            bench.pass(millis(1)).await;
        }
    })
    .await;
    assert_eq!(seen, Vec::from_iter((0..50).map(|number| (number, 1))));
}

async fn an_earlier_add_from_another_handle_wakes_a_consumer(bench: Bench) {
    let queue = bench.jobs().await;
    put(&queue, task("late"), State::Waiting).await;
    let sleeper = asleep(&queue).await;
    add(&bench.jobs().await, task("soon").after(BRIEF)).await;
    let lease = woken(sleeper).await;
    assert_eq!(lease.id(), "soon");
    assert!(bench.now().await >= lease.due());
}

async fn every_way_of_becoming_due_wakes_a_consumer(bench: Bench) {
    let queue = bench.jobs().await;
    put(&queue, task("a"), State::Waiting).await;

    let sleeper = asleep(&queue).await;
    assert!(queue.reschedule("a", BRIEF).await.unwrap());
    let rescheduled = woken(sleeper).await;

    let sleeper = asleep(&queue).await;
    rescheduled.retry_after(BRIEF).await.unwrap();
    woken(sleeper).await.bury("broken").await.unwrap();

    let sleeper = asleep(&queue).await;
    assert!(queue.revive("a").await.unwrap());
    let revived = woken(sleeper).await;

    add(&queue, task("a").version(1)).await;
    let sleeper = asleep(&queue).await;
    revived.ack().await.unwrap();
    woken(sleeper).await.retry_after(FAR).await.unwrap();

    let sleeper = asleep(&queue).await;
    add(&queue, task("a").version(2)).await;
    assert_eq!(woken(sleeper).await.version(), 2);
}

async fn a_consumer_wakes_when_anothers_lease_expires(bench: Bench) {
    let queue = bench.jobs().await;
    drop(lease(&bench.jobs_with(brief()).await, task("a")).await);
    assert_eq!(next(&mut queue.consumer()).await.attempt(), 2);
}

async fn a_dropped_consumer_does_not_take_a_wake_up_with_it(bench: Bench) {
    let queue = bench.jobs().await;
    let sleepers = [
        asleep(&queue).await,
        asleep(&queue).await,
        asleep(&queue).await,
    ];
    let [dropped, first, second] = sleepers;
    dropped.abort();
    assert!(dropped.await.unwrap_err().is_cancelled());
    queue
        .add_all(numbered(2).map(|task| task.after(BRIEF)))
        .await
        .unwrap();
    assert_ne!(woken(first).await.id(), woken(second).await.id());
}

async fn a_restarted_consumer_needs_no_new_add(bench: Bench) {
    let queue = bench.jobs().await;
    let mut first = queue.consumer();
    assert!(timeout(BRIEF, first.next()).await.is_err());
    add(&queue, task("a").after(BRIEF)).await;
    drop((first, queue));
    assert_eq!(next(&mut bench.jobs().await.consumer()).await.id(), "a");
}

async fn competing_consumers_get_each_task_once(bench: Bench) {
    let queue = bench.jobs().await;
    let consumers = futures::stream::select_all((0..8).map(|_| queue.consumer()));
    let payloads = consumers.take(200).map(|lease| *lease.unwrap().payload());
    let delivered = tokio::spawn(payloads.collect::<Vec<_>>());
    queue.add_all(numbered(200)).await.unwrap();
    let mut delivered = eventually(delivered).await.unwrap();
    delivered.sort_unstable();
    assert_eq!(delivered, Vec::from_iter(0..200));
}

async fn closing_ends_consumers_and_fails_later_calls(bench: Bench) {
    let queue = bench.jobs().await;
    let held = lease(&queue, task("a")).await;
    let sleeper = asleep(&queue).await;
    bench.store.clone().close().await.unwrap();
    assert!(eventually(sleeper).await.unwrap().is_none());

    let mut late = queue.consumer();
    assert!(late.next().await.is_none() && late.is_terminated());
    assert!(late.next().await.is_none());
    assert!(queue.add(task("b")).await.unwrap_err().is_closed());
    assert!(queue.claim().await.unwrap_err().is_closed());
    assert!(held.ack().await.unwrap_err().is_closed());
    assert!(
        bench
            .store
            .queue::<u32>("new", lasting())
            .await
            .unwrap_err()
            .is_closed()
    );
    bench.store.close().await.unwrap();
}

/// Only a durable store's reply can wait to be read.
#[cfg(any(feature = "sqlite", feature = "redis"))]
async fn a_consumer_skips_a_lease_that_expired_before_it_was_read(bench: Bench) {
    let length = millis(300);
    let queue = bench.jobs_with(lasting().lease(length)).await;
    let mut consumer = loop {
        add(&queue, task("a")).await;
        let mut consumer = queue.consumer();
        if consumer.next().now_or_never().is_none() {
            break consumer;
        }
        queue.remove("a").await.unwrap();
    };
    until(async || status(&queue, "a").await.attempts == 1).await;
    bench.pass(length).await;
    assert!(next(&mut consumer).await.attempt() > 1);
}
