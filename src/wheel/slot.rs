//! One slot: the entries whose deadlines fall in one span of ticks, and what is known of their order.

use super::blocks::{BLOCK, Blocks, Chain, NONE};
use super::slab::Slab;
use super::slot_id::SlotId;

/// The value of `Slot::latest` once a deadline has come after a later one. A real deadline at this
/// tick reads the same, which costs a needless sort if the slot has other deadlines.
const OUT_OF_ORDER: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub chain: Chain,
    /// A lower bound on the slot's deadlines. It is exact until the earliest entry leaves.
    pub earliest: u64,
    /// The position of the first record whose deadline is `earliest`, while that record is live.
    earliest_position: u32,
    /// The deadline appended last, or `OUT_OF_ORDER`.
    latest: u64,
}

impl Slot {
    pub const EMPTY: Self = Self {
        chain: Chain::EMPTY,
        earliest: u64::MAX,
        earliest_position: NONE,
        latest: 0,
    };

    /// Whether the records are in deadline order, and so need no sorting. This always holds when
    /// every entry has the same timeout, which is the usual case, or when all must be on one tick.
    #[inline]
    pub fn is_in_order(&self, id: SlotId) -> bool {
        self.latest != OUT_OF_ORDER || id.level() == 0 || self.earliest == u64::MAX
    }

    #[inline(always)]
    pub fn track_append(&mut self, deadline: u64, position: u32) {
        let in_order = deadline >= self.latest;
        self.latest = std::hint::select_unpredictable(in_order, deadline, OUT_OF_ORDER);
        let is_earliest = deadline < self.earliest;
        self.earliest = std::hint::select_unpredictable(is_earliest, deadline, self.earliest);
        self.earliest_position =
            std::hint::select_unpredictable(is_earliest, position, self.earliest_position);
    }

    /// Forgets `earliest_position` if it is in `block`, whose positions are about to be reused for
    /// other records.
    #[inline]
    pub fn forget_earliest_in(&mut self, block: u32) {
        if self.earliest_position / BLOCK == block {
            self.earliest_position = NONE;
        }
    }

    /// The index of the entry that comes out first, if finding it needs no sorting. It makes
    /// `earliest` exact.
    #[inline]
    pub fn find_earliest<T>(&mut self, id: SlotId, blocks: &Blocks, slab: &Slab<T>) -> Option<u32> {
        if blocks.is_live(self.earliest_position) {
            return Some(blocks.record(self.earliest_position));
        }
        if !self.is_in_order(id) {
            return None;
        }
        let position = blocks.first_position(&self.chain)?;
        let index = blocks.record(position);
        (self.earliest, self.earliest_position) = (slab.entry(index).deadline, position);
        Some(index)
    }
}

#[cfg(test)]
impl Slot {
    /// Returns the deadlines of the slot's entries.
    pub fn check<T>(&self, id: SlotId, blocks: &Blocks, slab: &Slab<T>) -> Vec<u64> {
        blocks.check_chain(&self.chain, id);
        let mut entries = Vec::new();
        for index in blocks.indices(&self.chain) {
            let entry = slab.entry(index);
            assert!(blocks.is_live(entry.position()));
            assert_eq!(blocks.record(entry.position()), index);
            assert_eq!(SlotId::containing(entry.deadline, id.level()), id);
            assert!((self.earliest..=self.latest).contains(&entry.deadline));
            entries.push(entry);
        }
        if blocks.is_live(self.earliest_position) {
            let first = entries.iter().min_by_key(|entry| entry.deadline).unwrap();
            assert_eq!(first.deadline, self.earliest);
            assert_eq!(first.position(), self.earliest_position);
        }
        let deadlines: Vec<_> = entries.iter().map(|entry| entry.deadline).collect();
        assert!(!self.is_in_order(id) || deadlines.is_sorted());
        deadlines
    }
}
