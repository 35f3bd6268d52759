//! A ring of fixed size, where each entry counts down the turns that it has left to wait.

use super::pool::Pool;
use crate::cores::timers::{Sleeping, Timers};

const SLOTS: u64 = 1 << 14;

pub struct RoundsWheel {
    /// Vectors, since counting down along a linked list would miss the cache at every entry.
    slots: Vec<Vec<Record>>,
    /// Each entry's slot, and its position there.
    pool: Pool<(u32, u32)>,
    now: u64,
}

struct Record {
    rounds: u32,
    key: u32,
}

impl RoundsWheel {
    /// About how many slots and counters it takes to expire entries spread evenly over `span`.
    pub fn visits(entries: usize, span: u64) -> u64 {
        span + entries as u64 * (span / SLOTS) / 2
    }
}

impl Timers for RoundsWheel {
    type Key = u32;
    type Time = u64;

    fn new(_: u64) -> Self {
        Self {
            slots: (0..SLOTS).map(|_| Vec::new()).collect(),
            pool: Pool::new(),
            now: 0,
        }
    }

    fn time(&self, tick: u64) -> u64 {
        tick
    }

    #[inline]
    fn insert(&mut self, deadline: u64, value: u64) -> u32 {
        let slot = (deadline % SLOTS) as u32;
        let records = &mut self.slots[slot as usize];
        let key = self.pool.insert(value, (slot, records.len() as u32));
        let rounds = ((deadline - self.now - 1) / SLOTS) as u32;
        records.push(Record { rounds, key });
        key
    }

    #[inline]
    fn cancel(&mut self, key: u32) -> u64 {
        let (value, (slot, position)) = self.pool.remove(key);
        let records = &mut self.slots[slot as usize];
        records.swap_remove(position as usize);
        if let Some(moved) = records.get(position as usize) {
            self.pool.place(moved.key).1 = position;
        }
        value
    }
}

impl Sleeping for RoundsWheel {
    #[inline]
    fn wake(&mut self, mut emit: impl FnMut(u64)) -> u64 {
        let slot_of = |tick| (tick % SLOTS) as usize;
        let mut turn = self.now + 1..=self.now + SLOTS;
        let next = turn.find(|&tick| !self.slots[slot_of(tick)].is_empty());
        self.now = next.expect("there is an entry");
        let slot = slot_of(self.now);
        // Backwards, so that a removal moves only a record that has been counted down.
        for position in (0..self.slots[slot].len()).rev() {
            let record = &mut self.slots[slot][position];
            match (record.rounds, record.key) {
                (0, key) => emit(self.cancel(key)),
                _ => record.rounds -= 1,
            }
        }
        self.now
    }
}
