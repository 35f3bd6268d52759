//! Loads that could find a cliff. Every call is timed, and each phase gives one [`Timing`].

use std::future::poll_fn;
use std::hint::black_box;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep_until};

use super::edits::{ROUNDING, distant_deadlines, queue_and_shuffled_keys};
use super::expiry::Burst;
use super::tally::Tally;
use super::{nanos, nanos_per_entry};
use crate::queue::Queue;

const RESETS_PER_ENTRY: usize = 10;
/// A `peek` that scans makes its load quadratic, so those loads stop after this long.
const PEEK_FOR: Duration = Duration::from_secs(1);
/// How far deadlines spread, or lie ahead: 300 ms for a million entries.
const SPAN_NANOS_PER_ENTRY: u64 = 300;

/// The cost of one phase, in nanoseconds.
pub struct Timing {
    pub mean: f64,
    pub slowest: f64,
    pub items: usize,
}

impl Timing {
    /// Reads back the figures of a workload in this module.
    pub fn phases(figures: &[f64]) -> impl Iterator<Item = Self> {
        let (phases, _) = figures.as_chunks();
        phases.iter().map(|&[mean, slowest, items]| Self {
            mean,
            slowest,
            items: items as usize,
        })
    }
}

#[derive(Default)]
struct Stopwatch {
    total: Duration,
    slowest: Duration,
}

impl Stopwatch {
    #[inline]
    fn time<R>(&mut self, call: impl FnOnce() -> R) -> R {
        let started = Instant::now();
        let result = black_box(call());
        let elapsed = started.elapsed();
        self.total += elapsed;
        self.slowest = self.slowest.max(elapsed);
        result
    }

    fn figures(self, items: usize) -> Vec<f64> {
        vec![
            nanos_per_entry(self.total, items),
            nanos(self.slowest) as f64,
            items as f64,
        ]
    }
}

pub async fn equal<Q: Queue>(entries: usize) -> Vec<f64> {
    let mut queue = Q::default();
    let deadline = Instant::now() + span(entries);
    let inserts = fill(&mut queue, entries, |_| deadline);
    [inserts, drain(&mut queue).await].concat()
}

pub async fn reversed<Q: Queue>(entries: usize) -> Vec<f64> {
    // The queue is older than every deadline and has seen the time pass, as in a running service.
    let mut queue = Q::default();
    queue.insert(0, span(entries) + ROUNDING);
    let latest = Instant::now() + span(entries);
    queue.next().await;
    let inserts = fill(&mut queue, entries, |n| {
        latest - Duration::from_nanos(n * SPAN_NANOS_PER_ENTRY)
    });
    [inserts, drain(&mut queue).await].concat()
}

pub fn one_key<Q: Queue>(entries: usize, rng: &mut Rng) -> Vec<f64> {
    let deadlines = distant_deadlines(entries, rng);
    let mut queue = Q::default();
    let key = queue.insert_at(0, deadlines[0]);
    let mut watch = Stopwatch::default();
    let resets = entries * RESETS_PER_ENTRY;
    for &deadline in deadlines.iter().cycle().take(resets) {
        watch.time(|| queue.reset_at(&key, deadline));
    }
    let last = deadlines[entries - 1];
    assert!((last..=last + ROUNDING).contains(&queue.deadline(&key)));
    watch.figures(resets)
}

/// The second fill and drain of one queue, whose free list the first drain left in random order.
pub async fn refill<Q: Queue>(entries: usize, rng: &mut Rng) -> Vec<f64> {
    let mut queue = Burst::<Q>::overdue(entries, rng).await.queue;
    while queue.next().await.is_some() {}
    let span = span(entries);
    let begins = Instant::now() + span;
    let inserts = fill(&mut queue, entries, |_| {
        begins + Duration::from_nanos(rng.u64(..nanos(span)))
    });
    sleep_until(begins + span).await;
    [inserts, drain(&mut queue).await].concat()
}

pub async fn peek_pop<Q: Queue>(entries: usize, rng: &mut Rng) -> Vec<f64> {
    let mut queue = Burst::<Q>::overdue(entries, rng).await.queue;
    let mut watch = Stopwatch::default();
    let mut popped = 0;
    while popped < entries && watch.total < PEEK_FOR {
        watch.time(|| queue.peek()).expect("an entry was lost");
        pop(&mut queue, &mut watch).await;
        popped += 1;
    }
    assert_eq!(queue.len(), entries - popped);
    watch.figures(popped)
}

/// Evicts the earliest entry again and again while nothing is due, as a bounded cache does.
pub fn peek_remove<Q: Queue>(entries: usize, rng: &mut Rng) -> Vec<f64> {
    let (mut queue, _) = queue_and_shuffled_keys::<Q>(&distant_deadlines(entries, rng), rng);
    let mut watch = Stopwatch::default();
    let mut removed = 0;
    while removed < entries && watch.total < PEEK_FOR {
        let key = watch.time(|| queue.peek()).expect("an entry was lost");
        watch.time(|| queue.remove(&key));
        removed += 1;
    }
    assert_eq!(queue.len(), entries - removed);
    watch.figures(removed)
}

fn span(entries: usize) -> Duration {
    Duration::from_nanos(SPAN_NANOS_PER_ENTRY * entries as u64)
}

fn fill(
    queue: &mut impl Queue,
    entries: usize,
    mut deadline_of: impl FnMut(u64) -> Instant,
) -> Vec<f64> {
    let mut watch = Stopwatch::default();
    for value in 0..entries as u64 {
        let deadline = deadline_of(value);
        watch.time(|| queue.insert_at(value, deadline));
    }
    watch.figures(entries)
}

/// Takes out what `fill` put in.
async fn drain(queue: &mut impl Queue) -> Vec<f64> {
    let entries = queue.len();
    let mut watch = Stopwatch::default();
    let mut delivered = Tally::default();
    for _ in 0..entries {
        delivered.add(pop(queue, &mut watch).await);
    }
    assert_eq!(delivered, Tally::of(0..entries as u64));
    watch.figures(entries)
}

/// Times each poll, pending or not, and leaves out the waits between them.
async fn pop(queue: &mut impl Queue, watch: &mut Stopwatch) -> u64 {
    let value = poll_fn(|cx| watch.time(|| queue.poll_expired(cx))).await;
    value.expect("an entry was lost")
}
