//! The slab, an array that stores each entry at a stable index, and the keys that name entries.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU32;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::vacancies::{Vacancies, WORD};
use crate::chunked::Chunked;

/// Names one entry of a [`Wheel`](super::Wheel) or a [`DelayQueue`](crate::DelayQueue).
///
/// A key is 8 bytes, as is `Option<Key>`. It stays valid through resets and compaction, until
/// its entry is removed or delivered. After that it finds nothing, and so does a key from before
/// `clear` or from another queue.
///
/// # Collisions
///
/// A key holds an index and a 31-bit stamp, which each queue counts up from a random start. A stale
/// key finds an entry only if that entry took the same index a multiple of 2³¹ inserts later. A
/// key from another queue finds one with odds of 1 in 2³¹.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    index: u32,
    stamp: NonZeroU32,
}

/// Record positions are `u32`, and partly empty blocks use up several positions for each entry, so
/// the limit is well below `u32::MAX`.
pub(crate) const MAX_ENTRIES: usize = (1 << 30) - 1;

/// The stamp of an entry that compaction has moved to another index. Every key's stamp is odd, so
/// the entry is then found only through `Forwarding`.
const MOVED: NonZeroU32 = NonZeroU32::new(2).unwrap();

pub(super) struct Entry<T> {
    pub deadline: u64,
    stamp: NonZeroU32,
    /// Where its record is, in a block, a run or the heap. It is atomic only so that `peek`, which
    /// has a shared reference, can sort. The lock on the `Order` is what guards it.
    position: AtomicU32,
    pub value: T,
}

impl<T> Entry<T> {
    #[inline(always)]
    pub fn position(&self) -> u32 {
        self.position.load(Relaxed)
    }

    #[inline(always)]
    pub fn set_position(&self, position: u32) {
        self.position.store(position, Relaxed);
    }
}

/// The memory that one moved entry costs in the two tables of `Forwarding`, at their lowest load
/// factor.
const FORWARDING_BYTES: usize = 60;

const FORWARDED: &str = "a forwarding address for each moved entry";

/// Maps the key of each entry that compaction moved to its new index, and back.
#[derive(Default)]
struct Forwarding {
    index_of: HashMap<Key, u32>,
    key_of: HashMap<u32, Key>,
}

pub(super) struct Slab<T> {
    entries: Chunked<Option<Entry<T>>>,
    vacancies: Vacancies,
    len: usize,
    /// Goes up by two at each insert.
    last_stamp: u32,
    moved: Option<Box<Forwarding>>,
}

