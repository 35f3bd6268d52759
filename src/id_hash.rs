//! The hash that a table of ids keeps beside each.

use std::hash::{BuildHasher, Hash};

/// Half of an id's hash. Keeping it means that neither delivery nor growth hashes an id again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct IdHash(u32);

impl IdHash {
    #[inline]
    pub fn of<Q: Hash + ?Sized>(id: &Q, hasher: &impl BuildHasher) -> Self {
        let hash = hasher.hash_one(id);
        Self((hash ^ (hash >> 32)) as u32)
    }

    /// The hash table reads both ends of a `u64`. The factor is 2⁶⁴ over the golden ratio.
    #[inline]
    pub fn widen(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}
