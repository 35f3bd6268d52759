//! A timing wheel for a clock of your own: no tokio, no I/O, and time is an argument.
//!
//! The wheel is built for timeouts: very many entries, most of them cancelled or put off long
//! before they are due. So it does almost nothing on insert, and orders entries only as their
//! time comes near. The price is that it cannot list entries in order without taking them out.
//!
//! A deadline is read as eleven digits in base 64. It is placed at the level of the highest digit
//! in which it differs from the wheel's *cursor*, in the slot that this digit names. The cursor is
//! a tick at or before every deadline in the slots.
//!
//! | Level | A slot spans | With nanosecond ticks |
//! | --- | --- | --- |
//! | 0 | 1 tick | 1 ns |
//! | 3 | 64³ ticks | 0.26 ms |
//! | 5 | 64⁵ ticks | 1.07 s |
//! | 6 | 64⁶ ticks | 69 s |
//! | 10 | 64¹⁰ ticks | 36.5 years |
//!
//! With the cursor at 0, the deadlines 70, 5 and 65 have the digits (1, 6), (0, 5) and (1, 1).
//! So 5 goes to level 0, and the other two share slot 1 of level 1. Once 5 is gone and tick 65
//! has come, the cursor moves there and that slot is sorted. Had it been crowded it would have been
//! *cascaded* instead: its entries are placed again, which puts them at lower levels.
//!
//! ```
//! use duewheel::wheel::Wheel;
//!
//! let mut wheel = Wheel::new();
//! for deadline in [70, 5, 65] {
//!     wheel.insert(deadline, ());
//! }
//! assert_eq!(wheel.pop_due(66).map(|due| due.deadline), Some(5));
//! assert_eq!(wheel.pop_due(66).map(|due| due.deadline), Some(65));
//! assert!(wheel.pop_due(66).is_none());
//! assert_eq!(wheel.next_deadline(), Some(70));
//! ```

mod blocks;
mod heap;
mod levels;
#[cfg(test)]
mod model_test;
mod order;
mod run;
mod slab;
mod slot;
mod slot_id;
mod step;
mod vacancies;

use std::fmt;
use std::sync::{Mutex, PoisonError};

use blocks::NONE;
use order::Order;
pub use slab::Key;
pub(crate) use slab::MAX_ENTRIES;
use slab::{Entry, Slab};
pub(crate) use step::{NotYet, WorkBudget};

/// Values ordered by deadline, in `u64` ticks of the caller's choosing.
///
/// Entries come out by deadline, and ties in the order of insert; a reset counts as an insert.
/// Insert, reset and remove take constant time, growth included. In rare cases a deadline before
/// those that have been popped or peeked at takes O(log n). A jump in time costs by entries, never by ticks.
///
/// See the [module's page](self) for an example.
pub struct Wheel<T> {
    slab: Slab<T>,
    /// Only `peek` and `next_deadline` take this lock, so that they can sort through a shared
    /// reference. Every other call has `&mut self`, and needs no lock.
    order: Mutex<Order>,
}

/// An entry that [`Wheel::pop_due`] took out.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expired<T> {
    /// The key that it had, which now finds nothing.
    pub key: Key,
    /// The tick that it was due at.
    pub deadline: u64,
    /// The value that was inserted.
    pub value: T,
}

impl<T> Expired<T> {
    #[inline]
    fn new(key: Key, entry: Entry<T>) -> Self {
        Self {
            key,
            deadline: entry.deadline,
            value: entry.value,
        }
    }
}

impl<T> Wheel<T> {
    /// Creates an empty wheel, without allocating.
    #[must_use]
    pub fn new() -> Self {
        Self::starting_at(0)
    }

    pub(crate) fn starting_at(now: u64) -> Self {
        Self {
            slab: Slab::new(),
            order: Mutex::new(Order::starting_at(now)),
        }
    }

    /// Adds a value that is due at `deadline`, which may be any tick, past ones included.
    ///
    /// # Panics
    ///
    /// If the wheel already holds 2³⁰ − 1 entries.
    #[inline(always)]
    #[track_caller]
    pub fn insert(&mut self, deadline: u64, value: T) -> Key {
        let (slab, order) = self.parts();
        let mut position = NONE;
        let (key, index) = slab.insert(
            deadline,
            value,
            #[inline(always)]
            |index| {
                position = order.try_schedule(index, deadline);
                position
            },
        );
        if position == NONE {
            order.schedule(slab, index, deadline);
        }
        key
    }

    /// Takes a value out, due or not. Returns `None` if `key` finds nothing.
    #[inline]
    pub fn remove(&mut self, key: &Key) -> Option<T> {
        self.remove_entry(key).map(|entry| entry.value)
    }

    #[inline(always)]
    pub(crate) fn remove_entry(&mut self, key: &Key) -> Option<Expired<T>> {
        let (slab, order) = self.parts();
        let entry = slab.remove_by_key(key)?;
        order.unschedule(slab, entry.position(), entry.deadline);
        Some(Expired::new(*key, entry))
    }

    /// Gives an entry a new deadline, and keeps its key. Returns `false` if `key` finds nothing.
    #[inline(always)]
    pub fn reset(&mut self, key: &Key, deadline: u64) -> bool {
        let (slab, order) = self.parts();
        let changed = slab.update(
            key,
            #[inline(always)]
            |index, entry| {
                let old = (entry.position(), entry.deadline);
                let position = order.try_schedule(index, deadline);
                entry.set_position(position);
                entry.deadline = deadline;
                (index, old, position)
            },
        );
        let Some((index, (old_position, old_deadline), position)) = changed else {
            return false;
        };
        order.unschedule(slab, old_position, old_deadline);
        if position == NONE {
            order.schedule(slab, index, deadline);
        }
        true
    }