impl<T> Slab<T> {
    pub fn new() -> Self {
        Self {
            entries: Chunked::default(),
            vacancies: Vacancies::new(),
            len: 0,
            last_stamp: RandomState::new().hash_one(()) as u32,
            moved: None,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.entries.capacity()
    }

    #[track_caller]
    pub fn reserve(&mut self, additional: usize) {
        assert!(
            additional <= MAX_ENTRIES - self.len,
            "max queue capacity exceeded"
        );
        let new_places = additional.saturating_sub(self.entries.len() - self.len);
        self.entries.reserve(new_places);
        self.vacancies.reserve(new_places);
    }

    /// Returns the new entry's key and index. `position_for` is given the index.
    #[inline(always)]
    #[track_caller]
    pub fn insert(
        &mut self,
        deadline: u64,
        value: T,
        position_for: impl FnOnce(u32) -> u32,
    ) -> (Key, u32) {
        if !self.vacancies.has_one_at_hand() {
            self.find_vacancies();
        }
        let index = self.vacancies.take();
        self.last_stamp = self.last_stamp.wrapping_add(2);
        self.len += 1;
        let stamp = NonZeroU32::MIN | self.last_stamp;
        self.entries[index as usize] = Some(Entry {
            deadline,
            stamp,
            position: AtomicU32::new(position_for(index)),
            value,
        });
        (Key { index, stamp }, index)
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn find_vacancies(&mut self) {
        if !self.vacancies.refill() {
            let start = self.entries.len();
            assert!(start < MAX_ENTRIES, "max entries exceeded");
            self.entries.extend_by_up_to(WORD.min(MAX_ENTRIES - start));
            self.vacancies.refill_with(start..self.entries.len());
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, index: u32) -> (Key, Entry<T>) {
        self.remove_if(index, |_| true).expect("a live index")
    }

    /// Takes out the entry at `index`, if there is one and it passes `test`.
    #[inline(always)]
    pub fn remove_if(
        &mut self,
        index: u32,
        test: impl FnOnce(&Entry<T>) -> bool,
    ) -> Option<(Key, Entry<T>)> {
        let entry = self.take_if(index, test)?;
        let key = match entry.stamp {
            MOVED => self.forget_move(index),
            stamp => Key { index, stamp },
        };
        Some((key, entry))
    }

    /// As `find` and then `remove`, with one lookup. The fewer instructions a cancel takes, the more
    /// of their cache misses the CPU overlaps.
    #[inline(always)]
    pub fn remove_by_key(&mut self, key: &Key) -> Option<Entry<T>> {
        match self.take_if(key.index, |entry| entry.stamp == key.stamp) {
            Some(entry) => Some(entry),
            None => Some(self.remove(self.find_moved(key)?).1),
        }
    }

    #[inline(always)]
    fn take_if(&mut self, index: u32, test: impl FnOnce(&Entry<T>) -> bool) -> Option<Entry<T>> {
        let place = self.entries.get_mut(index as usize)?;
        let entry = place.take_if(|entry| test(entry))?;
        self.len -= 1;
        self.vacancies.mark_vacant(index);
        Some(entry)
    }

    /// As `find` and then `entry_mut`, with one lookup. `change` is given the index too.
    #[inline(always)]
    pub fn update<R>(
        &mut self,
        key: &Key,
        change: impl FnOnce(u32, &mut Entry<T>) -> R,
    ) -> Option<R> {
        let (index, entry) = match self.entries.get_mut(key.index as usize) {
            Some(Some(entry)) if entry.stamp == key.stamp => (key.index, entry),
            _ => {
                let index = self.find_moved(key)?;
                (index, self.entry_mut(index))
            }
        };
        Some(change(index, entry))
    }

    #[cold]
    #[inline(never)]
    fn forget_move(&mut self, index: u32) -> Key {
        let moved = self.moved.as_mut().expect(FORWARDED);
        let key = moved.key_of.remove(&index).expect(FORWARDED);
        moved.index_of.remove(&key);
        self.moved.take_if(|moved| moved.key_of.is_empty());
        key
    }

    /// The index of the entry that `key` names, if it still lives.
    #[inline(always)]
    pub fn find(&self, key: &Key) -> Option<u32> {
        match self.entries.get(key.index as usize) {
            Some(entry) if entry.as_ref().map(|e| e.stamp) == Some(key.stamp) => Some(key.index),
            _ => self.find_moved(key),
        }
    }

    #[cold]
    #[inline(never)]
    fn find_moved(&self, key: &Key) -> Option<u32> {
        self.moved.as_ref()?.index_of.get(key).copied()
    }

    #[inline]
    pub fn key(&self, index: u32) -> Key {
        match self.entry(index).stamp {
            MOVED => self.moved.as_ref().expect(FORWARDED).key_of[&index],
            stamp => Key { index, stamp },
        }
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&Entry<T>> {
        self.entries.get(index as usize)?.as_ref()
    }

    #[inline(always)]
    pub fn entry(&self, index: u32) -> &Entry<T> {
        self.get(index).expect("a live index")
    }

    #[inline(always)]
    pub fn entry_mut(&mut self, index: u32) -> &mut Entry<T> {
        self.entries[index as usize].as_mut().expect("a live index")
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Entry<T>)> {
        (0..)
            .zip(self.entries.iter())
            .filter_map(|(index, entry)| entry.as_ref().map(|entry| (self.key(index), entry)))
    }

    /// The values are dropped last, so a `Drop` that panics leaves the slab consistent.
    pub fn clear(&mut self) {
        self.vacancies.clear();
        self.len = 0;
        self.moved = None;
        self.entries.clear();
    }

    /// Moves the last entries into the first vacancies.
    pub fn close_gaps(&mut self) {
        let mut to = 0;
        for from in self.cheapest_length() as u32..self.entries.len() as u32 {
            if self.entries[from as usize].is_none() {
                continue;
            }
            while self.entries[to as usize].is_some() {
                to += 1;
            }
            let key = self.key(from);
            let moved = self.moved.get_or_insert_default();
            moved.key_of.remove(&from);
            moved.key_of.insert(to, key);
            moved.index_of.insert(key, to);
            self.entries[to as usize] = self.entries[from as usize].take();
            self.entry_mut(to).stamp = MOVED;
        }
        self.shrink_to_fit();
    }

    /// The slab length that needs the least memory, given that each entry beyond it must move and
    /// then costs `FORWARDING_BYTES`.
    fn cheapest_length(&self) -> usize {
        let mut addresses = 0;
        let costs = (self.len..=self.entries.len()).rev().map(|length| {
            addresses += usize::from(self.entries.get(length).is_some_and(Option::is_some));
            let bytes = length * size_of::<Option<Entry<T>>>() + addresses * FORWARDING_BYTES;
            (bytes, length)
        });
        costs.min().map_or(0, |(_, length)| length)
    }

    pub fn shrink_to_fit(&mut self) {
        let last = (0..self.entries.len()).rfind(|&index| self.entries[index].is_some());
        let places = last.map_or(0, |last| last + 1);
        while self.entries.len() > places {
            self.entries.pop();
        }
        self.entries.shrink_to_fit();
        self.vacancies = Vacancies::none_of(places);
        for index in (0..places)
            .rev()
            .filter(|&index| self.entries[index].is_none())
        {
            self.vacancies.mark_vacant(index as u32);
        }
        if let Some(moved) = &mut self.moved {
            moved.index_of.shrink_to_fit();
            moved.key_of.shrink_to_fit();
        }
    }
}

#[cfg(test)]
impl<T> Slab<T> {
    pub fn skip_to_last_stamps(&mut self, left: u32) {
        self.last_stamp = u32::MAX - left;
    }

    pub fn check(&self) {
        let vacant = (0..)
            .zip(self.entries.iter())
            .filter(|(_, entry)| entry.is_none());
        let listed = self.vacancies.listed();
        assert_eq!(listed.len(), self.entries.len() - self.len);
        assert!(vacant.map(|(index, _)| index).eq(listed));

        let mut moved = 0;
        for (index, entry) in (0..).zip(self.entries.iter()) {
            if entry.as_ref().is_some_and(|e| e.stamp == MOVED) {
                assert_eq!(self.find(&self.key(index)), Some(index));
                moved += 1;
            }
        }
        let addresses = self.moved.as_ref();
        let addresses = addresses.map(|m| (m.index_of.len(), m.key_of.len()));
        assert_eq!(addresses, (moved > 0).then_some((moved, moved)));
    }
}
