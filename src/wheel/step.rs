//! The sorting and cascading that bring the next entry to the front, within a work budget.

use super::blocks::BLOCK;
use super::levels::{Front, Levels};
use super::slab::Slab;
use super::slot_id::SlotId;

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

    fn spend(&mut self, moves: usize) {
        self.max_moves = self.max_moves.saturating_sub(moves);
    }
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

impl Levels {
    /// Sorts and cascades until `front` finds a due entry.
    pub fn prepare_front<T>(
        &mut self,
        slab: &Slab<T>,
        now: u64,
        budget: &mut WorkBudget,
        buffers: &mut Option<Box<SortBuffers>>,
    ) -> Result<Front, NotYet> {
        loop {
            if self.cascade_level > 0 {
                budget.spend(self.cascade(slab, budget.max_moves));
                if self.cascade_level > 0 {
                    return Err(NotYet::Busy);
                }
            }
            if let Some(front) = self.front() {
                let deadline = slab.entry(front.index).deadline;
                if deadline <= now {
                    return Ok(front);
                }
                self.advance_cursor(now);
                return Err(NotYet::Until(deadline));
            }
            let Some(id) = self.nearest() else {
                return Err(NotYet::Empty);
            };
            let slot = *self.slot(id);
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
            if budget.max_moves == 0 {
                return Err(NotYet::Busy);
            }
            // A slot is sorted only once. Otherwise an insert between every two pops could make
            // each pop sort it again.
            let key_fits = id.span_bits() + ARRIVAL_BITS <= u64::BITS;
            if slot.chain.blocks <= SORT_BLOCKS && key_fits && !slot.was_sorted {
                budget.spend(self.sort(slab, id, buffers.get_or_insert_default()));
            } else {
                // Start a cascade. Moving the cursor to the earliest deadline, not to the start of
                // the slot, skips the levels at which all the entries would share one slot again.
                self.cursor = slot.earliest;
                self.cascade_level = id.level();
            }
        }
    }

    /// Moves the cursor up to `now`, unless `now` has reached the nearest occupied slot. A recent
    /// cursor puts new entries at low levels, where they need fewer cascades.
    fn advance_cursor(&mut self, now: u64) {
        let before_nearest = self
            .nearest()
            .is_none_or(|id| now >> id.span_bits() < self.slot(id).earliest >> id.span_bits());
        if before_nearest {
            self.cursor = now.max(self.cursor);
        }
    }

    /// Moves a block or two of an unfinished cascade. Every insert or reset into a slot does this,
    /// since each may add an entry to the slot being cascaded, and enough of them between polls
    /// would otherwise keep the cascade from ending.
    #[cold]
    #[inline(never)]
    pub fn help_cascade<T>(&mut self, slab: &Slab<T>) {
        self.cascade(slab, 2);
    }

    /// Moves entries from the slot being cascaded to lower levels, a block at a time, until it is
    /// empty or `max_moves` is reached. Returns how many it moved.
    fn cascade<T>(&mut self, slab: &Slab<T>, max_moves: usize) -> usize {
        let mut moved = 0;
        let mut batch = [(0, 0); BLOCK as usize];
        while let Some(source) = self.cascade_source() {
            if moved >= max_moves {
                return moved;
            }
            // Reading a whole block's deadlines first lets their cache misses overlap.
            let block = self.slot(source).chain.head;
            let mut count = 0;
            for (index, held) in self.blocks.indices_in(block).zip(&mut batch) {
                *held = (index, slab.entry(index).deadline);
                count += 1;
            }
            self.release(block);
            for &(index, deadline) in &batch[..count] {
                let id = self.slot_for(deadline);
                slab.entry(index)
                    .set_position(self.append(id, index, deadline));
            }
            moved += count;
        }
        self.cascade_level = 0;
        moved
    }

    /// Rewrites a small slot in deadline order. Returns how many entries it moved.
    fn sort<T>(&mut self, slab: &Slab<T>, id: SlotId, buffers: &mut SortBuffers) -> usize {
        let SortBuffers { indices, keys } = buffers;
        let slot = *self.slot(id);
        indices.clear();
        let records = self.blocks.indices(&slot.chain);
        records.for_each(|index| indices.push(index));
        keys.clear();
        keys.extend(indices.iter().zip(0..).map(|(&index, arrival)| {
            (slab.entry(index).deadline - slot.earliest) << ARRIVAL_BITS | arrival
        }));
        keys.sort_unstable();

        let span = [0, keys.len() - 1].map(|at| slot.earliest + (keys[at] >> ARRIVAL_BITS));
        let in_order = keys
            .iter()
            .map(|key| indices[(key % (1 << ARRIVAL_BITS)) as usize]);
        self.put_in_order(slab, id, in_order, span);
        keys.len()
    }
}
