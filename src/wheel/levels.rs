//! The levels of slots: which slot a deadline belongs in, and which occupied slot is nearest.

use super::blocks::{BLOCK, Blocks, Chain, NONE};
use super::slab::Slab;
use super::slot_id::{DIGIT_BITS, LEVELS, SLOTS, SlotId};

/// Sparse blocks are merged once the pool holds this many positions for each live entry.
const POSITIONS_PER_ENTRY: usize = 3;
/// A pool of this many blocks (17 KB) is not worth merging.
const SMALL_POOL_BLOCKS: u32 = 64;
/// Two neighbouring blocks merge if they hold at most this many live records together. Merging
/// starts when the average pair holds 43 (`2 * BLOCK / POSITIONS_PER_ENTRY`), so some pair is then
/// under the limit.
const MERGE_LIMIT: u32 = 48;
/// How many blocks an insert examines for a pair to merge before it gives up and grows the pool.
const MERGE_SCAN_BLOCKS: u32 = 8;

/// The entries whose deadlines fall in one span of ticks, and what is known about their order.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub chain: Chain,
    /// A lower bound on the slot's deadlines. It is exact until the earliest entry leaves.
    pub earliest: u64,
    /// The position of the first record whose deadline is `earliest`. Valid only while that record
    /// is live.
    earliest_position: u32,
    /// The deadline appended last, which the next one is compared with to maintain `in_order`.
    last_deadline: u64,
    /// The records are in deadline order, so they need no sorting. This always holds when every
    /// entry has the same timeout, which is the usual case.
    pub in_order: bool,
    /// The slot has been sorted once. If it falls out of order again, it is cascaded instead.
    pub was_sorted: bool,
}

impl Slot {
    const EMPTY: Self = Self {
        chain: Chain::EMPTY,
        earliest: u64::MAX,
        earliest_position: NONE,
        last_deadline: 0,
        in_order: true,
        was_sorted: false,
    };

    #[inline(always)]
    fn track_append(&mut self, deadline: u64, position: u32) {
        self.in_order &= deadline >= self.last_deadline;
        self.last_deadline = deadline;
        if deadline < self.earliest {
            self.earliest = deadline;
            self.earliest_position = position;
        }
    }

    /// Forgets `earliest_position` if it is in `block`, whose positions are about to be reused for
    /// other records.
    #[inline]
    fn forget_earliest_in(&mut self, block: u32) {
        if self.earliest_position / BLOCK == block {
            self.earliest_position = NONE;
        }
    }
}

/// The entry that comes out next. It holds its position too, but passing that along lets the CPU
/// start the next pop without waiting for this entry to load from memory.
#[derive(Clone, Copy)]
pub(crate) struct Front {
    pub(super) index: u32,
    pub(super) position: u32,
}

pub(super) struct Levels {
    /// Every deadline in a slot is at or after this tick.
    pub cursor: u64,
    /// While a cascade is unfinished, the level of the slot that it is emptying, which is the one
    /// that contains the cursor. Otherwise 0: level 0 is never cascaded.
    pub cascade_level: usize,
    /// One bit for each level that has entries.
    occupied_levels: u16,
    /// For each level, one bit for each slot that has entries.
    occupied_slots: [u64; LEVELS],
    /// Allocated on first use, so that an idle queue is small.
    slots: [Option<Box<[Slot; SLOTS]>>; LEVELS],
    pub blocks: Blocks,
    /// Where `merge_a_pair` resumes its round-robin scan of the pool.
    last_scanned_block: u32,
}

