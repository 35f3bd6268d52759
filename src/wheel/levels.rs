//! The slots: which one a deadline belongs to, which one is nearest, and what each knows.

use super::blocks::{BLOCK, Blocks, Chain, NONE};
use super::slab::Slab;

const DIGIT_BITS: u32 = 6;
const SLOTS: usize = 1 << DIGIT_BITS;
const LEVELS: usize = u64::BITS.div_ceil(DIGIT_BITS) as usize;

/// Thin blocks are merged once the pool holds this many positions for each live entry.
const POSITIONS_PER_ENTRY: usize = 3;
/// A pool of this many blocks (17 KB) is not worth merging.
const SMALL_POOL: u32 = 64;
/// Two blocks merge if they hold this many records together. It is more than twice the average
/// at which merging starts, so by then there are always such pairs.
const MERGE_LIMIT: u32 = 48;
/// Blocks looked at, in search of a pair, before the pool grows by one.
const SWEEP: u32 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct SlotId {
    level: u8,
    digit: u8,
}

impl SlotId {
    #[inline]
    fn new(level: usize, digit: usize) -> Self {
        Self {
            level: level as u8,
            digit: digit as u8,
        }
    }

    /// The slot at `level` whose span includes `tick`.
    #[inline]
    pub fn around(tick: u64, level: usize) -> Self {
        Self::new(
            level,
            (tick >> (level as u32 * DIGIT_BITS)) as usize % SLOTS,
        )
    }

    #[inline]
    pub fn level(self) -> usize {
        self.level as usize
    }

    #[inline]
    fn digit(self) -> usize {
        self.digit as usize % SLOTS
    }

    /// The slot spans two to the power of this many ticks.
    #[inline]
    pub fn span_bits(self) -> u32 {
        self.level() as u32 * DIGIT_BITS
    }
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub chain: Chain,
    /// No deadline here is earlier. Exact until that entry leaves.
    pub earliest: u64,
    /// The position of the first record at `earliest`, to be trusted only while it is live.
    earliest_at: u32,
    last_deadline: u64,
    /// The records are in deadline order, so they can be handed out as they stand. One fixed
    /// timeout, the usual case, never breaks this.
    pub in_order: bool,
    pub was_sorted: bool,
}

impl Slot {
    const EMPTY: Self = Self {
        chain: Chain::EMPTY,
        earliest: u64::MAX,
        earliest_at: NONE,
        last_deadline: 0,
        in_order: true,
        was_sorted: false,
    };

    #[inline(always)]
    fn note(&mut self, deadline: u64, position: u32) {
        self.in_order &= deadline >= self.last_deadline;
        self.last_deadline = deadline;
        if deadline < self.earliest {
            self.earliest = deadline;
            self.earliest_at = position;
        }
    }

    /// The block's positions are about to mean something else.
    #[inline]
    fn distrust(&mut self, block: u32) {
        if self.earliest_at / BLOCK == block {
            self.earliest_at = NONE;
        }
    }
}

pub(super) struct Levels {
    /// Every deadline in a slot is at or after this tick.
    pub cursor: u64,
    /// The level of the slot around the cursor that is half cascaded, or 0 for none.
    pub cascading: usize,
    occupied_levels: u16,
    occupied_slots: [u64; LEVELS],
    /// Allocated on first use, so that an idle queue is small.
    slots: [Option<Box<[Slot; SLOTS]>>; LEVELS],
    pub blocks: Blocks,
    sweep_hand: u32,
}

impl Levels {
    pub fn new(cursor: u64) -> Self {
        Self {
            cursor,
            cascading: 0,
            occupied_levels: 0,
            occupied_slots: [0; LEVELS],
            slots: Default::default(),
            blocks: Blocks::default(),
            sweep_hand: 0,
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

    /// The highest digit in which `deadline` differs from the cursor.
    #[inline]
    fn level_for(&self, deadline: u64) -> usize {
        (((deadline ^ self.cursor) | 1).ilog2() / DIGIT_BITS) as usize
    }

    /// Where a cascade takes an entry.
    #[inline]
    pub fn slot_for(&self, deadline: u64) -> SlotId {
        SlotId::around(deadline, self.level_for(deadline))
    }

    /// Files a new record and returns its position. One that falls in a half-cascaded slot joins
    /// the end of it, or it could overtake an equal deadline that is still there.
    #[inline(always)]
    pub fn insert<T>(&mut self, slab: &mut Slab<T>, index: u32, deadline: u64) -> u32 {
        let id = SlotId::around(deadline, self.level_for(deadline).max(self.cascading));
        match self.append_in_block(id, index, deadline) {
            Some(position) => position,
            None => self.insert_in_new_block(slab, id, index, deadline),
        }
    }

    #[cold]
    #[inline(never)]
    fn insert_in_new_block<T>(
        &mut self,
        slab: &mut Slab<T>,
        id: SlotId,
        index: u32,
        deadline: u64,
    ) -> u32 {
        if !self.blocks.has_spare() && self.is_thin(slab.len()) {
            self.merge_a_pair(slab);
        }
        self.append_in_new_block(id, index, deadline)
    }

    /// As `insert` into a given slot, but moves no other record.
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
        slot.note(deadline, position);
        Some(position)
    }

    #[inline(never)]
    fn append_in_new_block(&mut self, id: SlotId, index: u32, deadline: u64) -> u32 {
        self.occupied_levels |= 1 << id.level();
        self.occupied_slots[id.level()] |= 1 << id.digit();
        let slot = &mut self.slots[id.level()].get_or_insert_with(empty_level)[id.digit()];
        let position = self.blocks.extend(&mut slot.chain, id);
        self.blocks.append(&mut slot.chain, position, index);
        slot.note(deadline, position);
        position
    }

    #[inline]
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
        slot.distrust(block);
        if slot.chain.blocks == 0 {
            *slot = Slot::EMPTY;
            self.occupied_slots[id.level()] &= !(1 << id.digit());
            if self.occupied_slots[id.level()] == 0 {
                self.occupied_levels &= !(1 << id.level());
            }
        }
    }

