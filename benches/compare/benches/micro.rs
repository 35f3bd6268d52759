//! Single operations on `Wheel` and `DelayQueue`, for tuning. An iteration handles every entry of a
//! new queue, so read the items per second.

use std::hint::black_box;
use std::iter::from_fn;
use std::time::Duration;

use divan::Bencher;
use duewheel::DelayQueue;
use duewheel::wheel::{Key, Wheel};
use fastrand::Rng;
use tokio::time::Instant;

const SIZES: [usize; 2] = [1_000, 100_000];
const SPAN_MILLIS: u64 = 30 * 60 * 1000;

fn main() {
    divan::main();
}

trait Subject: Sized {
    type Deadline: Copy;

    fn empty() -> Self;
    fn deadline(epoch: Instant, millis: u64) -> Self::Deadline;
    fn insert(&mut self, deadline: Self::Deadline) -> Key;
    fn reset(&mut self, key: &Key, deadline: Self::Deadline) -> bool;
    fn remove(&mut self, key: &Key) -> Option<u64>;
    /// Takes the entries in order, due or not, so that no benchmark waits for the clock.
    fn pop_all(&mut self) -> impl Iterator<Item = u64>;
}

impl Subject for Wheel<u64> {
    type Deadline = u64;

    fn empty() -> Self {
        Self::new()
    }

    fn deadline(_: Instant, millis: u64) -> u64 {
        millis
    }

    fn insert(&mut self, deadline: u64) -> Key {
        self.insert(deadline, 0)
    }

    fn reset(&mut self, key: &Key, deadline: u64) -> bool {
        self.reset(key, deadline)
    }

    fn remove(&mut self, key: &Key) -> Option<u64> {
        self.remove(key)
    }

    fn pop_all(&mut self) -> impl Iterator<Item = u64> {
        from_fn(|| Some(self.pop_due(SPAN_MILLIS)?.value))
    }
}

impl Subject for DelayQueue<u64> {
    type Deadline = Instant;

    fn empty() -> Self {
        Self::new()
    }

    fn deadline(epoch: Instant, millis: u64) -> Instant {
        epoch + Duration::from_millis(millis)
    }

    fn insert(&mut self, deadline: Instant) -> Key {
        self.insert_at(0, deadline)
    }

    fn reset(&mut self, key: &Key, deadline: Instant) -> bool {
        self.try_reset_at(key, deadline)
    }

    fn remove(&mut self, key: &Key) -> Option<u64> {
        Some(self.try_remove(key)?.into_inner())
    }

    fn pop_all(&mut self) -> impl Iterator<Item = u64> {
        self.drain().map(|due| due.into_inner())
    }
}

#[divan::bench(types = [Wheel<u64>, DelayQueue<u64>], args = SIZES)]
fn insert<S: Subject>(bencher: Bencher, entries: usize) {
    let mut rng = Rng::with_seed(1);
    bencher
        .counter(entries)
        .with_inputs(|| (S::empty(), deadlines::<S>(entries, &mut rng)))
        .bench_local_refs(|(subject, deadlines)| {
            for &deadline in deadlines.iter() {
                black_box(subject.insert(deadline));
            }
        });
}

#[divan::bench(types = [Wheel<u64>, DelayQueue<u64>], args = SIZES)]
fn reset<S: Subject>(bencher: Bencher, entries: usize) {
    on_each_entry(bencher, entries, S::reset);
}

#[divan::bench(types = [Wheel<u64>, DelayQueue<u64>], args = SIZES)]
fn remove<S: Subject>(bencher: Bencher, entries: usize) {
    on_each_entry::<S>(bencher, entries, |subject, key, _| {
        black_box(subject.remove(key)).is_some()
    });
}

#[divan::bench(types = [Wheel<u64>, DelayQueue<u64>], args = SIZES)]
fn pop<S: Subject>(bencher: Bencher, entries: usize) {
    let mut rng = Rng::with_seed(1);
    bencher
        .counter(entries)
        .with_inputs(|| filled::<S>(entries, &mut rng).0)
        .bench_local_refs(|subject| assert_eq!(subject.pop_all().map(black_box).count(), entries));
}

/// Fills a subject, then times `operation` with each key in random order and a new deadline.
fn on_each_entry<S: Subject>(
    bencher: Bencher,
    entries: usize,
    operation: impl Fn(&mut S, &Key, S::Deadline) -> bool,
) {
    let mut rng = Rng::with_seed(1);
    bencher
        .counter(entries)
        .with_inputs(|| {
            let (subject, keys) = filled::<S>(entries, &mut rng);
            (subject, keys, deadlines::<S>(entries, &mut rng))
        })
        .bench_local_refs(|(subject, keys, deadlines)| {
            for (key, &deadline) in keys.iter().zip(deadlines.iter()) {
                assert!(operation(subject, key, deadline), "an entry was lost");
            }
        });
}

fn filled<S: Subject>(entries: usize, rng: &mut Rng) -> (S, Vec<Key>) {
    let mut subject = S::empty();
    let mut keys: Vec<_> = deadlines::<S>(entries, rng)
        .into_iter()
        .map(|deadline| subject.insert(deadline))
        .collect();
    rng.shuffle(&mut keys);
    (subject, keys)
}

fn deadlines<S: Subject>(entries: usize, rng: &mut Rng) -> Vec<S::Deadline> {
    let epoch = Instant::now();
    (0..entries)
        .map(|_| S::deadline(epoch, rng.u64(..SPAN_MILLIS)))
        .collect()
}
