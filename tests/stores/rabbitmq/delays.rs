//! When messages arrive.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use duewheel::rabbitmq::{Error, MAX_DELAY};
use futures::future::join_all;

use super::support::{HOUR, Site, assert_fails, ms, next, take};

#[tokio::test]
async fn a_long_delay_does_not_hold_up_a_short_one() {
    let site = Site::new().await;
    let queue = site.open().await;
    let mut due = queue.consumer();
    queue.publish(&0, HOUR).await.unwrap();
    let started = Instant::now();
    // Together, so that a slow confirmation cannot change the order that they are due in.
    let delays = [2000, 100, 500, 1000];
    let publishes = delays.map(|delay| queue.publish(&delay, ms(delay.into())));
    join_all(publishes)
        .await
        .into_iter()
        .for_each(Result::unwrap);
    for delay in [100, 500, 1000, 2000] {
        assert_eq!(take(&mut due).await, (delay, 1));
        let (waited, delay) = (started.elapsed(), ms(delay.into()));
        assert!((delay..delay + ms(5000)).contains(&waited), "{waited:?}");
    }
    assert_eq!(site.count("wait-10-3").await, 1, "the hour still waits");
}

#[tokio::test]
async fn no_delay_is_cut_short() {
    let site = Site::new().await;
    let queue = site.open().await;
    let mut due = queue.consumer();
    let mut rng = fastrand::Rng::with_seed(6);
    let mut random = || Duration::from_micros(rng.u64(..1_000_000) >> rng.u32(..12));

    // One at a time first, since a backlog would hide a fraction of a millisecond.
    let edges = [0, 1, 400, 999, 1000, 1001, 2999, 3000, 4000, 15_000, 16_000];
    for delay in edges.repeat(4).into_iter().map(Duration::from_micros) {
        let started = Instant::now();
        let arrival = async { (next(&mut due).await, started.elapsed()) };
        let (published, (delivery, waited)) = tokio::join!(queue.publish(&0, delay), arrival);
        published.unwrap();
        assert!(waited >= delay, "{delay:?} took {waited:?}");
        delivery.ack().await.unwrap();
    }

    let delays: Vec<_> = (0..400).map(|_| random()).collect();
    let publishing = async {
        let mut deadlines = HashMap::new();
        for (id, &delay) in (0..).zip(&delays) {
            deadlines.insert(id, Instant::now() + delay);
            queue.publish(&id, delay).await.unwrap();
        }
        deadlines
    };
    let consuming = async {
        let mut arrivals = HashMap::new();
        for _ in &delays {
            let delivery = next(&mut due).await;
            assert_eq!(arrivals.insert(*delivery.payload(), Instant::now()), None);
            delivery.ack().await.unwrap();
        }
        arrivals
    };
    let (deadlines, arrivals) = tokio::join!(publishing, consuming);
    for (id, deadline) in deadlines {
        let early = deadline - arrivals[&id];
        assert!(early.is_zero(), "{id} came {early:?} early");
    }
    site.assert_drained(queue).await;
}

#[tokio::test]
async fn a_delay_up_to_the_limit_waits_and_a_longer_one_is_refused() {
    let site = Site::new().await;
    let queue = site.open().await;
    queue.publish(&1, 50 * 24 * HOUR).await.unwrap();
    queue.publish(&2, MAX_DELAY).await.unwrap();
    queue.publish(&3, ms(100)).await.unwrap();
    let delivery = next(&mut queue.consumer()).await;
    assert_eq!(*delivery.payload(), 3);

    for delay in [MAX_DELAY + Duration::from_nanos(1), Duration::MAX] {
        let refused = queue.publish(&4, delay).await;
        assert_fails(refused, Error::is_invalid_input, "8 years");
        let refused = delivery.retry_after(delay).await;
        assert_fails(refused, Error::is_invalid_input, "8 years");
    }
    delivery.ack().await.unwrap();
    site.assert_drained(queue).await;
    assert_eq!(site.count("wait-16-1").await, 1);
    assert_eq!(site.count("wait-18-3").await, 1);
}
