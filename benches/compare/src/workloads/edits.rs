//! Workloads on a queue in which nothing falls due.

use std::hint::black_box;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::{nanos, nanos_per_entry};
use crate::allocator::Counting;
use crate::queue::Queue;
use crate::tally::Tally;

const MINUTE: Duration = Duration::from_secs(60);

pub fn insert<Q: Queue>(entries: usize, rng: &mut Rng) -> f64 {
    let deadlines = distant_deadlines(entries, rng);
    let mut queue = Q::default();
    let started = Instant::now();
    insert_all(&mut queue, &deadlines);
    nanos_per_entry(started.elapsed(), entries)
}

pub fn reset<Q: Queue>(entries: usize, rng: &mut Rng) -> f64 {
    let old_deadlines = distant_deadlines(entries, rng);
    let new_deadlines = distant_deadlines(entries, rng);
    let (mut queue, keys) = queue_and_shuffled_keys::<Q>(&old_deadlines, rng);

    let started = Instant::now();
    for (key, &deadline) in keys.iter().zip(&new_deadlines) {
        queue.reset_at(key, deadline);
    }
    let elapsed = started.elapsed();

    assert_eq!(queue.len(), entries);
    for (key, &deadline) in keys.iter().zip(&new_deadlines) {
        let allowed = deadline..=deadline + Q::ROUNDING;
        assert!(allowed.contains(&queue.deadline(key)), "a reset was lost");
    }
    nanos_per_entry(elapsed, entries)
}

pub fn remove<Q: Queue>(entries: usize, rng: &mut Rng) -> f64 {
    let deadlines = distant_deadlines(entries, rng);
    let (mut queue, keys) = queue_and_shuffled_keys::<Q>(&deadlines, rng);

    let started = Instant::now();
    let removed = Tally::of(keys.iter().map(|key| queue.remove(key)));
    let elapsed = started.elapsed();

    assert_eq!(removed, Tally::of(0..entries as u64));
    assert_eq!(queue.len(), 0);
    nanos_per_entry(elapsed, entries)
}

/// Bytes per entry that the queue holds after the inserts, spare capacity included.
pub fn heap<Q: Queue>(entries: usize, rng: &mut Rng) -> f64 {
    let deadlines = distant_deadlines(entries, rng);
    let counting = Counting::start();
    let mut queue = Q::default();
    insert_all(&mut queue, &deadlines);
    counting.held() / entries as f64
}

/// The most bytes per entry at any size from a tenth of `entries` to ten times it.
pub fn peak_heap<Q: Queue>(entries: usize, rng: &mut Rng) -> f64 {
    let deadlines = distant_deadlines(10 * entries, rng);
    let counting = Counting::start();
    let (mut queue, mut peak) = (Q::default(), 0.0);
    for (size, &deadline) in (1..).zip(&deadlines) {
        queue.insert_at(0, deadline);
        if size >= entries / 10 {
            peak = f64::max(peak, counting.held() / size as f64);
        }
    }
    peak
}

pub fn distant_deadlines(entries: usize, rng: &mut Rng) -> Vec<Instant> {
    let now = Instant::now();
    let delays = nanos(MINUTE)..nanos(30 * MINUTE);
    (0..entries)
        .map(|_| now + Duration::from_nanos(rng.u64(delays.clone())))
        .collect()
}

fn insert_all(queue: &mut impl Queue, deadlines: &[Instant]) {
    for (value, &deadline) in (0..).zip(deadlines) {
        black_box(queue.insert_at(value, deadline));
    }
    assert_eq!(black_box(queue).len(), deadlines.len());
}

pub fn queue_and_shuffled_keys<Q: Queue>(deadlines: &[Instant], rng: &mut Rng) -> (Q, Vec<Q::Key>) {
    let mut queue = Q::default();
    let mut keys: Vec<_> = (0..)
        .zip(deadlines)
        .map(|(value, &deadline)| queue.insert_at(value, deadline))
        .collect();
    rng.shuffle(&mut keys);
    (queue, keys)
}
