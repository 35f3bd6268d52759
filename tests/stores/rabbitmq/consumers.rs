//! The stream: prefetch, sharing, dropping and closing.

use std::cell::Cell;

use duewheel::rabbitmq::{Consumer, Error, Options, RabbitQueue};
use duewheel_support::wait::{PATIENCE, within};
use futures::future::{join_all, try_join_all};
use futures::stream::FusedStream;
use futures::{FutureExt, StreamExt};

use super::support::{NOW, Site, assert_fails, ms, next, take};

async fn publish_all(queue: &RabbitQueue<u32>, ids: impl Iterator<Item = u32>) {
    let publishes = ids.map(|id| queue.publish(&id, NOW));
    try_join_all(publishes).await.unwrap();
}

async fn assert_first_attempts(due: &mut Consumer<u32>, ids: impl Iterator<Item = u32>) {
    let expected: Vec<_> = ids.map(|id| (id, 1)).collect();
    let mut taken = Vec::new();
    for _ in &expected {
        taken.push(take(due).await);
    }
    taken.sort_unstable();
    assert_eq!(taken, expected);
}

#[tokio::test]
async fn a_consumer_holds_only_its_prefetch_and_another_gets_the_rest() {
    let site = Site::new().await;
    let queue = site.open_with(Options::default().prefetch(3)).await;
    publish_all(&queue, 0..20).await;
    let (mut slow, mut other) = (queue.consumer(), queue.consumer());
    let first = next(&mut slow).await;
    site.wait_for_count("ready", 17).await;
    assert_first_attempts(&mut other, 3..20).await;
    first.ack().await.unwrap();
    assert_first_attempts(&mut slow, 1..3).await;
    site.assert_drained(queue).await;
}

#[tokio::test]
async fn a_url_that_allows_one_channel_can_still_consume() {
    let mut site = Site::new().await;
    site.url.push_str("?channel_max=1");
    let queue = site.open().await;
    publish_all(&queue, 0..1).await;
    assert_eq!(take(&mut queue.consumer()).await, (0, 1));
}

#[tokio::test]
async fn dropping_next_loses_nothing() {
    let site = Site::new().await;
    let queue = site.open().await;
    let mut due = queue.consumer();
    let (mut taken, mut dropped) = (Vec::new(), 0);
    let consuming = within(PATIENCE, async {
        while taken.len() < 100 {
            match due.next().now_or_never() {
                Some(delivery) => {
                    let delivery = delivery.unwrap().unwrap();
                    taken.push((*delivery.payload(), delivery.attempt()));
                    delivery.ack().await.unwrap();
                }
                None => {
                    dropped += 1;
                    tokio::time::sleep(ms(1)).await;
                }
            }
        }
    });
    tokio::join!(publish_all(&queue, 0..100), consuming);
    assert!(dropped >= 100);
    taken.sort_unstable();
    assert_eq!(taken, (0..100).map(|id| (id, 1)).collect::<Vec<_>>());
    site.assert_drained(queue).await;
}

#[tokio::test]
async fn a_dropped_consumer_hands_back_at_no_cost_and_its_deliveries_stay_good() {
    let site = Site::new().await;
    let queue = site.open_with(Options::default().max_attempts(1)).await;
    publish_all(&queue, 0..10).await;
    let mut due = queue.consumer();
    let held = next(&mut due).await;
    site.wait_for_count("ready", 0).await;
    // Leaves one on its way to the caller.
    assert!(due.next().now_or_never().is_none());
    tokio::task::yield_now().await;
    drop(due);

    assert_first_attempts(&mut queue.consumer(), 1..10).await;
    held.ack().await.unwrap();
    site.assert_drained(queue).await;
}

