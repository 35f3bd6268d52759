//! What the workloads need of a timer structure, and `Wheel`'s side of it. A tick is 1 ms.

use duewheel::wheel::{Key, Wheel};

pub trait Timers {
    type Key;
    /// The structure's own form of a tick, so that converting to it need not be timed.
    type Time: Copy;

    /// No deadline will be more than `span` ticks ahead.
    fn new(span: u64) -> Self;
    fn time(&self, tick: u64) -> Self::Time;
    fn insert(&mut self, deadline: Self::Time, value: u64) -> Self::Key;
    fn cancel(&mut self, key: Self::Key) -> u64;

    /// Inserts an entry that will not be cancelled.
    #[inline]
    fn insert_and_forget(&mut self, deadline: Self::Time, value: u64) {
        self.insert(deadline, value);
    }
}

/// The caller chooses when to look.
pub trait Polled: Timers {
    fn advance(&mut self, now: Self::Time, emit: impl FnMut(u64));
}

/// The structure chooses when to look, as it would for a thread that sleeps.
pub trait Sleeping: Timers<Time = u64> {
    /// Skips to the next tick that has work, emits what is due and returns that tick. There must
    /// be an entry, and later deadlines must be after that tick.
    fn wake(&mut self, emit: impl FnMut(u64)) -> u64;
}

impl Timers for Wheel<u64> {
    type Key = Key;
    type Time = u64;

    fn new(_: u64) -> Self {
        Self::new()
    }

    fn time(&self, tick: u64) -> u64 {
        tick
    }

    #[inline]
    fn insert(&mut self, deadline: u64, value: u64) -> Key {
        self.insert(deadline, value)
    }

    #[inline]
    fn cancel(&mut self, key: Key) -> u64 {
        self.remove(&key).expect("the key is live")
    }
}

impl Polled for Wheel<u64> {
    #[inline]
    fn advance(&mut self, now: u64, mut emit: impl FnMut(u64)) {
        while let Some(due) = self.pop_due(now) {
            emit(due.value);
        }
    }
}

impl Sleeping for Wheel<u64> {
    #[inline]
    fn wake(&mut self, emit: impl FnMut(u64)) -> u64 {
        let now = self.next_deadline().expect("there is an entry");
        self.advance(now, emit);
        now
    }
}
