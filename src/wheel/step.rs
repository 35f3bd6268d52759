//! Taking out the next due entry, and the sorting and cascading that this needs, within a work
//! budget.

use super::blocks::BLOCK;
use super::slot_id::SlotId;
use super::{Expired, Mode, Wheel};

/// A slot of up to this many blocks is sorted in place; a larger one is cascaded.
const SORT_BLOCKS: u32 = 16;
/// A sort key packs the deadline, relative to the slot's earliest, above the order of arrival,
/// which takes this many bits.
const ARRIVAL_BITS: u32 = (SORT_BLOCKS * BLOCK).ilog2();
/// A slot of more blocks than this is *crowded*: its cascade takes so long that it starts before
/// the first deadline, or that entry would be late.
const CROWDED_BLOCKS: u32 = 64;

/// How much work one call of `Wheel::step` may do, and how early it may start a cascade.
#[derive(Clone, Copy)]
pub(crate) struct WorkBudget {
    /// Once a step has moved this many entries, it finishes the current block or sort and stops.
    pub max_moves: usize,
    /// How many ticks early a crowded slot's cascade starts, for each entry in the slot.
    pub lead_ticks_per_entry: u64,
    /// How many ticks earlier still that cascade starts, since the caller's timer may fire late.
    pub lead_ticks: u64,
}

impl WorkBudget {
    pub const UNLIMITED: Self = Self {
        max_moves: usize::MAX,
        lead_ticks_per_entry: 0,
        lead_ticks: 0,
    };
}

/// Why a step gave no entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NotYet {
    /// The budget ran out: step again.
    Busy,
    /// There is nothing to do before this tick, which is after `now`.
    Until(u64),
    /// The wheel has no entries.
    Empty,
}

/// Buffers for sorting, kept so that steady state allocates nothing.
#[derive(Default)]
pub(super) struct SortBuffers {
    indices: Vec<u32>,
    keys: Vec<u64>,
}

impl<T> Wheel<T> {
    /// Takes the next entry if it is due, after a bounded amount of work.
    #[inline(always)]
    pub(crate) fn step(&mut self, now: u64, budget: WorkBudget) -> Result<Expired<T>, NotYet> {
        if let Some(expired) = self.pop_ready(now) {
            return Ok(expired);
        }
        let (index, position) = self.prepare_front(now, budget)?;
        Ok(self.take(index, position))
    }

    /// As `step`, but returns `None` if finding the next entry would need a sort or a cascade.
    #[inline(always)]
    pub(crate) fn pop_ready(&mut self, now: u64) -> Option<Expired<T>> {
        let (index, position) = self.front()?;
        if self.slab.entry(index).deadline > now {
            return None;
        }
        Some(self.take(index, position))
    }

    /// Removes an entry. The caller passes `position`, though the entry holds it too, so that the
    /// CPU can start the next pop without waiting for this entry to load from memory.
    #[inline(always)]
    fn take(&mut self, index: u32, position: u32) -> Expired<T> {
        let (key, entry) = self.slab.remove(index);
        self.unschedule(position, entry.deadline);
        Expired::new(key, entry)
    }

    /// The index and position of the entry that comes out next, if no sorting is needed first.
    #[inline(always)]
    fn front(&self) -> Option<(u32, u32)> {
        if let Some(index) = self.heap.first() {
            return Some((index, 0));
        }
        let levels = &self.levels;
        let slot = levels.slot(levels.nearest()?);
        if !slot.in_order || levels.cascade_level > 0 {
            return None;
        }
        let position = levels.blocks.front(&slot.chain);
        Some((levels.blocks.record(position), position))
    }

