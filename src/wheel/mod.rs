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
//! has come, that slot is sorted. Had it been crowded it would have been *cascaded* instead: the
//! cursor moves to 65 and its entries are placed again, which puts them at lower levels.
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
mod slab;
mod slot_id;
mod step;

use std::fmt;

use heap::Heap;
use levels::Levels;
pub use slab::Key;
pub(crate) use slab::MAX_ENTRIES;
use slab::{Entry, Slab};
use step::SortBuffers;
pub(crate) use step::{NotYet, WorkBudget};

/// Values ordered by deadline, in `u64` ticks of the caller's choosing.
///
/// Entries come out by deadline, and ties in the order of insert; a reset counts as an insert.
/// Insert, reset and remove take amortised constant time, or O(log n) for a deadline that the
/// wheel has already passed. A jump in time costs by entries, never by ticks.
///
/// See the [module's page](self) for an example.
pub struct Wheel<T> {
    slab: Slab<T>,
    levels: Levels,
    heap: Heap,
    sort_buffers: SortBuffers,
    mode: Mode,
}

/// Whether a wheel uses its levels yet. It changes once, from `HeapOnly` to `Levels`.
enum Mode {
    /// Every entry is in the heap, and no level is allocated. The cursor is held at `u64::MAX`,
    /// so the usual comparison with it picks the heap and the hot paths never read the mode.
    HeapOnly {
        /// The time that the wheel last saw, where the cursor starts once the levels are in use.
        now: u64,
    },
    /// Entries are in the slots, except that those due before the cursor are in the heap.
    Levels,
}

/// Up to this many entries, the heap alone is used: a level would cost 2.5 KB.
const HEAP_ONLY_MAX_ENTRIES: usize = 8;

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
            levels: Levels::new(u64::MAX),
            heap: Heap::default(),
            sort_buffers: SortBuffers::default(),
            mode: Mode::HeapOnly { now },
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
        let (key, index) = self.slab.insert(deadline, value);
        self.schedule(index, deadline);
        key
    }

    /// Takes a value out, due or not. Returns `None` if `key` finds nothing.
    #[inline]
    pub fn remove(&mut self, key: &Key) -> Option<T> {
        self.remove_entry(key).map(|entry| entry.value)
    }

    #[inline(always)]
    pub(crate) fn remove_entry(&mut self, key: &Key) -> Option<Expired<T>> {
        let (key, entry) = self.slab.remove(self.slab.find(key)?);
        self.unschedule(entry.position, entry.deadline);
        Some(Expired::new(key, entry))
    }

    /// Gives an entry a new deadline, and keeps its key. Returns `false` if `key` finds nothing.
    #[inline(always)]
    pub fn reset(&mut self, key: &Key, deadline: u64) -> bool {
        let Some(index) = self.slab.find(key) else {
            return false;
        };
        let entry = self.slab.entry_mut(index);
        let old_deadline = std::mem::replace(&mut entry.deadline, deadline);
        let position = entry.position;
        self.unschedule(position, old_deadline);
        self.schedule(index, deadline);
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
    /// This scans the nearest slot if its entries arrived out of order and its earliest one has
    /// since been removed or reset. Otherwise it takes constant time.
    pub fn peek(&self) -> Option<Key> {
        self.first().map(|index| self.slab.key(index))
    }

    /// The earliest deadline, at the same cost as [`peek`](Self::peek).
    pub fn next_deadline(&self) -> Option<u64> {
        self.first().map(|index| self.slab.entry(index).deadline)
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
        self.levels.clear();
        self.heap.clear();
        drop(self.slab.take_all());
    }

    /// Gives back the memory of entries that are gone. All keys stay valid.
    ///
    /// This takes time in proportion to the most entries held since the last call. An entry that
    /// is moved needs a forwarding address for its key, so a gap stays if closing it costs more.
    pub fn compact(&mut self) {
        self.slab.close_gaps(|index, entry| {
            if entry.deadline < self.levels.cursor {
                self.heap.set_record(entry.position, index);
            } else {
                self.levels.blocks.set_record(entry.position, index);
            }
        });
        self.shrink_records();
    }

    /// As `compact`, but moves no entry, so the slab is cut only after its last live entry.
    pub(crate) fn shrink_to_fit(&mut self) {
        self.slab.shrink_to_fit();
        self.shrink_records();
    }

    fn shrink_records(&mut self) {
        self.levels.repack(&mut self.slab);
        self.heap.shrink_to_fit();
        self.sort_buffers = SortBuffers::default();
    }

    pub(crate) fn capacity(&self) -> usize {
        self.slab.capacity()
    }

    #[track_caller]
    pub(crate) fn reserve(&mut self, additional: usize) {
        self.slab.reserve(additional);
        self.levels.blocks.reserve(additional);
    }

    fn first(&self) -> Option<u32> {
        self.heap.first().or_else(|| self.levels.first(&self.slab))
    }

    /// Adds a record for the slab entry at `index` to a slot or to the heap.
    #[inline(always)]
    fn schedule(&mut self, index: u32, deadline: u64) {
        if deadline <= self.levels.cursor {
            return self.schedule_not_after_cursor(index, deadline);
        }
        self.schedule_in_slot(index, deadline);
    }

    #[inline(always)]
    fn schedule_in_slot(&mut self, index: u32, deadline: u64) {
        let position = self.levels.insert(&mut self.slab, index, deadline);
        self.slab.entry_mut(index).position = position;
        if self.levels.cascade_level > 0 {
            self.help_cascade();
        }
    }

    /// The slow path of `schedule`, which every entry takes in `Mode::HeapOnly`.
    #[cold]
    #[inline(never)]
    fn schedule_not_after_cursor(&mut self, index: u32, deadline: u64) {
        match self.mode {
            Mode::HeapOnly { now } => {
                // The heap holds only deadlines before the cursor, which `u64::MAX` never is.
                if self.len() > HEAP_ONLY_MAX_ENTRIES || deadline == u64::MAX {
                    self.start_levels(now);
                }
            }
            Mode::Levels => {
                // With no other entry, the cursor can safely go back. A backlog of past deadlines
                // that follows this one then goes to the slots, which are faster than the heap.
                if self.len() == 1 && deadline < self.levels.cursor {
                    self.levels.cursor = 0;
                    self.levels.cascade_level = 0;
                }
            }
        }
        if deadline < self.levels.cursor {
            self.heap.push(&mut self.slab, index, deadline);
        } else {
            self.schedule_in_slot(index, deadline);
        }
    }

    /// Switches to `Mode::Levels`, and moves every entry from the heap to the slots, in order.
    fn start_levels(&mut self, now: u64) {
        // The cursor must start at or before every deadline.
        let has_past_deadline = self.next_deadline().is_some_and(|first| first < now);
        self.mode = Mode::Levels;
        self.levels.cursor = if has_past_deadline { 0 } else { now };
        while let Some(index) = self.heap.first() {
            self.heap.remove(&mut self.slab, 0);
            self.schedule_in_slot(index, self.slab.entry(index).deadline);
        }
    }

    /// Removes the record that `schedule` added.
    #[inline(always)]
    fn unschedule(&mut self, position: u32, deadline: u64) {
        if deadline < self.levels.cursor {
            self.heap.remove(&mut self.slab, position);
        } else {
            self.levels.erase(position);
        }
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
