//! The short hash that a hash table stores beside each id.

use std::hash::{BuildHasher, Hash};

/// An id's 64-bit hash, folded to 32 bits. Storing it means that the id is not hashed again when
/// its entry is delivered or the table grows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct IdHash(u32);

impl IdHash {
    #[inline]
    pub fn of<Q: Hash + ?Sized>(id: &Q, hasher: &impl BuildHasher) -> Self {
        let hash = hasher.hash_one(id);
        Self((hash ^ (hash >> 32)) as u32)
    }

    /// Spreads the hash over a `u64`, since the tables use its low, middle and high bits. The
    /// factor is 2⁶⁴ divided by the golden ratio.
    #[inline]
    pub fn widen(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}
