//! Bringing the next entry to the front: sorting and cascading, within a budget.

use super::blocks::BLOCK;
use super::levels::SlotId;
use super::{Expired, Wheel};

/// A slot of up to this many blocks is sorted where it stands; a larger one is cascaded.
const SORT_BLOCKS: u32 = 16;
/// A sort key is the deadline within the slot, then the order of arrival in this many bits.
const ARRIVAL_BITS: u32 = (SORT_BLOCKS * BLOCK).ilog2();
/// A slot of more blocks than this takes long enough to cascade that it is started early.
const CROWDED_BLOCKS: u32 = 64;

/// How much work one step may do, and how soon.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// A step that has moved this many entries starts on no further block or sort.
    pub moves: usize,
    /// Ticks ahead of its first deadline at which a crowded slot is cascaded, for each entry.
    pub lead_per_entry: u64,
    /// Added to that lead, for the coarseness of the caller's timer.
    pub lead: u64,
}

impl Pace {
    pub const UNLIMITED: Self = Self {
        moves: usize::MAX,
        lead_per_entry: 0,
        lead: 0,
    };
}

/// Why a step gave no entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NotYet {
    /// The budget ran out: step again.
    Busy,
    /// There is nothing to do before this tick, which is after `now`.
    Until(u64),
    Empty,
}

/// Buffers for sorting, kept so that steady state allocates nothing.
#[derive(Default)]
pub(super) struct Scratch {
    indices: Vec<u32>,
    keys: Vec<u64>,
}

impl<T> Wheel<T> {
    /// Takes the next entry if it is due, after a bounded amount of work.
    #[inline(always)]
    pub(crate) fn step(&mut self, now: u64, pace: Pace) -> Result<Expired<T>, NotYet> {
        if let Some(expired) = self.pop_ready(now) {
            return Ok(expired);
        }
        let (index, position) = self.bring_forward(now, pace)?;
        Ok(self.take(index, position))
    }

    /// As `step`, but gives up unless the entry is already at the front.
    #[inline(always)]
    pub(crate) fn pop_ready(&mut self, now: u64) -> Option<Expired<T>> {
        let (index, position) = self.front()?;
        if self.slab.entry(index).deadline > now {
            return None;
        }
        Some(self.take(index, position))
    }

    /// Using the known position, not the entry's, lets the next pop start before this one ends.
    #[inline(always)]
    fn take(&mut self, index: u32, position: u32) -> Expired<T> {
        let (key, entry) = self.slab.remove(index);
        self.unfile(position, entry.deadline);
        entry.expired(key)
    }

    /// The index and position of the entry that comes out next, if no sorting is needed first.
    #[inline(always)]
    fn front(&self) -> Option<(u32, u32)> {
        if let Some(index) = self.overdue.first() {
            return Some((index, 0));
        }
        let levels = &self.levels;
        let slot = levels.slot(levels.nearest()?);
        if !slot.in_order || levels.cascading > 0 {
            return None;
        }
        let position = levels.blocks.front(&slot.chain);
        Some((levels.blocks.record(position), position))
    }

    #[inline(never)]
    fn bring_forward(&mut self, now: u64, pace: Pace) -> Result<(u32, u32), NotYet> {
        let mut moved = 0;
        loop {
            if self.levels.cascading > 0 {
                moved += self.cascade(pace.moves.saturating_sub(moved));
                if self.levels.cascading > 0 {
                    return Err(NotYet::Busy);
                }
            }
            if let Some((index, position)) = self.front() {
                let deadline = self.slab.entry(index).deadline;
                if deadline <= now {
                    return Ok((index, position));
                }
                return Err(self.wait(now, deadline));
            }
            let Some(id) = self.levels.nearest() else {
                *self.small_at.as_mut().unwrap_or(&mut self.levels.cursor) = now;
                return Err(NotYet::Empty);
            };
            let slot = *self.levels.slot(id);
            let lead = if slot.chain.blocks > CROWDED_BLOCKS {
                pace.lead + pace.lead_per_entry * u64::from(slot.chain.blocks * BLOCK)
            } else {
                0
            };
            let start_at = slot.earliest.saturating_sub(lead);
            if start_at > now {
                return Err(self.wait(now, start_at));
            }
            if moved >= pace.moves {
                return Err(NotYet::Busy);
            }
            // A slot is sorted only once, or inserts between pops could force a sort for each.
            let key_fits = id.span_bits() + ARRIVAL_BITS <= u64::BITS;
            if slot.chain.blocks <= SORT_BLOCKS && key_fits && !slot.was_sorted {
                moved += self.sort(id);
            } else {
                // Going straight to the first deadline skips the levels that would not split it.
                self.levels.cursor = slot.earliest;
                self.levels.cascading = id.level();
            }
        }
    }

    /// Lets the cursor follow `now` up to the nearest slot, so that new entries get fine slots.
    fn wait(&mut self, now: u64, until: u64) -> NotYet {
        let before_nearest = self.levels.nearest().is_none_or(|id| {
            now >> id.span_bits() < self.levels.slot(id).earliest >> id.span_bits()
        });
        if before_nearest {
            let cursor = self.small_at.as_mut().unwrap_or(&mut self.levels.cursor);
            *cursor = now.max(*cursor);
        }
        NotYet::Until(until)
    }

    /// New entries can join a half-cascaded slot, so each moves more than its share out of it.
    /// Otherwise enough of them between polls would keep the cascade from ever ending.
    #[cold]
    #[inline(never)]
    pub(super) fn help_cascade(&mut self) {
        self.cascade(2);
    }

    /// Spreads the slot around the cursor over lower levels. Returns how many entries it moved.
    fn cascade(&mut self, budget: usize) -> usize {
        let mut moved = 0;
        let mut batch = [(0, 0); BLOCK as usize];
        while let Some(source) = self.levels.cascade_source() {
            if moved >= budget {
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
        self.levels.cascading = 0;
        moved
    }

    /// Rewrites a small slot in deadline order. Returns how many entries it moved.
    fn sort(&mut self, id: SlotId) -> usize {
        let Scratch { indices, keys } = &mut self.scratch;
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
