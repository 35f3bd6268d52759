//! Consumers that wait, and claims that wait for their consumers.

use std::fs;
use std::time::Duration;

use duewheel::tasks::{Options, Store};
use futures::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};

use super::support::{HOUR, Queue, Site, open, task};

#[tokio::test(start_paused = true)]
async fn an_idle_consumer_writes_nothing() {
    let site = Site::new();
    let (_store, queue) = open(&site.url()).await;
    let tasks = [task("done"), task("leased"), task("waiting").after(HOUR)];
    queue.add_all(tasks).await.unwrap();
    queue.claim().await.unwrap().unwrap().ack().await.unwrap();
    let _lease = queue.claim().await.unwrap().unwrap();
    let modified = |name| fs::metadata(site.directory().join(name))?.modified();
    let look = || {
        let times = ["shop.db", "shop.db-wal"].map(|name| modified(name).unwrap());
        (site.files(), times)
    };
    let before = look();

    let mut consumer = queue.consumer();
    for _ in 0..200 {
        let next = timeout(Duration::from_secs(5), consumer.next()).await;
        assert!(next.is_err(), "{next:?}");
        // Paused time does not wait for the writer. This does, behind the consumer's claim.
        queue.counts().await.unwrap();
    }
    assert!(look() == before, "the files were written");

    queue.add(task("new")).await.unwrap();
    assert_eq!(consumer.next().await.unwrap().unwrap().id(), "new");
    assert!(look() != before);
}

#[tokio::test]
async fn a_claim_that_sat_unpolled_for_longer_than_its_lease_costs_no_attempt() {
    let site = Site::new();
    let store = Store::open(&site.url()).await.unwrap();
    let lease = Duration::from_secs(1);
    let options = Options::default().lease(lease).max_attempts(1);
    let queue: Queue = store.queue("orders", options).await.unwrap();
    let mut consumer = queue.consumer();
    queue.add(task("a")).await.unwrap();
    // The writer may answer within the first poll, which leaves no claim in flight.
    while consumer.next().now_or_never().is_some() {
        queue.remove("a").await.unwrap();
        queue.add(task("a")).await.unwrap();
    }

    sleep(2 * lease).await;
    let next = timeout(60 * lease, consumer.next()).await.unwrap();
    assert_eq!(next.unwrap().unwrap().attempt(), 1);
}
