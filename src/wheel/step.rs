//! The sorting and cascading that bring the next entry to the front, within a work budget.

use super::blocks::BLOCK;
use super::levels::Levels;
use super::slab::Slab;
use super::slot_id::SlotId;

/// A slot of up to this many blocks is sorted into the run; a larger one is cascaded.
const SORT_BLOCKS: u32 = 32;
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

    fn moves_left(&self) -> Result<usize, NotYet> {
        match self.max_moves {
            0 => Err(NotYet::Busy),
            moves => Ok(moves),
        }
    }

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

impl Levels {
    /// The index of the entry that comes out next, due or not. It sorts only if it must.
    #[inline(always)]
    pub fn first<T>(&mut self, slab: &Slab<T>, budget: &mut WorkBudget) -> Result<u32, NotYet> {
        if let Some(record) = self.run.first_live(slab) {
            return Ok(record.index);
        }
        let id = self.nearest().ok_or(NotYet::Empty)?;
        if !self.is_cascading()
            && let (slot, blocks) = self.slot_and_blocks(id)
            && let Some(index) = slot.find_earliest(id, blocks, slab)
        {
            return Ok(index);
        }
        self.first_due(slab, u64::MAX, budget)
    }

    /// Sorts and cascades until a due entry is at the front of the run, and returns its index.
    #[inline(never)]
    pub fn first_due<T>(
        &mut self,
        slab: &Slab<T>,
        now: u64,
        budget: &mut WorkBudget,
    ) -> Result<u32, NotYet> {
        loop {
            match self.run.first_live(slab) {
                Some(record) if record.deadline <= now => return Ok(record.index),
                Some(record) => return Err(NotYet::Until(record.deadline)),
                None => {}
            }
            let moves = if self.is_cascading() {
                self.cascade(slab, budget.moves_left()?)
            } else {
                self.open_nearest(slab, now, budget)?
            };
            budget.spend(moves);
        }
    }

    /// Starts to empty the nearest slot, if its time has come. Returns how many entries it moved.
    #[inline]
    fn open_nearest<T>(
        &mut self,
        slab: &Slab<T>,
        now: u64,
        budget: &WorkBudget,
    ) -> Result<usize, NotYet> {
        let id = self.nearest().ok_or(NotYet::Empty)?;
        let (slot, blocks) = self.slot_and_blocks(id);
        slot.find_earliest(id, blocks, slab);
        let (is_in_order, blocks) = (slot.is_in_order(id), slot.chain.blocks);
        let lead_ticks = if is_in_order || blocks <= CROWDED_BLOCKS {
            0
        } else {
            budget.lead_ticks + budget.lead_ticks_per_entry * u64::from(blocks * BLOCK)
        };
        let start_at = slot.earliest.saturating_sub(lead_ticks);
        if start_at > now {
            self.advance_cursor(now, id);
            return Err(NotYet::Until(start_at));
        }
        let max_moves = budget.moves_left()?;
        self.open(id);
        Ok(match blocks {
            _ if is_in_order => self.fill_run(slab, id, 1),
            ..=SORT_BLOCKS => self.fill_run(slab, id, blocks),
            _ => self.cascade(slab, max_moves),
        })
    }

    /// Moves the cursor up to `now`, unless that has reached the nearest slot. A recent cursor puts
    /// new entries at low levels, where they need fewer cascades.
    fn advance_cursor(&mut self, now: u64, nearest: SlotId) {
        if self.open_slot().is_some() {
            return;
        }
        self.close();
        if now >> nearest.span_bits() < self.slot(nearest).earliest >> nearest.span_bits() {
            self.set_cursor(now.max(self.cursor()));
        }
    }

    /// Makes a run of the first `blocks` of the open slot. Returns how many entries it moved.
    fn fill_run<T>(&mut self, slab: &Slab<T>, id: SlotId, blocks: u32) -> usize {
        let is_in_order = self.slot(id).is_in_order(id);
        self.run.clear();
        for _ in 0..blocks {
            let chain = self.slot(id).chain;
            self.run.extend(self.blocks.indices_in(&chain, chain.head));
            self.release(id, chain.head);
        }
        self.run_end = self.run.finish(slab, self.cursor(), is_in_order);
        self.run.len()
    }

    /// Moves the run to lower levels, and then the open slot, a block at a time, until it is empty
    /// or has given `max_moves` entries. Returns how many it gave.
    #[inline(never)]
    pub fn cascade<T>(&mut self, slab: &Slab<T>, max_moves: usize) -> usize {
        self.erase_pending();
        while let Some(record) = self.run.first_live(slab) {
            self.run.pop();
            let position = self.append_lower(record.index, record.deadline);
            slab.entry(record.index).set_position(position);
        }
        self.run_end = self.cursor();

        let (mut moved, mut batch) = (0, [None; BLOCK as usize]);
        while let Some(id) = self.open_slot() {
            if moved >= max_moves {
                return moved;
            }
            // Reading a whole block's deadlines first lets their cache misses overlap.
            let chain = self.slot(id).chain;
            let indices = self.blocks.indices_in(&chain, chain.head);
            let batch = &mut batch[..indices.len()];
            for (held, index) in batch.iter_mut().zip(indices) {
                let entry = slab.entry(index);
                *held = Some((index, entry, entry.deadline));
            }
            self.release(id, chain.head);
            for &(index, entry, deadline) in batch.iter().flatten() {
                entry.set_position(self.append_lower(index, deadline));
            }
            moved += batch.len();
        }
        self.close();
        moved
    }
}