    /// Sorts and cascades until `front` finds a due entry, and returns its index and position.
    #[inline(never)]
    fn prepare_front(&mut self, now: u64, budget: WorkBudget) -> Result<(u32, u32), NotYet> {
        let mut moved = 0;
        loop {
            if self.levels.cascade_level > 0 {
                moved += self.cascade(budget.max_moves.saturating_sub(moved));
                if self.levels.cascade_level > 0 {
                    return Err(NotYet::Busy);
                }
            }
            if let Some((index, position)) = self.front() {
                let deadline = self.slab.entry(index).deadline;
                if deadline <= now {
                    return Ok((index, position));
                }
                self.advance_cursor(now);
                return Err(NotYet::Until(deadline));
            }
            let Some(id) = self.levels.nearest() else {
                // With no entries left, the wheel's time may move either way.
                match &mut self.mode {
                    Mode::HeapOnly { now: last_seen } => *last_seen = now,
                    Mode::Levels => self.levels.cursor = now,
                }
                return Err(NotYet::Empty);
            };
            let slot = *self.levels.slot(id);
            let lead_ticks = if slot.chain.blocks > CROWDED_BLOCKS {
                budget.lead_ticks
                    + budget.lead_ticks_per_entry * u64::from(slot.chain.blocks * BLOCK)
            } else {
                0
            };
            let start_at = slot.earliest.saturating_sub(lead_ticks);
            if start_at > now {
                self.advance_cursor(now);
                return Err(NotYet::Until(start_at));
            }
            if moved >= budget.max_moves {
                return Err(NotYet::Busy);
            }
            // A slot is sorted only once. Otherwise an insert between every two pops could make
            // each pop sort it again.
            let key_fits = id.span_bits() + ARRIVAL_BITS <= u64::BITS;
            if slot.chain.blocks <= SORT_BLOCKS && key_fits && !slot.was_sorted {
                moved += self.sort(id);
            } else {
                // Start a cascade. Moving the cursor to the earliest deadline, not to the start of
                // the slot, skips the levels at which all the entries would share one slot again.
                self.levels.cursor = slot.earliest;
                self.levels.cascade_level = id.level();
            }
        }
    }

    /// Moves the cursor up to `now`, unless `now` has reached the nearest occupied slot. A recent
    /// cursor puts new entries at low levels, where they need fewer cascades.
    fn advance_cursor(&mut self, now: u64) {
        let before_nearest = self.levels.nearest().is_none_or(|id| {
            now >> id.span_bits() < self.levels.slot(id).earliest >> id.span_bits()
        });
        if before_nearest {
            match &mut self.mode {
                Mode::HeapOnly { now: last_seen } => *last_seen = now.max(*last_seen),
                Mode::Levels => self.levels.cursor = now.max(self.levels.cursor),
            }
        }
    }

    /// Moves a block or two of an unfinished cascade. Every insert or reset into a slot does this,
    /// since each may add an entry to the slot being cascaded, and enough of them between polls
    /// would otherwise keep the cascade from ending.
    #[cold]
    #[inline(never)]
    pub(super) fn help_cascade(&mut self) {
        self.cascade(2);
    }

    /// Moves entries from the slot being cascaded to lower levels, a block at a time, until it is
    /// empty or `max_moves` is reached. Returns how many it moved.
    fn cascade(&mut self, max_moves: usize) -> usize {
        let mut moved = 0;
        let mut batch = [(0, 0); BLOCK as usize];
        while let Some(source) = self.levels.cascade_source() {
            if moved >= max_moves {
                return moved;
            }
            // Reading a whole block's deadlines first lets their cache misses overlap.
            let block = self.levels.slot(source).chain.head;
            let mut count = 0;
            for (position, held) in self.levels.blocks.positions(block).zip(&mut batch) {
                let index = self.levels.blocks.record(position);
                *held = (index, self.slab.entry(index).deadline);
                count += 1;
            }
            self.levels.release(block);
            for &(index, deadline) in &batch[..count] {
                let id = self.levels.slot_for(deadline);
                self.slab.entry_mut(index).position = self.levels.append(id, index, deadline);
            }
            moved += count;
        }
        self.levels.cascade_level = 0;
        moved
    }

    /// Rewrites a small slot in deadline order. Returns how many entries it moved.
    fn sort(&mut self, id: SlotId) -> usize {
        let SortBuffers { indices, keys } = &mut self.sort_buffers;
        let slot = *self.levels.slot(id);
        indices.clear();
        let records = self.levels.blocks.indices(&slot.chain);
        records.for_each(|index| indices.push(index));
        keys.clear();
        keys.extend(indices.iter().zip(0..).map(|(&index, arrival)| {
            (self.slab.entry(index).deadline - slot.earliest) << ARRIVAL_BITS | arrival
        }));
        keys.sort_unstable();

        for _ in 0..slot.chain.blocks {
            self.levels.release(self.levels.slot(id).chain.head);
        }
        for key in keys.iter() {
            let index = indices[(key % (1 << ARRIVAL_BITS)) as usize];
            let deadline = slot.earliest + (key >> ARRIVAL_BITS);
            self.slab.entry_mut(index).position = self.levels.append(id, index, deadline);
        }
        self.levels.slot_mut(id).was_sorted = true;
        keys.len()
    }
}
