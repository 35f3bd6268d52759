//! A set of levels: which slot a deadline belongs in, and which occupied slot is nearest.
//!
//! To take entries from a slot, the wheel *opens* it: the cursor moves to the slot's earliest
//! deadline. Its entries then go to the run, or cascade to lower levels. Until it is closed, a new
//! deadline in its span joins the open slot, since lower down it could overtake an equal one. So
//! equal deadlines are always found oldest first: in the run, then lower down, then in the open slot.

use std::num::NonZeroU64;

use super::blocks::{BLOCK, Blocks};
use super::run::Run;
use super::slab::Slab;
use super::slot::Slot;
use super::slot_id::{DIGIT_BITS, LEVELS, SLOTS, SlotId};

/// Sparse blocks are merged once the pool holds this many positions for each live entry.
const POSITIONS_PER_ENTRY: usize = 3;
/// A pool of this many blocks (17 KB) is not worth merging, and its entries are in the cache.
const SMALL_POOL_BLOCKS: u32 = 64;
/// Two neighbouring blocks merge if they hold at most this many live records together. Merging
/// starts when the average pair holds 43 (`2 * BLOCK / POSITIONS_PER_ENTRY`), so some pair is then
/// under the limit.
const MERGE_LIMIT: u32 = 48;
/// How many blocks an insert examines for a pair to merge before it gives up and grows the pool.
const MERGE_SCAN_BLOCKS: u32 = 8;

/// How many records are erased together.
const ERASE_BATCH: usize = 64;

/// The value of `Levels::open_span` while no slot is open. A slot on level 0 never counts as open,
/// since nothing is lower.
const CLOSED: NonZeroU64 = NonZeroU64::MIN;

const IN_USE: &str = "a level in use";

struct Level {
    slots: [Slot; SLOTS],
    /// One bit for each slot that has a block. Its entries may all have left.
    occupied: u64,
}

pub(super) struct Levels {
    /// Every deadline here is at or after this tick.
    cursor: u64,
    /// No deadline in the run is after this tick, and none in a slot is before it. It is the cursor
    /// if no run has been made since that moved.
    pub run_end: u64,
    pub run: Run,
    /// How many ticks the open slot spans, which is the slot of that size around the cursor.
    open_span: NonZeroU64,
    /// One bit for each level that has an occupied slot.
    occupied_levels: u16,
    /// Allocated on first use, so that an idle queue is small.
    levels: [Option<Box<Level>>; LEVELS],
    pub blocks: Blocks,
    /// The positions of records whose entries have left, and whose masks do not say so yet. Whatever
    /// reads a mask or frees a block calls `erase_pending` first.
    to_erase: Vec<u32>,
    /// Where `merge_a_pair` resumes its round-robin scan of the pool.
    last_scanned_block: u32,
}

impl Levels {
    pub fn new(cursor: u64) -> Self {
        Self {
            cursor,
            run_end: cursor,
            run: Run::default(),
            open_span: CLOSED,
            occupied_levels: 0,
            levels: Default::default(),
            blocks: Blocks::default(),
            to_erase: Vec::new(),
            last_scanned_block: 0,
        }
    }

    pub fn clear(&mut self) {
        self.blocks.clear();
        let blocks = std::mem::take(&mut self.blocks);
        *self = Self {
            blocks,
            ..Self::new(self.cursor)
        };
    }

    /// `false` is certain. `true` may be only what removed entries left behind.
    #[inline(always)]
    pub fn may_have_entries(&self) -> bool {
        self.occupied_levels != 0 || !self.run.is_empty()
    }

    #[inline(always)]
    pub fn cursor(&self) -> u64 {
        self.cursor
    }

    /// The run must be empty, and no entry may then belong in another slot.
    #[inline]
    pub fn set_cursor(&mut self, tick: u64) {
        (self.cursor, self.run_end) = (tick, tick);
    }

    /// Moves the cursor to any tick, if there are no entries.
    pub fn restart_if_empty<T>(&mut self, slab: &Slab<T>, tick: u64) {
        if self.run.first_live(slab).is_none() && self.nearest().is_none() {
            self.close();
            self.set_cursor(tick);
        }
    }

    /// Opens the nearest slot. The run must be empty.
    #[inline]
    pub fn open(&mut self, id: SlotId) {
        self.set_cursor(self.slot(id).earliest);
        self.open_span = NonZeroU64::new(1 << id.span_bits()).unwrap_or(CLOSED);
    }

    /// The run and the open slot must be empty.
    #[inline]
    pub fn close(&mut self) {
        self.open_span = CLOSED;
    }

    /// The open slot, if it has a block.
    #[inline]
    pub fn open_slot(&self) -> Option<SlotId> {
        let id = self.slot_for(self.cursor);
        (self.open_span != CLOSED && self.is_occupied(id)).then_some(id)
    }

    /// Whether the open slot has given some of its entries to lower levels, and has others left.
    #[inline]
    pub fn is_cascading(&self) -> bool {
        let lowest_level = self.occupied_levels.trailing_zeros() as usize;
        self.open_slot().is_some_and(|id| lowest_level < id.level())
    }

