//! Other crates' timer structures, each through its cheapest calls.

use std::time::{Duration, Instant};

use nexus_timer::{TimerHandle, WheelBuilder};
use slab_wheel::{CoarseQuery, Millis, Policy, TimingWheel};
use timer_queue::{Timer, TimerQueue};

use super::timers::{Polled, Timers};

impl Timers for TimerQueue<u64> {
    type Key = Timer;
    type Time = u64;

    fn new(_: u64) -> Self {
        Self::new()
    }

    fn time(&self, tick: u64) -> u64 {
        tick
    }

    #[inline]
    fn insert(&mut self, deadline: u64, value: u64) -> Timer {
        self.insert(deadline, value)
    }

    #[inline]
    fn cancel(&mut self, key: Timer) -> u64 {
        self.remove(key)
    }
}

impl Polled for TimerQueue<u64> {
    #[inline]
    fn advance(&mut self, now: u64, mut emit: impl FnMut(u64)) {
        while let Some(value) = self.poll(now) {
            emit(value);
        }
    }
}

/// slab-wheel's stock layout, with a minimum per slot that spares `advance_to` some scans.
pub struct ExactMillis;

impl Policy for ExactMillis {
    const SLOTS: &'static [usize] = Millis::SLOTS;
    const RESOLUTION: &'static [u64] = Millis::RESOLUTION;
    const COARSE_QUERY: CoarseQuery = CoarseQuery::ExactMinimum;
}

pub struct SlabWheel<P: Policy> {
    wheel: TimingWheel<u64, P>,
    epoch: Instant,
    due: Vec<(slab_wheel::Key, u64)>,
}

impl<P: Policy> Timers for SlabWheel<P> {
    type Key = slab_wheel::Key;
    type Time = Instant;

    fn new(_: u64) -> Self {
        let epoch = Instant::now();
        Self {
            wheel: TimingWheel::starting_at(epoch),
            epoch,
            due: Vec::new(),
        }
    }

    fn time(&self, tick: u64) -> Instant {
        self.epoch + Duration::from_millis(tick)
    }

    #[inline]
    fn insert(&mut self, deadline: Instant, value: u64) -> Self::Key {
        self.wheel.insert(deadline, value)
    }

    #[inline]
    fn cancel(&mut self, key: Self::Key) -> u64 {
        self.wheel.remove(key).expect("the key is live")
    }
}

impl<P: Policy> Polled for SlabWheel<P> {
    #[inline]
    fn advance(&mut self, now: Instant, mut emit: impl FnMut(u64)) {
        self.wheel.advance_to(now);
        self.wheel.drain_expired_into(&mut self.due);
        self.due.drain(..).for_each(|(_, value)| emit(value));
    }
}

/// Each level is 2^`SHIFT` times coarser than the last: 3 is the default, 5 moves entries least.
pub struct Nexus<const SHIFT: u32> {
    wheel: nexus_timer::Wheel<u64>,
    epoch: Instant,
    due: Vec<u64>,
}

impl<const SHIFT: u32> Timers for Nexus<SHIFT> {
    type Key = TimerHandle<u64>;
    type Time = Instant;

    fn new(_: u64) -> Self {
        const ENTRIES_PER_CHUNK: usize = 4096;
        let epoch = Instant::now();
        let builder = WheelBuilder::new()
            .clk_shift(SHIFT)
            .unbounded(ENTRIES_PER_CHUNK);
        let wheel = builder.build(epoch).expect("the shift is valid");
        Self {
            wheel,
            epoch,
            due: Vec::new(),
        }
    }

    fn time(&self, tick: u64) -> Instant {
        self.epoch + Duration::from_millis(tick)
    }

    #[inline]
    fn insert(&mut self, deadline: Instant, value: u64) -> Self::Key {
        self.wheel.schedule(deadline, value)
    }

    #[inline]
    fn cancel(&mut self, key: Self::Key) -> u64 {
        self.wheel.cancel(key).expect("the key is live")
    }

    #[inline]
    fn insert_and_forget(&mut self, deadline: Instant, value: u64) {
        self.wheel.schedule_forget(deadline, value);
    }
}

impl<const SHIFT: u32> Polled for Nexus<SHIFT> {
    #[inline]
    fn advance(&mut self, now: Instant, emit: impl FnMut(u64)) {
        self.wheel.poll_and_rebalance(now, &mut self.due);
        self.due.drain(..).for_each(emit);
    }
}
