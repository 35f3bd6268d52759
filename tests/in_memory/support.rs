//! Durations, and checks on when an item arrives.

use std::future::poll_fn;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::kinds::{Id, Item, Timers};

/// The resolution of tokio's timer, and so the most that an item may be late on paused time.
pub const TICK: Duration = millis(1);
/// How long a test on the real clock waits before it calls a wake-up lost.
pub const PATIENCE: Duration = secs(10);

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn days(count: u64) -> Duration {
    secs(count * 86_400)
}

pub const fn years(count: u64) -> Duration {
    days(count * 366)
}

/// Asserts that the stream yields this item next, on time. Returns how often it was woken.
pub async fn expect(timers: &mut impl Timers, id: Id, deadline: Instant) -> usize {
    let mut polls = 0;
    let next = poll_fn(|cx| {
        polls += 1;
        timers.poll_item(cx)
    });
    assert_eq!(on_time(deadline, next).await, Some(Item { id, deadline }));
    polls - 1
}

/// Asserts that a future ends within a tick after `deadline`, or at once if that has passed.
pub async fn on_time<T>(deadline: Instant, future: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let latest = if deadline <= start {
        start
    } else {
        deadline + TICK
    };
    let output = timeout_at(latest + secs(1), future)
        .await
        .expect("nothing arrived");
    let now = Instant::now();
    assert!(now >= deadline, "early by {:?}", deadline - now);
    assert!(now <= latest, "late by {:?}", now - latest);
    output
}

/// Asserts that the stream yields these items on time, in deadline order with ties as listed.
pub async fn expect_all(timers: &mut impl Timers, mut items: Vec<Item>) {
    assert_eq!(timers.size(), items.len());
    items.sort_by_key(|item| item.deadline);
    for item in items {
        expect(timers, item.id, item.deadline).await;
    }
    assert_eq!(timers.size(), 0);
}

/// Adds one item per deadline, with ids counting from 0.
pub fn fill(timers: &mut impl Timers, deadlines: impl IntoIterator<Item = Instant>) -> Vec<Item> {
    (0..)
        .zip(deadlines)
        .map(|(id, deadline)| Item { id, deadline })
        .inspect(|item| timers.add_at(item.id, item.deadline))
        .collect()
}

/// `count` seeded deadlines in the 50 ms after `start`.
pub fn crowd(start: Instant, count: usize) -> impl Iterator<Item = Instant> {
    let mut rng = fastrand::Rng::with_seed(7);
    (0..count).map(move |_| start + Duration::from_micros(rng.u64(..50_000)))
}