impl Levels {
    pub fn new(cursor: u64) -> Self {
        Self {
            cursor,
            cascade_level: 0,
            occupied_levels: 0,
            occupied_slots: [0; LEVELS],
            slots: Default::default(),
            blocks: Blocks::default(),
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

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.occupied_levels == 0
    }

    /// Lets empty levels take any deadline.
    pub fn rewind(&mut self) {
        (self.cursor, self.cascade_level) = (0, 0);
    }

    /// The highest digit in which `deadline` differs from the cursor.
    #[inline]
    fn level_for(&self, deadline: u64) -> usize {
        (((deadline ^ self.cursor) | 1).ilog2() / DIGIT_BITS) as usize
    }

    /// The slot that `deadline` belongs in, given the current cursor.
    #[inline]
    pub fn slot_for(&self, deadline: u64) -> SlotId {
        SlotId::containing(deadline, self.level_for(deadline))
    }

    /// Adds a record, and stores its position in the entry. A deadline within the slot that is being
    /// cascaded goes to the end of that slot: at a lower level it could overtake an equal deadline
    /// that has not moved yet.
    pub fn insert<T>(&mut self, slab: &Slab<T>, index: u32, deadline: u64) {
        let id = SlotId::containing(deadline, self.level_for(deadline).max(self.cascade_level));
        let position = self
            .append_in_block(id, index, deadline)
            .unwrap_or_else(|| {
                if !self.blocks.has_free_block() && self.is_sparse(slab.len()) {
                    self.merge_a_pair(slab);
                }
                self.append_in_new_block(id, index, deadline)
            });
        slab.entry(index).set_position(position);
        if self.cascade_level > 0 {
            self.help_cascade(slab);
        }
    }

    /// Adds a record and returns its position, unless that needs a new block or a cascade is unfinished.
    #[inline(always)]
    pub fn try_insert(&mut self, index: u32, deadline: u64) -> Option<u32> {
        if self.cascade_level > 0 {
            return None;
        }
        self.append_in_block(self.slot_for(deadline), index, deadline)
    }

    /// Adds a record to the slot `id`. Unlike `insert` it never merges blocks, so no other record
    /// moves.
    #[inline(always)]
    pub fn append(&mut self, id: SlotId, index: u32, deadline: u64) -> u32 {
        match self.append_in_block(id, index, deadline) {
            Some(position) => position,
            None => self.append_in_new_block(id, index, deadline),
        }
    }

    #[inline(always)]
    fn append_in_block(&mut self, id: SlotId, index: u32, deadline: u64) -> Option<u32> {
        let slot = &mut self.slots[id.level()].as_mut()?[id.digit()];
        let position = slot.chain.next_position()?;
        self.blocks.append(&mut slot.chain, position, index);
        slot.track_append(deadline, position);
        Some(position)
    }

    #[inline(never)]
    fn append_in_new_block(&mut self, id: SlotId, index: u32, deadline: u64) -> u32 {
        self.occupied_levels |= 1 << id.level();
        self.occupied_slots[id.level()] |= 1 << id.digit();
        let slot = &mut self.slots[id.level()].get_or_insert_with(empty_level)[id.digit()];
        let position = self.blocks.extend(&mut slot.chain, id);
        self.blocks.append(&mut slot.chain, position, index);
        slot.track_append(deadline, position);
        position
    }

    #[inline(always)]
    pub fn erase(&mut self, position: u32) {
        if self.blocks.erase(position) {
            self.release(position / BLOCK);
        }
    }

    /// Drops a block from its slot, with whatever records it still has.
    pub fn release(&mut self, block: u32) {
        let id = self.blocks.owner(block);
        let slots = self.slots[id.level()].as_mut().expect("a level in use");
        let slot = &mut slots[id.digit()];
        self.blocks.release(&mut slot.chain, block);
        slot.forget_earliest_in(block);
        if slot.chain.blocks == 0 {
            *slot = Slot::EMPTY;
            self.occupied_slots[id.level()] &= !(1 << id.digit());
            if self.occupied_slots[id.level()] == 0 {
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
                self.blocks.merge(block, next, |index, position| {
                    slab.entry(index).set_position(position);
                });
                self.slot_mut(self.blocks.owner(block))
                    .forget_earliest_in(block);
                return self.release(next);
            }
        }
    }

    /// The occupied slot that is closest to the cursor: the first one of the lowest occupied level.
    #[inline]
    pub fn nearest(&self) -> Option<SlotId> {
        let level = self.occupied_levels.trailing_zeros() as usize;
        let digits = self.occupied_slots.get(level)?;
        Some(SlotId::new(level, digits.trailing_zeros() as usize))
    }

    #[inline]
    pub fn slot(&self, id: SlotId) -> &Slot {
        &self.slots[id.level()].as_ref().expect("a level in use")[id.digit()]
    }

    /// Replaces a slot's records with the same ones in order. `span` is their first and last deadline.
    pub fn put_in_order<T>(
        &mut self,
        slab: &Slab<T>,
        id: SlotId,
        indices: impl ExactSizeIterator<Item = u32>,
        span: [u64; 2],
    ) {
        let slot = &mut self.slots[id.level()].as_mut().expect("a level in use")[id.digit()];
        self.blocks
            .rewrite(&mut slot.chain, indices, |index, position| {
                slab.entry(index).set_position(position)
            });
        [slot.earliest, slot.last_deadline] = span;
        slot.earliest_position = slot.chain.head * BLOCK;
        (slot.in_order, slot.was_sorted) = (true, true);
    }

    fn slot_mut(&mut self, id: SlotId) -> &mut Slot {
        &mut self.slots[id.level()].as_mut().expect("a level in use")[id.digit()]
    }

    /// The slot that an unfinished cascade is emptying, if it still has entries.
    #[inline]
    pub fn cascade_source(&self) -> Option<SlotId> {
        let id = SlotId::containing(self.cursor, self.cascade_level);
        (self.cascade_level > 0 && self.slot(id).chain.blocks > 0).then_some(id)
    }

    /// The entry that comes out next, if its slot is in order.
    #[inline(always)]
    pub fn front(&self) -> Option<Front> {
        let slot = self.slot(self.nearest()?);
        (slot.in_order && self.cascade_level == 0).then(|| self.at(self.blocks.front(&slot.chain)))
    }

    /// Offers `take` the indices of the block at the front, in order, until it refuses one or has
    /// `limit`. Erases the records of those that it took, and returns how many.
    #[inline]
    pub fn take_from_front(&mut self, limit: usize, mut take: impl FnMut(u32) -> bool) -> usize {
        let Some(block) = self.front().map(|front| front.position / BLOCK) else {
            return 0;
        };
        let offered = self.blocks.indices_in(block).take(limit);
        let taken = offered.take_while(|&index| take(index)).count();
        if self.blocks.erase_first(block, taken) {
            self.release(block);
        }
        taken
    }

    /// The entry that comes out next, if its slot still has the earliest one that it was given.
    #[inline]
    pub fn known_earliest(&self) -> Option<Front> {
        let position = self.slot(self.nearest()?).earliest_position;
        (self.blocks.is_live(position) && self.cascade_level == 0).then(|| self.at(position))
    }

    #[inline(always)]
    fn at(&self, position: u32) -> Front {
        let index = self.blocks.record(position);
        Front { index, position }
    }

    fn occupied(&self) -> impl Iterator<Item = SlotId> {
        let ids = (0..LEVELS * SLOTS).map(|n| SlotId::new(n / SLOTS, n % SLOTS));
        ids.filter(|id| self.occupied_slots[id.level()] >> id.digit() & 1 == 1)
    }

    /// Every entry's index. Those with equal deadlines come in their order of arrival.
    pub fn indices(&self) -> impl Iterator<Item = u32> {
        self.occupied()
            .flat_map(|id| self.blocks.indices(&self.slot(id).chain))
    }

    /// Copies every record into a pool with no gaps, and drops the levels that are not in use.
    pub fn repack<T>(&mut self, slab: &Slab<T>) {
        let mut packed = Self::new(self.cursor);
        packed.cascade_level = self.cascade_source().map_or(0, SlotId::level);
        for id in self.occupied() {
            for index in self.blocks.indices(&self.slot(id).chain) {
                let entry = slab.entry(index);
                entry.set_position(packed.append(id, index, entry.deadline));
            }
        }
        packed.blocks.shrink_to_fit();
        *self = packed;
    }
}

#[cold]
fn empty_level() -> Box<[Slot; SLOTS]> {
    Box::new([Slot::EMPTY; SLOTS])
}

#[cfg(test)]
impl Levels {
    /// Returns how many entries the slots hold. None may be later than `latest`.
    pub fn check<T>(&self, slab: &Slab<T>, latest: Option<u64>) -> usize {
        for (level, digits) in self.occupied_slots.iter().enumerate() {
            assert_eq!(self.occupied_levels >> level & 1 == 1, *digits != 0);
        }
        let (mut entries, mut blocks) = (0, 0);
        for id in self.occupied() {
            let slot = self.slot(id);
            self.blocks.check_chain(&slot.chain, id);
            blocks += slot.chain.blocks;
            let (mut previous, mut earliest_is_ahead) =
                (0, self.blocks.is_live(slot.earliest_position));
            for index in self.blocks.indices(&slot.chain) {
                let entry = slab.entry(index);
                assert!(Some(entry.deadline) <= latest);
                assert!(self.blocks.is_live(entry.position()));
                assert_eq!(self.blocks.record(entry.position()), index);
                assert!(self.cursor <= slot.earliest && slot.earliest <= entry.deadline);
                let in_own_slot = self.slot_for(entry.deadline) == id;
                let awaits_cascade = self.cascade_source() == Some(id)
                    && self.level_for(entry.deadline) < id.level();
                assert!(in_own_slot || awaits_cascade);
                assert!(!slot.in_order || previous <= entry.deadline);
                if earliest_is_ahead && entry.deadline == slot.earliest {
                    assert_eq!(entry.position(), slot.earliest_position);
                    earliest_is_ahead = false;
                }
                previous = entry.deadline;
                entries += 1;
            }
            assert!(!earliest_is_ahead);
            assert!(id.level() > 0 || slot.in_order);
        }
        self.blocks.check_free_list(blocks);
        entries
    }
}
