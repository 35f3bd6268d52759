//! `ack`, `retry_after`, `bury`, attempts and the dead queue.

use std::time::Instant;

use duewheel::rabbitmq::{Error, Options};
use futures::FutureExt;
use serde::{Deserialize, Deserializer};

use super::support::{NOW, Site, assert_fails, ms, next, take};

#[tokio::test]
async fn a_delivery_is_settled_once_however_often_it_is_asked() {
    let site = Site::new().await;
    let queue = site.open().await;
    let mut due = queue.consumer();
    let assert_lost = |outcome| assert_fails(outcome, Error::is_lease_lost, "another way");

    queue.publish(&1, NOW).await.unwrap();
    let acked = next(&mut due).await;
    acked.ack().await.unwrap();
    acked.ack().await.unwrap();
    assert_lost(acked.retry_after(NOW).await);
    assert_lost(acked.bury("no").await);

    queue.publish(&2, NOW).await.unwrap();
    let retried = next(&mut due).await;
    retried.retry_after(NOW).await.unwrap();
    retried.retry_after(NOW).await.unwrap();
    assert_lost(retried.ack().await);
    assert_lost(retried.bury("no").await);

    let buried = next(&mut due).await;
    assert_eq!((*buried.payload(), buried.attempt()), (2, 2));
    buried.bury("card declined").await.unwrap();
    buried.bury("again").await.unwrap();
    assert_lost(buried.ack().await);
    assert_lost(buried.retry_after(NOW).await);
    assert_eq!(site.dead().await, (b"2".into(), "card declined".into()));

    // A call that is dropped half way is completed, by the next call or by the drop.
    queue.publish(&3, NOW).await.unwrap();
    let interrupted = next(&mut due).await;
    assert!(interrupted.retry_after(NOW).now_or_never().is_none());
    assert_lost(interrupted.ack().await);
    let interrupted = next(&mut due).await;
    assert!(interrupted.bury("€".repeat(2000)).now_or_never().is_none());
    drop(interrupted);
    assert_eq!(site.dead().await, (b"3".into(), "€".repeat(4096 / 3)));

    queue.publish(&4, NOW).await.unwrap();
    assert_eq!(take(&mut due).await, (4, 1));
    site.assert_drained(queue).await;
}

#[tokio::test]
async fn ten_retries_with_one_delay_are_ten_deliveries_and_then_it_is_dead() {
    let site = Site::new().await;
    let queue = site.open_with(Options::default().max_attempts(10)).await;
    let mut due = queue.consumer();
    let (delay, mut since) = (ms(30), Instant::now());
    queue.publish(&7, delay).await.unwrap();
    for attempt in 1..=10 {
        let delivery = next(&mut due).await;
        assert!(since.elapsed() >= delay);
        assert_eq!((*delivery.payload(), delivery.attempt()), (7, attempt));
        since = Instant::now();
        delivery.retry_after(delay).await.unwrap();
    }

    let dead = site.get("dead").await;
    let headers = dead.properties.headers().as_ref().unwrap().inner();
    let reason = headers["duewheel-reason"].as_long_string().unwrap();
    assert_eq!(reason.to_string(), "out of attempts");
    // As an operator does, to run it again.
    (site.publish_raw("ready", "", &dead.data, dead.properties)).await;
    assert_eq!(take(&mut due).await, (7, 1));
    site.assert_drained(queue).await;
}

/// Any number but 13.
struct Lucky(u32);

impl<'de> Deserialize<'de> for Lucky {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = u32::deserialize(deserializer)?;
        assert!(number != 13, "unlucky");
        Ok(Self(number))
    }
}

#[tokio::test]
async fn without_retry_undecodable_what_does_not_decode_is_dead_at_once_and_blocks_nothing() {
    let site = Site::new().await;
    let queue = site
        .open_with::<Lucky>(Options::default().prefetch(1).retry_undecodable(false))
        .await;
    let bodies: [&[u8]; 5] = [br#""text""#, b"{", b"13", b"\xff\xfe", b""];
    for body in bodies.into_iter().chain([&b"7"[..]]) {
        (site.publish_raw("ready", "", body, Default::default())).await;
    }
    let good = next(&mut queue.consumer()).await;
    assert_eq!((good.payload().0, good.attempt()), (7, 1));
    good.ack().await.unwrap();
    for body in bodies {
        let (kept, reason) = site.dead().await;
        assert_eq!(kept, body);
        assert!(reason.contains("does not decode"), "{reason}");
        assert_eq!(reason.contains("panicked: unlucky"), body == b"13");
    }
    site.assert_drained(queue).await;
}