    /// The slot that a new entry joins.
    #[inline(always)]
    fn slot_for(&self, deadline: u64) -> SlotId {
        self.slot_spanning(deadline, self.open_span)
    }

    /// The level is the highest digit in which `deadline` differs from the cursor, or the one whose
    /// slots have `least_span`, if that is higher.
    #[inline(always)]
    fn slot_spanning(&self, deadline: u64, least_span: NonZeroU64) -> SlotId {
        let level = (least_span | (deadline ^ self.cursor)).ilog2() / DIGIT_BITS;
        SlotId::containing(deadline, level as usize)
    }

    /// Adds a record and returns its position, unless that needs a new block. The deadline must not be
    /// before `run_end`.
    #[inline(always)]
    pub fn try_insert(&mut self, index: u32, deadline: u64) -> Option<u32> {
        self.try_append(self.slot_for(deadline), index, deadline)
    }

    /// Adds a record, and stores its position in the entry.
    pub fn insert<T>(&mut self, slab: &Slab<T>, index: u32, deadline: u64) {
        self.erase_pending();
        if deadline < self.run_end {
            // The run is never sorted again, or an insert between every two pops would be slow.
            self.cascade(slab, 0);
        }
        if !self.blocks.has_free_block() && self.is_sparse(slab.len()) {
            self.merge_a_pair(slab);
        }
        let id = self.slot_for(deadline);
        slab.entry(index)
            .set_position(self.append(id, index, deadline));
        // Each block that the open slot gains is paid for by moving twice as many entries. Otherwise enough inserts
        // between polls would keep its cascade from ending.
        if self.open_slot() == Some(id) && (self.is_cascading() || !self.slot(id).is_in_order(id)) {
            self.cascade(slab, 2 * BLOCK as usize);
        }
    }

    /// Adds a record for an entry that leaves the run or the open slot, and returns its position.
    #[inline(always)]
    pub fn append_lower(&mut self, index: u32, deadline: u64) -> u32 {
        self.append(self.slot_spanning(deadline, CLOSED), index, deadline)
    }

    #[inline(always)]
    fn append(&mut self, id: SlotId, index: u32, deadline: u64) -> u32 {
        match self.try_append(id, index, deadline) {
            Some(position) => position,
            None => self.append_block(id, index, deadline),
        }
    }

    #[inline(always)]
    fn try_append(&mut self, id: SlotId, index: u32, deadline: u64) -> Option<u32> {
        let slot = &mut self.levels[id.level()].as_mut()?.slots[id.digit()];
        let position = self.blocks.try_append(&mut slot.chain, index)?;
        slot.track_append(deadline, position);
        Some(position)
    }

    #[inline(never)]
    fn append_block(&mut self, id: SlotId, index: u32, deadline: u64) -> u32 {
        self.occupied_levels |= 1 << id.level();
        let level = self.levels[id.level()].get_or_insert_with(empty_level);
        level.occupied |= 1 << id.digit();
        let slot = &mut level.slots[id.digit()];
        let position = self.blocks.append_block(&mut slot.chain, id, index);
        slot.track_append(deadline, position);
        position
    }

    /// Removes a record, in a batch unless the pool is small. Its position has only just been read from
    /// memory, and a write to an address that depends on that would hold up the next call.
    #[inline(always)]
    pub fn erase(&mut self, position: u32) {
        if self.blocks.len() <= SMALL_POOL_BLOCKS {
            self.erase_now(position);
        } else if self.to_erase.len() < self.to_erase.capacity() {
            self.to_erase.push(position);
        } else {
            self.erase_in_new_batch(position);
        }
    }

    #[cold]
    #[inline(never)]
    fn erase_in_new_batch(&mut self, position: u32) {
        self.erase_pending();
        self.to_erase.reserve_exact(ERASE_BATCH);
        self.to_erase.push(position);
    }

    #[inline]
    pub fn erase_pending(&mut self) {
        for at in 0..self.to_erase.len() {
            self.erase_now(self.to_erase[at]);
        }
        self.to_erase.clear();
    }

    #[inline(always)]
    fn erase_now(&mut self, position: u32) {
        if self.blocks.erase(position) {
            self.release_emptied(position / BLOCK);
        }
    }

    #[cold]
    #[inline(never)]
    fn release_emptied(&mut self, block: u32) {
        self.release(self.blocks.owner(block), block);
    }

    /// Drops a block from the slot `id`, with whatever records it still has.
    pub fn release(&mut self, id: SlotId, block: u32) {
        let level = self.levels[id.level()].as_mut().expect(IN_USE);
        let slot = &mut level.slots[id.digit()];
        self.blocks.release(&mut slot.chain, block);
        slot.forget_earliest_in(block);
        if slot.chain.blocks == 0 {
            *slot = Slot::EMPTY;
            level.occupied &= !(1 << id.digit());
            if level.occupied == 0 {
                self.occupied_levels &= !(1 << id.level());
            }
        }
    }