#[tokio::test]
async fn close_finishes_publishes_ends_consumers_and_costs_no_message_an_attempt() {
    let site = Site::new().await;
    let queue = site.open().await;
    publish_all(&queue, 0..10).await;
    let (mut busy, mut waiting) = (queue.consumer(), queue.consumer());
    let unsettled = next(&mut busy).await;
    site.wait_for_count("ready", 0).await;

    let clone = queue.clone();
    let in_flight = join_all((10..20).map(|id| queue.publish(&id, ms(300))));
    let closing = async { tokio::join!(biased; in_flight, waiting.next(), clone.close()) };
    let (published, ended, closed) = within(PATIENCE, closing).await;
    published.into_iter().for_each(Result::unwrap);
    closed.unwrap();
    assert!(ended.is_none() && waiting.is_terminated());
    assert!(busy.next().await.is_none() && queue.consumer().next().await.is_none());
    assert_fails(queue.publish(&0, NOW).await, Error::is_closed, "closed");
    assert_fails(unsettled.ack().await, Error::is_closed, "closed");
    queue.close().await.unwrap();

    let queue = site.open().await;
    let mut due = queue.consumer();
    assert_first_attempts(&mut due, 0..20).await;
    site.assert_drained(queue).await;
}

#[tokio::test]
async fn a_consumer_whose_other_queue_was_deleted_hands_back_at_no_cost() {
    let site = Site::new().await;
    let queue = site.open().await;
    publish_all(&queue, 0..10).await;
    let mut due = queue.consumer();
    assert_eq!(take(&mut due).await, (0, 1));
    site.wait_for_count("ready", 0).await;
    site.delete_queue("spare").await;
    assert_first_attempts(&mut due, 1..10).await;
    drop(due);

    // The same holds for a consumer that starts while it is missing.
    site.open().await.close().await.unwrap();
    site.delete_queue("spare").await;
    publish_all(&queue, 10..20).await;
    assert_first_attempts(&mut queue.consumer(), 10..20).await;
    site.assert_drained(queue).await;
}

/// Deleting the queue stands in for RabbitMQ 4.3's `consumer_timeout`: both send `basic.cancel`.
#[tokio::test]
async fn once_the_broker_cancels_a_consumer_its_messages_are_neither_yielded_nor_settled() {
    let site = Site::new().await;
    let queue = site.open().await;
    publish_all(&queue, 0..10).await;
    let mut due = queue.consumer();
    let held = next(&mut due).await;
    site.wait_for_count("ready", 0).await;
    // Leaves one on its way to the caller.
    assert!(due.next().now_or_never().is_none());
    site.delete_queue("ready").await;
    // Nothing shows the cancel's arrival but settling, which can be tried only once.
    tokio::time::sleep(ms(1000)).await;

    assert_fails(held.ack().await, Error::is_lease_lost, "cancelled");
    assert_fails(
        held.retry_after(NOW).await,
        Error::is_lease_lost,
        "cancelled",
    );
    assert_fails(held.bury("no").await, Error::is_lease_lost, "cancelled");
    let yielded = tokio::time::timeout(ms(300), due.next()).await;
    assert!(yielded.is_err(), "{yielded:?}");
    queue.publish(&10, NOW).await.unwrap();
    assert_eq!(take(&mut due).await, (10, 1));
    site.assert_drained(queue).await;
}

#[tokio::test]
async fn many_large_messages_at_once_are_all_stored() {
    let site = Site::new().await;
    let queue = site.open_with::<String>(Options::default()).await;
    let large = "x".repeat(900_000);
    let publishes = (0..12).map(|_| queue.publish(&large, NOW));
    try_join_all(publishes).await.unwrap();
    site.wait_for_count("ready", 12).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_payload_that_is_not_sync_can_be_used_in_a_spawned_task() {
    let site = Site::new().await;
    let task = tokio::spawn(async move {
        let queue = RabbitQueue::open(&site.url, &site.name).await?;
        let payload = Cell::new(7_u32);
        queue.publish(&payload, NOW).await?;
        let mut due = queue.consumer();
        let first = next(&mut due).await;
        first.retry_after(NOW).await?;
        let second = next(&mut due).await;
        second.bury("no").await?;
        queue.publish(second.payload(), NOW).await?;
        let third = next(&mut due).await;
        third.ack().await?;
        queue.close().await?;
        Ok::<_, Error>(third.payload().get())
    });
    assert_eq!(task.await.unwrap().unwrap(), 7);
}
