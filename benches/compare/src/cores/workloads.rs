//! One round of each workload. An entry's value is its deadline, so a check needs no look-up.

use std::time::Instant;

use fastrand::Rng;
use stats_alloc::Region;

use super::timers::{Polled, Sleeping, Timers};
use crate::sample::ALLOCATOR;

/// Places in a round's figures. Both kinds of round start with `insert_then_cancel`.
pub const INSERT: usize = 0;
pub const CANCEL: usize = 1;
pub const HEAP: usize = 2;
pub const EXPIRY: usize = 3;
pub const POLLED_JUMP: usize = 4;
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

    pub fn bytes_each(&self, bytes: isize) -> f64 {
        bytes as f64 / self.deadlines.len() as f64
    }

    fn filled<T: Timers>(&self) -> T {
        let mut timers = T::new(self.span);
        for &deadline in &self.deadlines {
            timers.insert_and_forget(timers.time(deadline), deadline);
        }
        timers
    }
}

/// The count and checksum of the values that have yet to come out.
struct Owed {
    count: usize,
    checksum: u64,
}

impl Owed {
    fn by(load: &Load) -> Self {
        Self {
            count: load.deadlines.len(),
            checksum: load.deadlines.iter().sum(),
        }
    }

    #[inline]
    fn take(&mut self, value: u64) {
        self.count -= 1;
        self.checksum -= value;
    }

    fn assert_settled(&self) {
        assert_eq!((self.count, self.checksum), (0, 0), "wrong values came out");
    }
}

/// Bytes requested from the allocator since `region` began, and still held.
pub fn held(region: &Region<'_, std::alloc::System>) -> isize {
    let change = region.change();
    change.bytes_allocated as isize - change.bytes_deallocated as isize
}

/// Room for keys whose pages are already mapped, so that no insert pays for them.
pub fn key_slots<K>(entries: usize) -> Vec<K> {
    let mut keys = Vec::with_capacity(entries);
    keys.spare_capacity_mut()
        .fill_with(std::mem::MaybeUninit::zeroed);
    std::hint::black_box(keys)
}

pub fn polled_round<T: Polled>(mut load: Load) -> Vec<f64> {
    let mut figures = insert_then_cancel::<T>(&mut load);
    figures.push(expire_in_steps::<T>(&load, load.deadlines.len() as u64));
    figures.push(expire_in_steps::<T>(&load, 1));
    figures
}

pub fn sleeping_round<T: Sleeping>(mut load: Load) -> Vec<f64> {
    let mut figures = insert_then_cancel::<T>(&mut load);
    figures.extend(expire_by_waking::<T>(&load));
    figures
}

fn insert_then_cancel<T: Timers>(load: &mut Load) -> Vec<f64> {
    let mut keys = key_slots(load.deadlines.len());
    let mut inputs = Vec::with_capacity(load.deadlines.len());
    let region = Region::new(ALLOCATOR);
    let mut timers = T::new(load.span);
    inputs.extend(load.deadlines.iter().map(|&tick| (timers.time(tick), tick)));

    let started = Instant::now();
    for &(deadline, value) in &inputs {
        keys.push(timers.insert(deadline, value));
    }
    let insert = load.nanos_each(started);
    let heap = load.bytes_each(held(&region));

    load.rng.shuffle(&mut keys);
    let mut owed = Owed::by(load);
    let started = Instant::now();
    for key in keys.drain(..) {
        owed.take(timers.cancel(key));
    }
    let cancel = load.nanos_each(started);
    owed.assert_settled();
    vec![insert, cancel, heap]
}

fn expire_in_steps<T: Polled>(load: &Load, steps: u64) -> f64 {
    let mut timers = load.filled::<T>();
    let ticks = (1..=steps).map(|step| load.span * step / steps);
    let steps: Vec<_> = ticks.map(|tick| (timers.time(tick), tick)).collect();
    let (mut owed, mut before) = (Owed::by(load), 0);
    let started = Instant::now();
    for &(time, now) in &steps {
        timers.advance(time, |deadline| {
            assert!(before < deadline && deadline <= now, "early or late");
            owed.take(deadline);
        });
        before = now;
    }
    let expiry = load.nanos_each(started);
    owed.assert_settled();
    expiry
}

/// The time per entry, and the number of wake-ups that found nothing due.
fn expire_by_waking<T: Sleeping>(load: &Load) -> [f64; 2] {
    let mut timers = load.filled::<T>();
    let (mut owed, mut idle_wakes) = (Owed::by(load), 0_u64);
    let started = Instant::now();
    while owed.count > 0 {
        let (mut earliest, mut latest) = (u64::MAX, 0);
        let now = timers.wake(|deadline| {
            (earliest, latest) = (earliest.min(deadline), latest.max(deadline));
            owed.take(deadline);
        });
        assert!(
            latest <= now && now <= earliest.min(load.span),
            "early or late"
        );
        idle_wakes += u64::from(earliest == u64::MAX);
    }
    let expiry = load.nanos_each(started);
    owed.assert_settled();
    [expiry, idle_wakes as f64]
}