    #[inline]
    fn is_sparse(&self, entries: usize) -> bool {
        let blocks = self.blocks.len().saturating_sub(SMALL_POOL_BLOCKS);
        (blocks * BLOCK) as usize > entries * POSITIONS_PER_ENTRY
    }

    /// Tries to free a block by merging two sparse ones, so that the holes left by cancels and
    /// resets do not grow the pool. Call it only when no block is free: the scan assumes that each
    /// is in a chain.
    #[cold]
    fn merge_a_pair<T>(&mut self, slab: &Slab<T>) {
        for _ in 0..MERGE_SCAN_BLOCKS {
            let block = (self.last_scanned_block + 1) % self.blocks.len();
            self.last_scanned_block = block;
            if let Some(next) = self.blocks.sparse_neighbour(block, MERGE_LIMIT) {
                let id = self.blocks.owner(block);
                let (slot, blocks) = self.slot_and_blocks(id);
                blocks.merge(block, next, |index, position| {
                    slab.entry(index).set_position(position);
                });
                slot.forget_earliest_in(block);
                return self.release(id, next);
            }
        }
    }

    /// The slot with entries that is closest to the cursor: the first one of the lowest level. It
    /// frees the slots before that, whose entries have all left.
    #[inline]
    pub fn nearest(&mut self) -> Option<SlotId> {
        self.erase_pending();
        loop {
            let lowest = self.occupied_levels.trailing_zeros() as usize;
            let level = self.levels.get(lowest)?.as_ref()?;
            let id = SlotId::new(lowest, level.occupied.trailing_zeros() as usize);
            let chain = level.slots[id.digit()].chain;
            if chain.blocks > 1 || self.blocks.first_position(&chain).is_some() {
                return Some(id);
            }
            self.release(id, chain.head);
        }
    }

    #[inline]
    pub fn slot(&self, id: SlotId) -> &Slot {
        &self.levels[id.level()].as_ref().expect(IN_USE).slots[id.digit()]
    }

    #[inline]
    pub fn slot_and_blocks(&mut self, id: SlotId) -> (&mut Slot, &mut Blocks) {
        let level = self.levels[id.level()].as_mut().expect(IN_USE);
        (&mut level.slots[id.digit()], &mut self.blocks)
    }

    #[inline]
    fn is_occupied(&self, id: SlotId) -> bool {
        let level = self.levels[id.level()].as_ref();
        level.is_some_and(|level| level.occupied >> id.digit() & 1 == 1)
    }

    fn occupied(&self) -> impl Iterator<Item = SlotId> {
        let ids = (0..LEVELS * SLOTS).map(|n| SlotId::new(n / SLOTS, n % SLOTS));
        ids.filter(|&id| self.is_occupied(id))
    }

    /// Every entry's index. Those with equal deadlines come in their order of arrival.
    pub fn indices<T>(&mut self, slab: &Slab<T>) -> impl Iterator<Item = u32> {
        self.erase_pending();
        let in_slot = |id| self.blocks.indices(&self.slot(id).chain);
        (self.run.indices(slab)).chain(self.occupied().flat_map(in_slot))
    }
}

#[cold]
fn empty_level() -> Box<Level> {
    Box::new(Level {
        slots: [Slot::EMPTY; SLOTS],
        occupied: 0,
    })
}

#[cfg(test)]
impl Levels {
    pub fn has_records_to_erase(&self) -> bool {
        !self.to_erase.is_empty()
    }

    /// Returns the deadlines of all entries.
    pub fn check<T>(&mut self, slab: &Slab<T>) -> Vec<u64> {
        self.erase_pending();
        for (number, level) in self.levels.iter().enumerate() {
            let is_occupied = level.as_ref().is_some_and(|level| level.occupied != 0);
            assert_eq!(self.occupied_levels >> number & 1 == 1, is_occupied);
        }
        let open = self.slot_for(self.cursor);
        let in_run = self.run.indices(slab);
        let mut deadlines: Vec<_> = in_run.map(|index| slab.entry(index).deadline).collect();
        assert!(deadlines.is_sorted() && self.cursor <= self.run_end);
        for &deadline in &deadlines {
            assert!((self.cursor..=self.run_end).contains(&deadline));
            assert_eq!(self.slot_for(deadline), open);
            assert!(self.occupied().all(|id| id.level() >= open.level()));
        }
        let mut blocks = 0;
        for id in self.occupied() {
            let slot = self.slot(id);
            assert!(self.cursor <= slot.earliest);
            assert!(id == open || id == self.slot_spanning(slot.earliest, CLOSED));
            for deadline in slot.check(id, &self.blocks, slab) {
                assert!(self.run_end <= deadline);
                assert!(
                    id == self.slot_for(deadline) || id == self.slot_spanning(deadline, CLOSED)
                );
                deadlines.push(deadline);
            }
            blocks += slot.chain.blocks;
        }
        self.blocks.check_free_list(blocks);
        deadlines
    }
}
