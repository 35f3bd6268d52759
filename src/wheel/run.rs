//! The run: the next entries to come out, in one sorted array, so that a pop touches no block.
//!
//! Nothing joins a run once it is made. An entry that is removed or reset leaves its record behind,
//! and the record is skipped when it reaches the front.

use super::blocks::NONE;
use super::slab::{Entry, Slab};

/// The position of every entry that is in a run. It is in no block.
pub(super) const IN_RUN: u32 = NONE - 1;

/// An insertion sort finishes buckets of up to this many records. Fuller ones would make it slow.
const BUCKET_MAX: u16 = 15;

#[derive(Clone, Copy, Default)]
pub(super) struct Record {
    pub deadline: u64,
    pub index: u32,
    /// Its place in the slot that it came from, which breaks ties.
    arrival: u32,
}

impl Record {
    /// Whether `entry`, which is at the record's index, is still the one that it was made for. The
    /// deadline tells it from an entry in the run of the other set of levels.
    #[inline(always)]
    pub fn names<T>(&self, entry: &Entry<T>) -> bool {
        entry.position() == IN_RUN && entry.deadline == self.deadline
    }

    #[inline(always)]
    fn is_live<T>(&self, slab: &Slab<T>) -> bool {
        slab.get(self.index).is_some_and(|entry| self.names(entry))
    }
}

#[derive(Default)]
pub(super) struct Run {
    records: Vec<Record>,
    /// The records before this one have been taken.
    front: usize,
    sorter: Option<Box<Sorter>>,
}

impl Run {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.front >= self.records.len()
    }

    /// The front record, whose entry may have left.
    #[inline(always)]
    pub fn front(&self) -> Option<Record> {
        self.records.get(self.front).copied()
    }

    #[inline(always)]
    pub fn pop(&mut self) {
        self.front += 1;
    }

    /// Skips to the first record whose entry is still in the run.
    #[inline]
    pub fn first_live<T>(&mut self, slab: &Slab<T>) -> Option<Record> {
        while !self.front()?.is_live(slab) {
            self.pop();
        }
        self.front()
    }

    /// The indices of the entries that are still in the run, in order.
    pub fn indices<T>(&self, slab: &Slab<T>) -> impl Iterator<Item = u32> {
        let records = self.records[self.front..].iter();
        records.filter_map(|record| record.is_live(slab).then_some(record.index))
    }

    /// Starts a new run, for `extend` and then `finish`.
    #[inline]
    pub fn clear(&mut self) {
        self.records.clear();
        self.front = 0;
    }

    #[inline]
    pub fn extend(&mut self, indices: impl Iterator<Item = u32>) {
        let record = |index| Record {
            index,
            ..Record::default()
        };
        self.records.extend(indices.map(record));
    }

    /// Reads the deadlines, in one tight loop so that their cache misses overlap, and puts the
    /// records in order. Returns the last deadline. None is before `earliest`.
    #[inline]
    pub fn finish<T>(&mut self, slab: &Slab<T>, earliest: u64, is_in_order: bool) -> u64 {
        let mut latest = earliest;
        for (record, arrival) in self.records.iter_mut().zip(0..) {
            let entry = slab.entry(record.index);
            entry.set_position(IN_RUN);
            (record.deadline, record.arrival) = (entry.deadline, arrival);
            latest = latest.max(entry.deadline);
        }
        if !is_in_order {
            let sorter = self.sorter.get_or_insert_default();
            sorter.sort(&mut self.records, earliest, latest);
        }
        latest
    }

    pub fn len(&self) -> usize {
        self.records.len() - self.front
    }
}

/// Buffers for sorting, kept so that steady state allocates nothing.
#[derive(Default)]
struct Sorter {
    unsorted: Vec<Record>,
    buckets: Vec<u16>,
}

impl Sorter {
    /// A counting sort on the top bits of the deadlines, with about two buckets for each record, and
    /// then an insertion sort for the few that share one. Both keep ties in their order.
    fn sort(&mut self, records: &mut [Record], earliest: u64, latest: u64) {
        let bucket_bits = (2 * records.len()).ilog2() + 1;
        let shift = (u64::BITS - (latest - earliest).leading_zeros()).saturating_sub(bucket_bits);
        let bucket = |deadline: u64| ((deadline - earliest) >> shift) as usize;

        self.buckets.clear();
        self.buckets.resize(bucket(latest) + 1, 0);
        let buckets = &mut self.buckets[..];
        for record in &*records {
            buckets[bucket(record.deadline)] += 1;
        }
        if shift > 0 && buckets.iter().fold(0, |all, count| all | count) > BUCKET_MAX {
            return records.sort_unstable_by_key(|record| (record.deadline, record.arrival));
        }
        // Each bucket's count becomes the place of its first record.
        let mut start = 0;
        for count in &mut *buckets {
            start += std::mem::replace(count, start);
        }
        self.unsorted.clear();
        self.unsorted.extend_from_slice(records);
        for record in &self.unsorted {
            let place = &mut buckets[bucket(record.deadline)];
            records[usize::from(*place)] = *record;
            *place += 1;
        }
        for mut at in 1..records.len() {
            while at > 0 && records[at].deadline < records[at - 1].deadline {
                records.swap(at, at - 1);
                at -= 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorting_matches_a_stable_sort_however_deadlines_cluster() {
        let (mut rng, mut sorter) = (fastrand::Rng::with_seed(1), Sorter::default());
        for _ in 0..500 {
            let (spread, gap) = (1 << rng.u32(..63), rng.u64(..1 << 62) >> rng.u32(..64));
            let mut records: Vec<_> = (0..1 << rng.u32(..12))
                .map(|arrival| Record {
                    deadline: u64::MAX - rng.u64(..spread) - gap * rng.u64(..3),
                    index: arrival,
                    arrival,
                })
                .collect();
            let mut expected = records.clone();
            expected.sort_by_key(|record| record.deadline);
            let span = [0, expected.len() - 1].map(|at| expected[at].deadline);
            sorter.sort(&mut records, span[0], span[1]);
            let index = |record: &Record| record.index;
            assert!(records.iter().map(index).eq(expected.iter().map(index)));
        }
    }
}
