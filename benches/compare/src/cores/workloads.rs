//! One round of each workload. An entry's value is its deadline, so a check needs no look-up.

use std::time::Instant;

use fastrand::Rng;

use super::timers::{Polled, Sleeping, Timers};
use crate::allocator::Counting;
use crate::tally::Tally;

/// Places in a round's figures. Both kinds of round start with `insert_then_cancel`.
pub const INSERT: usize = 0;
pub const CANCEL: usize = 1;
pub const HEAP: usize = 2;
/// A polled round has this in place of `HEAP`.
pub const POLLED_JUMP: usize = 2;
pub const EXPIRY: usize = 3;
pub const IDLE_WAKES: usize = 4;

pub struct Load {
    pub deadlines: Vec<u64>,
    pub span: u64,
    pub rng: Rng,
}

impl Load {
    pub fn draw(entries: usize, span: u64, rng: &mut Rng) -> Self {
        let deadlines = (0..entries).map(|_| rng.u64(span / 30..=span)).collect();
        Self {
            deadlines,
            span,
            rng: rng.fork(),
        }
    }

    pub fn nanos_each(&self, started: Instant) -> f64 {
        started.elapsed().as_nanos() as f64 / self.deadlines.len() as f64
    }

    pub fn bytes_each(&self, counting: Counting) -> f64 {
        counting.held() / self.deadlines.len() as f64
    }

    fn assert_all_in(&self, seen: &Tally) {
        let expected = Tally::of(self.deadlines.iter().copied());
        assert_eq!(*seen, expected, "wrong values came out");
    }

    fn filled<T: Timers>(&self) -> T {
        let mut timers = T::new(self.span);
        for &deadline in &self.deadlines {
            timers.insert_and_forget(timers.time(deadline), deadline);
        }
        timers
    }
}

/// Room for keys whose pages are already mapped, so that no insert pays for them.
pub fn key_slots<K>(entries: usize) -> Vec<K> {
    let mut keys = Vec::with_capacity(entries);
    keys.spare_capacity_mut()
        .fill_with(std::mem::MaybeUninit::zeroed);
    std::hint::black_box(keys)
}

pub fn polled_round<T: Polled>(mut load: Load) -> Vec<f64> {
    let [insert, cancel] = insert_then_cancel::<T>(&mut load);
    let in_steps = expire_in_steps::<T>(&load, load.deadlines.len() as u64);
    vec![insert, cancel, expire_in_steps::<T>(&load, 1), in_steps]
}

pub fn sleeping_round<T: Sleeping>(mut load: Load) -> Vec<f64> {
    let [insert, cancel] = insert_then_cancel::<T>(&mut load);
    let [expiry, idle_wakes] = expire_by_waking::<T>(&load);
    // Last, so that this fill warms no memory for the timed ones.
    let counting = Counting::start();
    let _timers = std::hint::black_box(load.filled::<T>());
    vec![
        insert,
        cancel,
        load.bytes_each(counting),
        expiry,
        idle_wakes,
    ]
}

fn insert_then_cancel<T: Timers>(load: &mut Load) -> [f64; 2] {
    let mut keys = key_slots(load.deadlines.len());
    let mut timers = T::new(load.span);
    let input = |&tick| (timers.time(tick), tick);
    let inputs: Vec<_> = load.deadlines.iter().map(input).collect();

    let started = Instant::now();
    for &(deadline, value) in &inputs {
        keys.push(timers.insert(deadline, value));
    }
    let insert = load.nanos_each(started);

    load.rng.shuffle(&mut keys);
    let mut seen = Tally::default();
    let started = Instant::now();
    for key in keys.drain(..) {
        seen.add(timers.cancel(key));
    }
    let cancel = load.nanos_each(started);
    load.assert_all_in(&seen);
    [insert, cancel]
}

fn expire_in_steps<T: Polled>(load: &Load, steps: u64) -> f64 {
    let mut timers = load.filled::<T>();
    let ticks = (1..=steps).map(|step| load.span * step / steps);
    let steps: Vec<_> = ticks.map(|tick| (timers.time(tick), tick)).collect();
    let (mut seen, mut before) = (Tally::default(), 0);
    let started = Instant::now();
    for &(time, now) in &steps {
        timers.advance(time, |deadline| {
            assert!(before < deadline && deadline <= now, "early or late");
            seen.add(deadline);
        });
        before = now;
    }
    let expiry = load.nanos_each(started);
    load.assert_all_in(&seen);
    expiry
}

/// The time per entry, and the number of wake-ups that found nothing due.
fn expire_by_waking<T: Sleeping>(load: &Load) -> [f64; 2] {
    let mut timers = load.filled::<T>();
    let (mut seen, mut idle_wakes) = (Tally::default(), 0_u64);
    let started = Instant::now();
    while seen.count() < load.deadlines.len() {
        let (mut earliest, mut latest) = (u64::MAX, 0);
        let now = timers.wake(|deadline| {
            (earliest, latest) = (earliest.min(deadline), latest.max(deadline));
            seen.add(deadline);
        });
        assert!(
            latest <= now && now <= earliest.min(load.span),
            "early or late"
        );
        idle_wakes += u64::from(earliest == u64::MAX);
    }
    let expiry = load.nanos_each(started);
    load.assert_all_in(&seen);
    [expiry, idle_wakes as f64]
}
