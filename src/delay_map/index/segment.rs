//! One small hash table, with linear probing.
//!
//! A bucket holds its entry, so a look-up usually reads one cache line. A removal shifts later
//! entries back rather than leave a tombstone, so churn never forces a rehash.

use crate::delay_queue::Key;
use crate::id_hash::IdHash;

/// The id itself is stored only in the queue's item, which `key` finds.
#[derive(Clone, Copy)]
pub(in crate::delay_map) struct IndexEntry {
    pub hash: IdHash,
    pub key: Key,
}

/// No bucket is empty between an entry's home and the entry.
#[derive(Default)]
pub(super) struct Segment {
    /// A power of two of them, or none. Some are always empty, which ends every probe.
    buckets: Box<[Option<IndexEntry>]>,
    len: usize,
}

impl Segment {
    pub fn with_capacity(entries: usize) -> Self {
        let buckets = (entries * 16).div_ceil(13).next_power_of_two().max(4);
        Self {
            buckets: vec![None; buckets].into(),
            len: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn capacity(&self) -> usize {
        self.buckets.len() * 13 / 16
    }

    /// The bucket where a probe starts. It comes from the hash's top bits.
    #[inline]
    fn home(&self, hash: IdHash) -> usize {
        (((hash.widen() >> 32) * self.buckets.len() as u64) >> 32) as usize
    }

    /// Brings a bucket's number, or the distance between two, back within the table.
    #[inline]
    fn wrap(&self, bucket: usize) -> usize {
        bucket & self.buckets.len().wrapping_sub(1)
    }

    /// The bucket and key of the entry that matches, or else the empty bucket where it would go.
    #[inline]
    pub fn probe(
        &self,
        hash: IdHash,
        is_match: impl Fn(Key) -> bool,
    ) -> Result<(usize, Key), usize> {
        let mut bucket = self.home(hash);
        while let Some(Some(entry)) = self.buckets.get(bucket) {
            if entry.hash == hash && is_match(entry.key) {
                return Ok((bucket, entry.key));
            }
            bucket = self.wrap(bucket + 1);
        }
        Err(bucket)
    }

    /// Fills the bucket that `probe` gave, after a `reserve`.
    #[inline]
    pub fn fill(&mut self, bucket: usize, entry: IndexEntry) {
        self.buckets[bucket] = Some(entry);
        self.len += 1;
    }

    #[inline]
    pub fn insert_new(&mut self, entry: IndexEntry) {
        self.reserve(1);
        if let Err(bucket) = self.probe(entry.hash, |_| false) {
            self.fill(bucket, entry);
        }
    }

    #[inline]
    pub fn remove(&mut self, mut hole: usize) {
        let mut bucket = self.wrap(hole + 1);
        while let Some(entry) = self.buckets[bucket] {
            let from_home = self.wrap(bucket.wrapping_sub(self.home(entry.hash)));
            let may_move = from_home >= self.wrap(bucket.wrapping_sub(hole));
            // Copying either way is harmless, and spares a branch that cannot be predicted.
            self.buckets[hole] = Some(entry);
            hole = std::hint::select_unpredictable(may_move, bucket, hole);
            bucket = self.wrap(bucket + 1);
        }
        self.buckets[hole] = None;
        self.len -= 1;
    }

    /// However many hashes fall in one segment, it grows to take them.
    #[inline]
    pub fn reserve(&mut self, additional: usize) {
        if self.len + additional > self.capacity() {
            self.resize(self.len + additional);
        }
    }

    #[cold]
    #[inline(never)]
    pub fn resize(&mut self, capacity: usize) {
        let old = std::mem::replace(self, Self::with_capacity(capacity));
        old.entries().for_each(|entry| self.insert_new(entry));
    }

    pub fn entries(&self) -> impl Iterator<Item = IndexEntry> {
        self.buckets.iter().flatten().copied()
    }

    pub fn clear(&mut self) {
        self.buckets.fill(None);
        self.len = 0;
    }
}
