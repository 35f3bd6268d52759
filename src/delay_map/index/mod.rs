//! The index from an id's hash to its key in the queue.
//!
//! One hash table would move every entry whenever it doubled. So the index is many small tables,
//! called segments, and grows by *linear hashing*: each time that it has gained a segment's worth of
//! entries, it splits one segment in two, taking them in turn.

#[cfg(test)]
mod model_test;
mod segment;

use crate::chunked::Chunked;
use crate::delay_queue::Key;
use crate::id_hash::IdHash;
pub(super) use segment::IndexEntry;
use segment::Segment;

/// The average. A segment holds up to twice this before its turn comes, which fits in 4,096 buckets.
const SEGMENT_ENTRIES: usize = 1_500;

/// The bits that choose a segment, which are below those that choose a bucket in it.
#[inline]
fn segment_bits(hash: IdHash) -> usize {
    (hash.widen() >> 32) as usize
}

/// The bucket of an entry that was found.
pub(super) struct Occupied<'a> {
    pub key: Key,
    segment: &'a mut Segment,
    bucket: usize,
}

impl Occupied<'_> {
    #[inline]
    pub fn remove(self) {
        self.segment.remove(self.bucket);
    }
}

/// The bucket for an entry that was not found.
pub(super) struct Vacant<'a> {
    segment: &'a mut Segment,
    bucket: usize,
}

impl Vacant<'_> {
    #[inline]
    pub fn insert(self, entry: IndexEntry) {
        self.segment.fill(self.bucket, entry);
    }
}

/// It has exactly one entry for each item of the queue.
#[derive(Default)]
pub(super) struct IdIndex {
    segments: Chunked<Segment>,
    /// The number of segments rounded up to a power of two, less one.
    mask: usize,
}

impl IdIndex {
    #[inline]
    fn segment_of(&self, hash: IdHash) -> usize {
        let number = segment_bits(hash) & self.mask;
        // If that segment does not exist yet, its entries are in the one that will be split for it.
        std::hint::select_unpredictable(
            number < self.segments.len(),
            number,
            number & (self.mask >> 1),
        )
    }

    #[inline]
    pub fn find(&self, hash: IdHash, is_match: impl Fn(Key) -> bool) -> Option<Key> {
        let segment = self.segments.get(self.segment_of(hash))?;
        Some(segment.probe(hash, is_match).ok()?.1)
    }

    #[inline]
    pub fn find_entry(
        &mut self,
        hash: IdHash,
        is_match: impl Fn(Key) -> bool,
    ) -> Option<Occupied<'_>> {
        let segment = self.segments.get_mut(self.segment_of(hash))?;
        let (bucket, key) = segment.probe(hash, is_match).ok()?;
        Some(Occupied {
            key,
            segment,
            bucket,
        })
    }

    /// The key that matches, or else room for a new entry. `len` is how many entries the index has.
    #[inline]
    pub fn entry(
        &mut self,
        len: usize,
        hash: IdHash,
        is_match: impl Fn(Key) -> bool,
    ) -> Result<Key, Vacant<'_>> {
        if len >= self.segments.len() * SEGMENT_ENTRIES {
            self.add_segment();
        }
        let number = self.segment_of(hash);
        let segment = &mut self.segments[number];
        segment.reserve(1);
        match segment.probe(hash, is_match) {
            Ok((_, key)) => Ok(key),
            Err(bucket) => Err(Vacant { segment, bucket }),
        }
    }

    #[inline]
    pub fn remove(&mut self, hash: IdHash, key: Key) {
        if let Some(entry) = self.find_entry(hash, |found| found == key) {
            entry.remove();
        }
    }

    #[cold]
    #[inline(never)]
    fn add_segment(&mut self) {
        let number = self.segments.len();
        self.mask = (number + 1).next_power_of_two() - 1;
        if number == 0 {
            self.segments.reserve(1);
            return self.segments.push(Segment::default());
        }
        let source = &mut self.segments[number & (self.mask >> 1)];
        let mut halves = [(); 2].map(|()| Segment::with_capacity(source.len() / 2));
        for entry in source.entries() {
            let moves = segment_bits(entry.hash) & self.mask == number;
            halves[usize::from(moves)].insert_new(entry);
        }
        let [staying, moving] = halves;
        *source = staying;
        self.segments.push(moving);
    }

    /// Makes room for `additional` entries beside the `len` that it has, as far as their hashes
    /// spread evenly.
    pub fn reserve(&mut self, len: usize, additional: usize) {
        let total = len + additional;
        while self.segments.len() * SEGMENT_ENTRIES < total {
            self.add_segment();
        }
        // A small request must not visit every segment. Each will grow when it has to.
        if additional < len && self.segments.len() > 1 {
            return;
        }
        let (count, share) = (self.segments.len(), total / (self.mask + 1));
        for (number, segment) in self.segments.iter_mut().enumerate() {
            // A segment that has yet to be split also holds the entries of its other half.
            let is_split = number | self.mask.div_ceil(2) < count;
            let expected = if is_split { share } else { 2 * share };
            let margin = if count > 1 { expected / 12 } else { 0 };
            segment.reserve((expected + margin).saturating_sub(segment.len()));
        }
    }

    /// `len` is how many entries the index has.
    pub fn shrink_to_fit(&mut self, len: usize) {
        while self.segments.len() > len.div_ceil(SEGMENT_ENTRIES) {
            let last = self.segments.pop().unwrap_or_default();
            self.mask = self.segments.len().next_power_of_two() - 1;
            for entry in last.entries() {
                let number = self.segment_of(entry.hash);
                self.segments[number].insert_new(entry);
            }
        }
        self.segments.shrink_to_fit();
        self.segments
            .iter_mut()
            .for_each(|segment| segment.resize(segment.len()));
    }

    pub fn clear(&mut self) {
        self.segments.iter_mut().for_each(Segment::clear);
    }
}