    #[inline]
    fn is_thin(&self, entries: usize) -> bool {
        let blocks = self.blocks.len().saturating_sub(SMALL_POOL);
        (blocks * BLOCK) as usize > entries * POSITIONS_PER_ENTRY
    }

    /// Frees a block instead of growing the pool, so that cancels and resets cannot inflate it.
    /// Every block is in a chain, since none is spare.
    #[cold]
    fn merge_a_pair<T>(&mut self, slab: &mut Slab<T>) {
        for _ in 0..SWEEP {
            let block = (self.sweep_hand + 1) % self.blocks.len();
            self.sweep_hand = block;
            if let Some(next) = self.blocks.sparse_neighbour(block, MERGE_LIMIT) {
                self.blocks.merge(block, next, |index, position| {
                    slab.entry_mut(index).position = position;
                });
                self.slot_mut(self.blocks.owner(block)).distrust(block);
                return self.release(next);
            }
        }
    }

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

    pub fn slot_mut(&mut self, id: SlotId) -> &mut Slot {
        &mut self.slots[id.level()].as_mut().expect("a level in use")[id.digit()]
    }

    /// The half-cascaded slot, if it still has entries.
    #[inline]
    pub fn cascade_source(&self) -> Option<SlotId> {
        let id = SlotId::around(self.cursor, self.cascading);
        (self.cascading > 0 && self.slot(id).chain.blocks > 0).then_some(id)
    }

    /// The index of the entry that comes out first.
    pub fn first<T>(&self, slab: &Slab<T>) -> Option<u32> {
        let nearest = self.nearest()?;
        let source = self.cascade_source().filter(|&source| source != nearest);
        // On a tie the nearest wins: it was cascaded first because it arrived first.
        std::iter::once(nearest)
            .chain(source)
            .filter_map(|id| self.first_in(id, slab))
            .min_by_key(|&index| slab.entry(index).deadline)
    }

    fn first_in<T>(&self, id: SlotId, slab: &Slab<T>) -> Option<u32> {
        let slot = self.slot(id);
        if slot.in_order {
            Some(self.blocks.record(self.blocks.front(&slot.chain)))
        } else if self.blocks.is_live(slot.earliest_at) {
            Some(self.blocks.record(slot.earliest_at))
        } else {
            let indices = self.blocks.indices(&slot.chain);
            indices.min_by_key(|&index| slab.entry(index).deadline)
        }
    }

    fn occupied(&self) -> impl Iterator<Item = SlotId> {
        let ids = (0..LEVELS * SLOTS).map(|n| SlotId::new(n / SLOTS, n % SLOTS));
        ids.filter(|id| self.occupied_slots[id.level()] >> id.digit() & 1 == 1)
    }

    /// Copies every record into a pool with no gaps, and drops the levels that are not in use.
    pub fn repack<T>(&mut self, slab: &mut Slab<T>) {
        let mut packed = Self::new(self.cursor);
        packed.cascading = self.cascade_source().map_or(0, SlotId::level);
        for id in self.occupied() {
            for index in self.blocks.indices(&self.slot(id).chain) {
                let entry = slab.entry_mut(index);
                entry.position = packed.append(id, index, entry.deadline);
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
    /// Returns how many entries the slots hold.
    pub fn check<T>(&self, slab: &Slab<T>) -> usize {
        for (level, digits) in self.occupied_slots.iter().enumerate() {
            assert_eq!(self.occupied_levels >> level & 1 == 1, *digits != 0);
        }
        let (mut entries, mut blocks) = (0, 0);
        for id in self.occupied() {
            let slot = self.slot(id);
            self.blocks.check_chain(&slot.chain, id);
            blocks += slot.chain.blocks;
            let (mut previous, mut trusted_ahead) = (0, self.blocks.is_live(slot.earliest_at));
            for index in self.blocks.indices(&slot.chain) {
                let entry = slab.entry(index);
                assert!(self.blocks.is_live(entry.position));
                assert_eq!(self.blocks.record(entry.position), index);
                assert!(self.cursor <= slot.earliest && slot.earliest <= entry.deadline);
                let at_home = self.slot_for(entry.deadline) == id;
                let waits = self.cascade_source() == Some(id)
                    && self.level_for(entry.deadline) < id.level();
                assert!(at_home || waits);
                assert!(!slot.in_order || previous <= entry.deadline);
                if trusted_ahead && entry.deadline == slot.earliest {
                    assert_eq!(entry.position, slot.earliest_at);
                    trusted_ahead = false;
                }
                previous = entry.deadline;
                entries += 1;
            }
            assert!(!trusted_ahead);
            assert!(id.level() > 0 || slot.in_order);
        }
        self.blocks.check_spares(blocks);
        entries
    }
}
