//! One `SharedDelayMap` used from many threads, on the real clock.

use std::time::Duration;

use duewheel::Cancel;
use fastrand::Rng;
use futures::StreamExt;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, timeout};

use crate::kinds::{Id, Shared};
use crate::support::PATIENCE;

/// Two consumers on the stream and two on `recv`, which report each value until the map closes.
fn spawn_consumers(map: &Shared, report: &UnboundedSender<Id>) -> JoinSet<usize> {
    let consume = async |mut map: Shared, report: UnboundedSender<Id>, by_stream| {
        let mut delivered = 0;
        while let Some(due) = if by_stream {
            map.next().await
        } else {
            map.recv().await
        } {
            assert!(due.deadline <= Instant::now(), "delivered early");
            report.send(due.value).unwrap();
            delivered += 1;
        }
        delivered
    };
    (0..4)
        .map(|index| consume(map.clone(), report.clone(), index < 2))
        .collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_value_ends_in_exactly_one_place() {
    const PRODUCERS: u32 = 3;
    const VALUES: u32 = 30_000;
    const IDS: u32 = 2_000;
    let delay = |rng: &mut Rng| Duration::from_micros(rng.u64(..4_000).saturating_sub(500));

    let map = Shared::new();
    let (report, mut reports) = unbounded_channel();
    let consumers = spawn_consumers(&map, &report);
    let mut writers = JoinSet::new();
    for producer in 0..PRODUCERS {
        let (map, report) = (map.clone(), report.clone());
        writers.spawn(async move {
            let mut rng = Rng::with_seed(producer.into());
            for value in (producer..VALUES).step_by(PRODUCERS as usize) {
                if let Some(replaced) = map.insert(rng.u32(..IDS), value, delay(&mut rng)).unwrap()
                {
                    report.send(replaced).unwrap();
                }
                yield_now().await;
            }
            0
        });
    }
    for seed in 10..12 {
        let (map, report) = (map.clone(), report.clone());
        writers.spawn(async move {
            let (mut rng, mut cancelled) = (Rng::with_seed(seed), 0);
            for _ in 0..VALUES / PRODUCERS {
                map.reset(&rng.u32(..IDS), delay(&mut rng));
                map.postpone(&rng.u32(..IDS), delay(&mut rng));
                if let Some(removed) = map.remove(&rng.u32(..IDS)) {
                    report.send(removed).unwrap();
                }
                if let Cancel::Cancelled(value) = map.cancel(&rng.u32(..IDS)) {
                    report.send(value).unwrap();
                    cancelled += 1;
                }
                yield_now().await;
            }
            cancelled
        });
    }
    drop(report);
    let cancelled: usize = writers.join_all().await.into_iter().sum();

    let mut seen = vec![false; VALUES as usize];
    for _ in 0..VALUES {
        let value = timeout(PATIENCE, reports.recv())
            .await
            .expect("a value was lost")
            .unwrap();
        assert!(
            !std::mem::replace(&mut seen[value as usize], true),
            "{value} came twice"
        );
    }
    assert_eq!(map.len(), 0);
    map.close();
    let delivered = timeout(PATIENCE, consumers.join_all()).await.unwrap();
    assert_eq!(reports.recv().await, None);
    assert!(
        cancelled > 0 && delivered.iter().sum::<usize>() > 0,
        "the two never competed"
    );
}

/// With one item in flight at a time, no later insert can make up for a lost wake-up.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_wake_up_is_lost_when_an_insert_races_with_going_to_sleep() {
    let map = Shared::new();
    let (report, mut reports) = unbounded_channel();
    let _consumers = spawn_consumers(&map, &report);
    for value in 0..5_000 {
        let delay = Duration::from_micros(if value % 25 == 0 { 200 } else { 0 });
        if value % 2 == 0 {
            map.insert(0, value, delay).unwrap();
        } else {
            map.insert(0, value, 10 * PATIENCE).unwrap();
            assert!(map.reset(&0, delay));
        }
        let reported = timeout(PATIENCE, reports.recv())
            .await
            .expect("a wake-up was lost");
        assert_eq!(reported, Some(value));
    }
}
