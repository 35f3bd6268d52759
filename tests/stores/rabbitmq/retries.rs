//! The attempts that the consumer itself fails: dropped, timed out, or not decoded.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use duewheel::rabbitmq::{Error, Options};
use duewheel_support::wait::{PATIENCE, within};
use futures::StreamExt;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};

use super::support::{HOUR, NOW, Site, assert_fails, counts, ms, next, take};

/// Publishes `body(attempt)` as each of the 60 attempts, and has `consuming` fail them. All but the
/// last must enter the ladder, with delays that add up to a day.
async fn assert_retried_for_a_day(
    site: &Site,
    body: fn(u32) -> String,
    consuming: impl Future<Output = ()>,
    last_words: &str,
) {
    let (channel, exclusive) = (&site.channel, QueueDeclareOptions::exclusive());
    let tap = channel.queue_declare("".into(), exclusive, Default::default());
    let tap = tap.await.unwrap().name().clone();
    for level in 0..19 {
        let (level, options) = (site.part(&format!("level-{level:02}")), Default::default());
        let binding =
            channel.queue_bind(tap.clone(), level, "#".into(), options, Default::default());
        binding.await.unwrap();
    }
    let no_ack = BasicConsumeOptions {
        no_ack: true,
        ..Default::default()
    };
    let copies = channel.basic_consume(tap, "".into(), no_ack, Default::default());
    let mut copies = copies.await.unwrap();
    for attempt in 1..=60 {
        let history = counts([("duewheel-attempts", attempt - 1)]);
        (site.publish_raw("ready", "", body(attempt).as_bytes(), history)).await;
    }

    let watching = async {
        let mut delays = BTreeMap::new();
        while delays.len() < 59 {
            let copy = copies.next().await.unwrap().unwrap();
            let digits = copy.routing_key.as_str().rsplit('.').collect::<String>();
            let delay = ms(u64::from_str_radix(&digits, 4).unwrap());
            let body = String::from_utf8(copy.data).unwrap();
            delays.entry(body).or_insert(delay);
        }
        (delays, site.dead().await)
    };
    let (delays, (dead, reason)) = tokio::select! {
        seen = within(PATIENCE, watching) => seen,
        () = consuming => unreachable!(),
    };
    assert!(delays[&body(1)] < ms(2100) && delays[&body(8)] > ms(100_000));
    let span: Duration = delays.into_values().sum();
    assert!((24 * HOUR..50 * HOUR).contains(&span), "{span:?}");
    assert_eq!(dead, body(60).into_bytes());
    assert!(reason.contains(last_words), "{reason}");
}

#[tokio::test]
async fn by_default_a_message_that_is_retried_or_dropped_goes_on_for_a_day() {
    let site = Site::new().await;
    let mut due = site.open().await.consumer();
    let failing = async {
        loop {
            let delivery = next(&mut due).await;
            if delivery.attempt() % 2 == 1 {
                delivery.retry().await.unwrap();
            }
        }
    };
    assert_retried_for_a_day(&site, |id| id.to_string(), failing, "out of attempts").await;
}

#[tokio::test]
async fn by_default_a_message_that_does_not_decode_goes_on_for_a_day() {
    let site = Site::new().await;
    let mut due = site.open().await.consumer();
    let waiting = async { drop(due.next().await) };
    assert_retried_for_a_day(&site, |id| format!("[{id}]"), waiting, "does not decode").await;
}

#[tokio::test]
async fn a_new_shape_waits_for_an_instance_that_understands_it() {
    let site = Site::new().await;
    let old = site.open().await;
    let new = site.open_with::<String>(Options::default()).await;
    new.publish(&"new".to_owned(), NOW).await.unwrap();
    old.publish(&7, NOW).await.unwrap();
    assert_eq!(take(&mut old.consumer()).await, (7, 1));
    old.close().await.unwrap();

    let delivery = next(&mut new.consumer()).await;
    assert_eq!((&**delivery.payload(), delivery.attempt()), ("new", 2));
    delivery.ack().await.unwrap();
    site.assert_drained(new).await;
}

#[tokio::test]
async fn a_delivery_that_hangs_fails_its_attempt_and_frees_its_place() {
    let site = Site::new().await;
    let options = Options::default().prefetch(1).max_attempts(2);
    let queue = site.open_with(options.settle_timeout(ms(100))).await;
    let (mut due, started) = (queue.consumer(), Instant::now());
    queue.publish(&7_u32, NOW).await.unwrap();
    let hanging = [next(&mut due).await, next(&mut due).await];
    assert!(started.elapsed() >= ms(1100));
    assert_eq!(hanging[1].attempt(), 2);
    let (_, reason) = site.dead().await;
    assert_eq!(reason, "not settled within 100ms (settle_timeout)");
    for delivery in hanging {
        assert_fails(delivery.ack().await, Error::is_lease_lost, "settle_timeout");
    }
    site.assert_drained(queue).await;
}
