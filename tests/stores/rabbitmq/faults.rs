//! A broker that dies, blocks or goes silent.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Instant;

use duewheel::rabbitmq::{Consumer, Delivery, Error, Options, RabbitQueue};
use duewheel_support::proxy::Proxy;
use duewheel_support::rabbitmq_server::Rabbit;
use duewheel_support::wait::{PATIENCE, within};
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::support::{EXCLUSIVE, HOUR, NOW, SHARED, Site, assert_fails, ms, next, take};

/// Returns whether it was confirmed.
async fn try_publish(queue: &RabbitQueue<u32>, id: u32, delay_ms: u64) -> bool {
    let outcome = queue.publish(&id, ms(delay_ms)).await;
    if let Err(error) = &outcome {
        assert!(error.is_unavailable(), "{error}");
        sleep(ms(20)).await;
    }
    outcome.is_ok()
}

async fn next_after_outage(due: &mut Consumer<u32>) -> Delivery<u32> {
    loop {
        match due.next().await.expect("an outage does not end it") {
            Ok(delivery) => return delivery,
            Err(error) => assert!(error.is_unavailable(), "{error}"),
        }
    }
}

#[tokio::test]
async fn sigkill_loses_no_confirmed_message_and_the_client_recovers_by_itself() {
    let mut rabbit = Rabbit::start_with_quick_retries();
    let site = Site::at(&rabbit, "orders").await;
    let queue = site.open().await;
    let mut due = queue.consumer();
    queue.publish(&0, HOUR).await.unwrap();
    queue.publish(&0, NOW).await.unwrap();
    let held = next(&mut due).await;

    let confirmed = RefCell::new(BTreeSet::from([0]));
    let deadlines = RefCell::new(vec![Instant::now()]);
    let (stops, rng) = (Cell::new(false), RefCell::new(fastrand::Rng::with_seed(6)));
    let publisher = async || {
        while !stops.get() {
            let id = deadlines.borrow().len() as u32;
            let delay_ms = rng.borrow_mut().u64(..5000) >> (id % 8);
            deadlines.borrow_mut().push(Instant::now() + ms(delay_ms));
            if try_publish(&queue, id, delay_ms).await {
                confirmed.borrow_mut().insert(id);
            }
        }
    };
    let confirm_more = async |count| {
        let target = confirmed.borrow().len() + count;
        while confirmed.borrow().len() < target {
            sleep(ms(1)).await;
        }
    };
    let crash = async {
        confirm_more(600).await;
        let restarting = spawn_blocking(move || {
            rabbit.restart();
            rabbit
        });
        let rabbit = restarting.await.unwrap();
        confirm_more(100).await;
        stops.set(true);
        rabbit
    };
    let (mut arrived, mut outages) = (BTreeSet::new(), 0);
    let mut consume_one = async |arrived: &mut BTreeSet<u32>| match due.next().await.unwrap() {
        Ok(delivery) => {
            let id = *delivery.payload();
            assert!(Instant::now() >= deadlines.borrow()[id as usize], "early");
            arrived.insert(id);
            // If it fails, the message comes again.
            let _ = delivery.ack().await;
        }
        Err(error) => {
            assert!(error.is_unavailable(), "{error}");
            outages += 1;
        }
    };
    let publishers = join_all([(); 8].map(|()| publisher()));
    let rabbit = tokio::select! {
        (rabbit, _) = within(PATIENCE, async { tokio::join!(crash, publishers) }) => rabbit,
        _ = async { loop { consume_one(&mut arrived).await } } => unreachable!(),
    };
    let confirmed = confirmed.take();
    let draining = async {
        while !confirmed.is_subset(&arrived) {
            consume_one(&mut arrived).await;
        }
    };
    let _ = tokio::time::timeout(PATIENCE, draining).await;
    let lost: Vec<_> = confirmed.difference(&arrived).collect();
    assert!(lost.is_empty(), "lost {lost:?} of {}", confirmed.len());
    assert!(outages > 0, "the consumer reports the outage");
    assert_fails(held.ack().await, Error::is_lease_lost, "connection");
    let site = Site::at(&rabbit, "orders").await;
    assert_eq!(site.count("wait-10-3").await, 1, "the hour still waits");
}

