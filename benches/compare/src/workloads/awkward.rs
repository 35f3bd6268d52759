//! Loads that could find a cliff. Every call is timed, and each phase gives one [`Timing`].

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep_until};

use super::edits::{distant_deadlines, queue_and_shuffled_keys};
use super::expiry::Burst;
use super::{nanos, nanos_per_entry};
use crate::queue::Queue;
use crate::stopwatch::Stopwatch;
use crate::tally::Tally;

/// Entries that wait in a queue in use: too many for it to count as small.
pub const WAITING: usize = 32;
const FAR_AHEAD: Duration = Duration::from_secs(60 * 60);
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

fn figures(watch: Stopwatch, items: usize) -> Vec<f64> {
    vec![
        nanos_per_entry(watch.total, items),
        nanos(watch.slowest) as f64,
        items as f64,
    ]
}

pub async fn equal<Q: Queue>(entries: usize) -> Vec<f64> {
    let mut queue = Q::default();
    let deadline = Instant::now() + span(entries);
    let inserts = fill(&mut queue, entries, |_| deadline);
    [inserts, drain(&mut queue, entries).await].concat()
}

/// Loads a backlog, latest first, into a queue that holds `waiting` distant entries.
pub async fn reversed<Q: Queue>(entries: usize, waiting: usize) -> Vec<f64> {
    let (mut queue, latest) = in_use::<Q>(entries, waiting).await;
    let inserts = fill(&mut queue, entries, |n| {
        latest - Duration::from_nanos(n * SPAN_NANOS_PER_ENTRY)
    });
    let pops = drain(&mut queue, entries).await;
    assert_eq!(queue.len(), waiting);
    [inserts, pops].concat()
}

/// The time per entry to load a backlog into a queue in use and deliver it, timed as a whole.
pub async fn backlog<Q: Queue>(entries: usize, shuffle: Option<&mut Rng>) -> f64 {
    let (mut queue, latest) = in_use::<Q>(entries, WAITING).await;
    let ago = |n| latest - Duration::from_nanos(n * SPAN_NANOS_PER_ENTRY);
    let mut deadlines: Vec<_> = (0..entries as u64).map(ago).collect();
    if let Some(rng) = shuffle {
        rng.shuffle(&mut deadlines);
    }
    let (started, mut delivered) = (Instant::now(), Tally::default());
    for (value, &deadline) in (0..).zip(&deadlines) {
        queue.insert_at(value, deadline);
    }
    for _ in 0..entries {
        delivered.add(queue.next().await.expect("an entry was lost"));
    }
    let elapsed = started.elapsed();
    assert_eq!(delivered, Tally::of(0..entries as u64));
    nanos_per_entry(elapsed, entries)
}

/// A queue that is older than a backlog's deadlines and has seen them pass, as in a running service.
/// Also gives the latest of those deadlines.
async fn in_use<Q: Queue>(entries: usize, waiting: usize) -> (Q, Instant) {
    let mut queue = Q::default();
    for _ in 0..waiting {
        queue.insert(u64::MAX, FAR_AHEAD);
    }
    let latest = Instant::now() + span(entries);
    queue.insert_at(0, latest + Duration::from_millis(1));
    assert_eq!(queue.next().await, Some(0));
    let poll = poll_fn(|cx| Poll::Ready(queue.poll_expired(cx))).await;
    assert_eq!(poll.is_pending(), waiting > 0);
    (queue, latest)
}

pub fn one_key<Q: Queue>(entries: usize, rng: &mut Rng) -> Vec<f64> {
    let deadlines = distant_deadlines(entries, rng);
    let mut queue = Q::default();
    let key = queue.insert_at(0, deadlines[0]);
    let mut watch = Stopwatch::new();
    let resets = entries * RESETS_PER_ENTRY;
    for &deadline in deadlines.iter().cycle().take(resets) {
        watch.time(|| queue.reset_at(&key, deadline));
    }
    let last = deadlines[entries - 1];
    assert!((last..=last + Q::ROUNDING).contains(&queue.deadline(&key)));
    figures(watch, resets)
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
    [inserts, drain(&mut queue, entries).await].concat()
}

pub async fn peek_pop<Q: Queue>(entries: usize, rng: &mut Rng) -> Vec<f64> {
    let Burst {
        mut queue, begins, ..
    } = Burst::<Q>::overdue(entries, rng).await;
    let mut watch = Stopwatch::new();
    let (mut popped, mut latest) = (0, 0);
    while popped < entries && watch.total < PEEK_FOR {
        let peeked = watch.time(|| queue.peek()).expect("an entry was lost");
        let (key, offset) = pop(&mut queue, &mut watch).await;
        if key != peeked {
            // A queue that rounds may pop another entry of the same tick.
            let due = begins + Duration::from_nanos(offset);
            let same_tick = (due..due + Q::ROUNDING).contains(&queue.deadline(&peeked));
            assert!(same_tick, "`peek` named another entry");
        }
        assert!(
            offset + nanos(Q::ROUNDING) >= latest,
            "a deadline went back"
        );
        latest = latest.max(offset);
        popped += 1;
    }
    assert_eq!(queue.len(), entries - popped);
    figures(watch, popped)
}

/// Evicts the earliest entry again and again while nothing is due, as a bounded cache does.
pub fn peek_remove<Q: Queue>(entries: usize, rng: &mut Rng) -> Vec<f64> {
    let deadlines = distant_deadlines(entries, rng);
    let (mut queue, _) = queue_and_shuffled_keys::<Q>(&deadlines, rng);
    let mut watch = Stopwatch::new();
    let (mut removed, mut latest) = (0, Instant::now());
    while removed < entries && watch.total < PEEK_FOR {
        let key = watch.time(|| queue.peek()).expect("an entry was lost");
        let deadline = deadlines[watch.time(|| queue.remove(&key)) as usize];
        assert!(deadline + Q::ROUNDING >= latest, "a deadline went back");
        latest = latest.max(deadline);
        removed += 1;
    }
    let earlier = deadlines.iter().filter(|&&at| at + Q::ROUNDING < latest);
    assert!(earlier.count() < removed, "`peek` skipped an entry");
    assert_eq!(queue.len(), entries - removed);
    figures(watch, removed)
}

fn span(entries: usize) -> Duration {
    Duration::from_nanos(SPAN_NANOS_PER_ENTRY * entries as u64)
}

fn fill(
    queue: &mut impl Queue,
    entries: usize,
    mut deadline_of: impl FnMut(u64) -> Instant,
) -> Vec<f64> {
    let mut watch = Stopwatch::new();
    for value in 0..entries as u64 {
        let deadline = deadline_of(value);
        watch.time(|| queue.insert_at(value, deadline));
    }
    figures(watch, entries)
}

/// Takes out what `fill` put in.
async fn drain(queue: &mut impl Queue, entries: usize) -> Vec<f64> {
    let mut watch = Stopwatch::new();
    let mut delivered = Tally::default();
    for _ in 0..entries {
        delivered.add(pop(queue, &mut watch).await.1);
    }
    assert_eq!(delivered, Tally::of(0..entries as u64));
    figures(watch, entries)
}

/// Times each poll, pending or not, and leaves out the waits between them.
async fn pop<Q: Queue>(queue: &mut Q, watch: &mut Stopwatch) -> (Q::Key, u64) {
    let due = poll_fn(|cx| watch.time(|| queue.poll_expired(cx))).await;
    due.expect("an entry was lost")
}