    /// Takes out the first entry, if its deadline is at or before `now`.
    ///
    /// `now` may jump by any amount, backwards too. One call may have to spread a whole crowded
    /// slot over lower levels, which happens to an entry at most once for each level.
    #[inline]
    pub fn pop_due(&mut self, now: u64) -> Option<Expired<T>> {
        self.step(now, WorkBudget::UNLIMITED).ok()
    }

    /// The key of the entry that comes out next, due or not.
    ///
    /// This takes amortised constant time. Like [`pop_due`](Self::pop_due), one call may have to
    /// spread a crowded slot over lower levels, and no later call repeats that work.
    pub fn peek(&self) -> Option<Key> {
        self.first(WorkBudget::UNLIMITED).ok()
    }

    /// The earliest deadline, at the same cost as [`peek`](Self::peek).
    pub fn next_deadline(&self) -> Option<u64> {
        self.deadline(&self.peek()?)
    }

    /// The value that `key` names.
    #[inline]
    pub fn get(&self, key: &Key) -> Option<&T> {
        Some(&self.slab.entry(self.slab.find(key)?).value)
    }

    /// The value that `key` names, to change in place.
    #[inline]
    pub fn get_mut(&mut self, key: &Key) -> Option<&mut T> {
        Some(&mut self.slab.entry_mut(self.slab.find(key)?).value)
    }

    /// The deadline of the entry that `key` names.
    #[inline]
    pub fn deadline(&self, key: &Key) -> Option<u64> {
        Some(self.slab.entry(self.slab.find(key)?).deadline)
    }

    /// Every entry's key, deadline and value, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Key, u64, &T)> {
        let entries = self.slab.iter();
        entries.map(|(key, entry)| (key, entry.deadline, &entry.value))
    }

    /// The number of entries, due or not.
    #[inline]
    pub fn len(&self) -> usize {
        self.slab.len()
    }

    /// Whether there are no entries.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Drops every entry, and keeps the capacity. Keys from before find nothing.
    pub fn clear(&mut self) {
        let (slab, order) = self.parts();
        order.clear();
        slab.clear();
    }

    /// Gives back the memory of entries that are gone. All keys stay valid.
    ///
    /// This takes time in proportion to the most entries held since the last call. An entry that
    /// is moved needs a forwarding address for its key, so a gap stays if closing it costs more.
    pub fn compact(&mut self) {
        let (slab, order) = self.parts();
        order.rebuild(slab, Slab::close_gaps);
    }

    /// As `compact`, but moves no entry, so the slab is cut only after its last live entry.
    pub(crate) fn shrink_to_fit(&mut self) {
        let (slab, order) = self.parts();
        order.rebuild(slab, Slab::shrink_to_fit);
    }

    pub(crate) fn capacity(&self) -> usize {
        self.slab.capacity()
    }

    #[track_caller]
    pub(crate) fn reserve(&mut self, additional: usize) {
        let (slab, order) = self.parts();
        slab.reserve(additional);
        order.reserve(additional);
    }

    /// As `peek`, after a bounded amount of work.
    #[inline]
    pub(crate) fn first(&self, budget: WorkBudget) -> Result<Key, NotYet> {
        let mut order = self.order.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(self.slab.key(order.first(&self.slab, budget)?))
    }

    /// Takes the next entry, due or not, after a bounded amount of work.
    #[inline]
    pub(crate) fn pop_first(&mut self, budget: WorkBudget) -> Result<Expired<T>, NotYet> {
        let (slab, order) = self.parts();
        let (key, entry) = slab.remove(order.first(slab, budget)?);
        order.unschedule(slab, entry.position(), entry.deadline);
        Ok(Expired::new(key, entry))
    }

    /// Takes the next entry if it is due, after a bounded amount of work.
    #[inline(always)]
    pub(crate) fn step(&mut self, now: u64, mut budget: WorkBudget) -> Result<Expired<T>, NotYet> {
        self.step_by_clock(now, || now, &mut budget)
    }

    /// As `step`. The moves that it makes come out of `budget`.
    ///
    /// Reading a clock costs more than a pop, so `read_clock` is called only if no entry is at hand
    /// that was due at `last_reading`.
    #[inline(always)]
    pub(crate) fn step_by_clock(
        &mut self,
        last_reading: u64,
        read_clock: impl FnOnce() -> u64,
        budget: &mut WorkBudget,
    ) -> Result<Expired<T>, NotYet> {
        let (slab, order) = self.parts();
        let (key, entry) = match order.try_pop(slab, last_reading) {
            Some(taken) => taken,
            None => slab.remove(order.pop_due(slab, read_clock(), budget)?),
        };
        Ok(Expired::new(key, entry))
    }

    /// No user's code runs under the lock, so poisoning means nothing.
    #[inline(always)]
    fn parts(&mut self) -> (&mut Slab<T>, &mut Order) {
        let order = self.order.get_mut().unwrap_or_else(PoisonError::into_inner);
        (&mut self.slab, order)
    }
}

impl<T> Default for Wheel<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Wheel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut wheel = f.debug_struct("Wheel");
        wheel.field("len", &self.len()).finish_non_exhaustive()
    }
}