#[tokio::test]
async fn a_blocked_broker_refuses_publishes_is_still_drained_and_recovers() {
    let rabbit = EXCLUSIVE.lock().await;
    let site = Site::at(&rabbit, "orders").await;
    let queue = site.open().await;
    for id in [1, 2] {
        queue.publish(&id, NOW).await.unwrap();
    }
    rabbit.control(&["set_vm_memory_high_watermark", "absolute", "1"]);
    // The alarm takes a moment to reach the connection.
    within(PATIENCE, async {
        while try_publish(&queue, 0, 3_600_000).await {}
    })
    .await;
    assert_fails(queue.publish(&0, HOUR).await, Error::is_full, "memory");

    let mut due = queue.consumer();
    let first = next(&mut due).await;
    assert_fails(first.retry_after(HOUR).await, Error::is_full, "memory");
    assert_fails(first.bury("no").await, Error::is_full, "memory");
    // The one that it has prefetched cannot go back as a copy, so the broker takes it back.
    site.wait_for_count("ready", 0).await;
    drop(due);
    let mut due = queue.consumer();
    assert_eq!(take(&mut due).await, (2, 1));
    first.ack().await.unwrap();

    rabbit.control(&["set_vm_memory_high_watermark", "0.9"]);
    within(PATIENCE, async {
        while !try_publish(&queue, 3, 10).await {}
    })
    .await;
    // The broker may now read the copy of 2 that it had left unread.
    let mut arrival = take(&mut due).await;
    if arrival == (2, 1) {
        arrival = take(&mut due).await;
    }
    assert_eq!(arrival, (3, 1));
}

#[tokio::test]
async fn waiting_in_a_slow_consumer_costs_no_attempt() {
    const BACKLOG: u32 = 250;
    let rabbit = EXCLUSIVE.lock().await;
    // The broker reads both settings when a channel opens.
    let set_consumer_timeout = |limit_ms: u64, checked_every_ms: u64| {
        let settings = format!(
            "application:set_env(rabbit, consumer_timeout, {limit_ms}), \
             application:set_env(rabbit, channel_tick_interval, {checked_every_ms})."
        );
        rabbit.control(&["eval", &settings]);
    };
    set_consumer_timeout(8000, 200);
    let site = Site::at(&rabbit, "backlog").await;
    let queue = site.open().await;
    let narrow = site.open_with::<u32>(Options::default().prefetch(2)).await;
    let publishes = join_all((0..BACKLOG).map(|id| queue.publish(&id, NOW))).await;
    publishes.into_iter().for_each(Result::unwrap);

    // One consumer is slow. The other leaves a message on its way to the caller, and goes away.
    let (mut slow, mut absent) = (queue.consumer(), narrow.consumer());
    let mut taken = vec![take(&mut absent).await];
    assert!(absent.next().now_or_never().is_none());
    let started = Instant::now();
    while started.elapsed() < ms(9000) {
        let delivery = next(&mut slow).await;
        sleep(ms(500)).await;
        delivery.ack().await.unwrap();
        taken.push((*delivery.payload(), delivery.attempt()));
    }
    let left = |taken: &Vec<_>| BACKLOG - taken.len() as u32;
    site.wait_for_count("ready", left(&taken)).await;

    // Fetching one at a time keeps to `prefetch` too.
    let held = [next(&mut absent).await, next(&mut absent).await];
    assert!(timeout(ms(200), absent.next()).await.is_err());
    drop(absent);
    for delivery in held {
        delivery.ack().await.unwrap();
        taken.push((*delivery.payload(), delivery.attempt()));
    }
    // A caller that has become quick gets its prefetching back.
    while site.count("ready").await >= left(&taken) {
        assert!(left(&taken) > 0, "it never prefetched again");
        taken.push(take(&mut slow).await);
    }
    while left(&taken) > 0 {
        taken.push(take(&mut slow).await);
    }
    taken.sort_unstable();
    assert_eq!(taken, (0..BACKLOG).map(|id| (id, 1)).collect::<Vec<_>>());

    site.assert_drained(queue).await;
    set_consumer_timeout(1_800_000, 60_000);
}

#[tokio::test]
async fn swallowed_traffic_fails_calls_in_time_and_the_client_recovers_by_itself() {
    let site = Site::new().await;
    // Declared directly, since a short time limit might not allow for that.
    site.open().await.close().await.unwrap();
    let proxy = Proxy::start(SHARED.port);
    let url = format!("amqp://127.0.0.1:{}?heartbeat=1", proxy.port);
    let options = Options::default().timeout(ms(1500));
    let open = || RabbitQueue::<u32>::open_with(&url, &site.name, options.clone());
    let queue = open().await.unwrap();
    let mut due = queue.consumer();
    queue.publish(&1, NOW).await.unwrap();
    let held = next(&mut due).await;

    proxy.swallow();
    let (published, opened, consumed) = within(PATIENCE, async {
        tokio::join!(queue.publish(&2, NOW), open(), due.next())
    })
    .await;
    assert_fails(published, Error::is_unavailable, "");
    assert_fails(opened, Error::is_unavailable, "no answer within 1.5s");
    assert_fails(consumed.unwrap(), Error::is_unavailable, "127.0.0.1");
    assert_fails(held.ack().await, Error::is_lease_lost, "connection");

    proxy.heal();
    let again = within(PATIENCE, next_after_outage(&mut due)).await;
    assert_eq!((*again.payload(), again.attempt()), (1, 1));
    again.ack().await.unwrap();
    within(PATIENCE, async {
        while !try_publish(&queue, 3, 10).await {}
    })
    .await;
    assert_eq!(take(&mut due).await, (3, 1));
}
