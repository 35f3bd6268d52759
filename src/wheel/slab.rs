//! The slab, an array that stores each entry at a stable index, and the keys that name entries.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU32;

/// Names one entry of a [`Wheel`](super::Wheel) or a [`DelayQueue`](crate::DelayQueue).
///
/// A key is 8 bytes, as is `Option<Key>`. It stays valid through resets and compaction, until
/// its entry is removed or delivered. After that it finds nothing, and so does a key from before
/// `clear` or from another queue.
///
/// # Collisions
///
/// A key holds an index and a 31-bit stamp, which each queue counts up from a random start. A stale
/// key finds an entry only if that entry took the same index a multiple of 2³¹ − 1 inserts later. A
/// key from another queue finds one with odds of 1 in 2³¹.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    index: u32,
    stamp: NonZeroU32,
}

/// Record positions are `u32`, and partly empty blocks use up several positions for each entry, so
/// the limit is well below `u32::MAX`.
pub(crate) const MAX_ENTRIES: usize = (1 << 30) - 1;

/// Set in an entry's stamp once compaction has moved it to another index. No key has this bit, so
/// the entry is then found only through `Forwarding`.
const MOVED: u32 = 1 << 31;

pub(super) struct Entry<T> {
    pub deadline: u64,
    stamp: NonZeroU32,
    /// Where its record is: in the heap if the deadline is behind the cursor, otherwise
    /// in the blocks.
    pub position: u32,
    pub value: T,
}

/// The memory that one moved entry costs in the two tables of `Forwarding`, at their lowest load
/// factor.
const FORWARDING_BYTES: usize = 60;

/// Maps the key of each entry that compaction moved to its new index, and back.
#[derive(Default)]
struct Forwarding {
    index_of: HashMap<Key, u32>,
    key_of: HashMap<u32, Key>,
}

pub(super) struct Slab<T> {
    entries: Vec<Option<Entry<T>>>,
    /// One bit for each vacant entry. With a free list instead, each insert would wait for a cache
    /// miss to learn the next vacancy.
    vacant: Vec<u64>,
    /// The indices of the words of `vacant` that are not zero, so that an insert never scans.
    vacant_words: Vec<u32>,
    len: usize,
    next_stamp: NonZeroU32,
    moved: Option<Box<Forwarding>>,
}

impl<T> Slab<T> {
    pub fn new() -> Self {
        let random = RandomState::new().hash_one(()) as u32;
        Self {
            entries: Vec::new(),
            vacant: Vec::new(),
            vacant_words: Vec::new(),
            len: 0,
            next_stamp: NonZeroU32::new(random & !MOVED).unwrap_or(NonZeroU32::MIN),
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
        let vacancies = self.entries.len() - self.len;
        self.entries.reserve(additional.saturating_sub(vacancies));
    }

    /// Returns the new entry's key and index. The caller sets its position.
    #[inline(always)]
    #[track_caller]
    pub fn insert(&mut self, deadline: u64, value: T) -> (Key, u32) {
        let stamp = self.next_stamp;
        self.next_stamp = NonZeroU32::new((stamp.get() + 1) & !MOVED).unwrap_or(NonZeroU32::MIN);
        let entry = Some(Entry {
            deadline,
            stamp,
            position: 0,
            value,
        });
        let index = match self.take_vacancy() {
            Some(index) => {
                self.entries[index as usize] = entry;
                index
            }
            None => {
                let index = self.entries.len();
                assert!(index < MAX_ENTRIES, "max entries exceeded");
                if index.is_multiple_of(64) {
                    push_cold(&mut self.vacant, 0);
                }
                self.entries.push(entry);
                index as u32
            }
        };
        self.len += 1;
        (Key { index, stamp }, index)
    }

    #[inline]
    fn take_vacancy(&mut self) -> Option<u32> {
        let &word = self.vacant_words.last()?;
        let bits = &mut self.vacant[word as usize];
        let index = word * 64 + bits.trailing_zeros();
        *bits &= *bits - 1;
        if *bits == 0 {
            self.vacant_words.pop();
        }
        Some(index)
    }

    #[inline]
    fn mark_vacant(&mut self, index: u32) {
        let bits = &mut self.vacant[index as usize / 64];
        if *bits == 0 {
            push_cold(&mut self.vacant_words, index / 64);
        }
        *bits |= 1 << (index % 64);
    }

    #[inline(always)]
    pub fn remove(&mut self, index: u32) -> (Key, Entry<T>) {
        let entry = self.entries[index as usize].take().expect("a live index");
        self.len -= 1;
        self.mark_vacant(index);
        let stamp = entry.stamp;
        if stamp.get() & MOVED == 0 {
            (Key { index, stamp }, entry)
        } else {
            (self.forget_move(index), entry)
        }
    }

    #[cold]
    #[inline(never)]
    fn forget_move(&mut self, index: u32) -> Key {
        let key = self.key(index);
        if let Some(moved) = &mut self.moved {
            moved.key_of.remove(&index);
            moved.index_of.remove(&key);
        }
        self.moved.take_if(|moved| moved.key_of.is_empty());
        key
    }

    /// The index of the entry that `key` names, if it still lives.
    #[inline]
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

    pub fn key(&self, index: u32) -> Key {
        let moved = self.moved.as_ref().and_then(|m| m.key_of.get(&index));
        moved.copied().unwrap_or_else(|| Key {
            index,
            stamp: self.entry(index).stamp,
        })
    }

    #[inline]
    pub fn entry(&self, index: u32) -> &Entry<T> {
        self.entries[index as usize].as_ref().expect("a live index")
    }

    #[inline]
    pub fn entry_mut(&mut self, index: u32) -> &mut Entry<T> {
        self.entries[index as usize].as_mut().expect("a live index")
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Entry<T>)> {
        (0..)
            .zip(&self.entries)
            .filter_map(|(index, entry)| entry.as_ref().map(|entry| (self.key(index), entry)))
    }

    /// Empties the slab. The values are dropped with the result, so a `Drop` that panics finds the
    /// wheel already consistent.
    pub fn take_all(&mut self) -> impl Sized {
        self.vacant.clear();
        self.vacant_words.clear();
        self.len = 0;
        self.moved = None;
        self.entries.drain(..)
    }

    /// Moves the last entries into the first vacancies, telling `on_move` each new index.
    pub fn close_gaps(&mut self, mut on_move: impl FnMut(u32, &Entry<T>)) {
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
            self.entries.swap(from as usize, to as usize);
            let entry = self.entry_mut(to);
            entry.stamp |= MOVED;
            on_move(to, entry);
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
        let last = self.entries.iter().rposition(Option::is_some);
        self.entries.truncate(last.map_or(0, |last| last + 1));
        self.entries.shrink_to_fit();
        self.vacant = vec![0; self.entries.len().div_ceil(64)];
        self.vacant_words = Vec::new();
        for index in (0..self.entries.len()).rev() {
            if self.entries[index].is_none() {
                self.mark_vacant(index as u32);
            }
        }
        if let Some(moved) = &mut self.moved {
            moved.index_of.shrink_to_fit();
            moved.key_of.shrink_to_fit();
        }
    }
}

/// `Vec::push`, kept out of line so that it does not enlarge the hot paths that rarely need it.
#[cold]
#[inline(never)]
fn push_cold<T>(list: &mut Vec<T>, item: T) {
    list.push(item);
}

#[cfg(test)]
impl<T> Slab<T> {
    pub fn skip_to_last_stamps(&mut self, left: u32) {
        self.next_stamp = NonZeroU32::new(MOVED - left).unwrap();
    }

    pub fn check(&self) {
        assert_eq!(self.vacant.len(), self.entries.len().div_ceil(64));
        let vacancies: u32 = self.vacant.iter().map(|bits| bits.count_ones()).sum();
        assert_eq!(vacancies as usize, self.entries.len() - self.len);
        let mut listed = self.vacant_words.clone();
        listed.sort_unstable();
        let non_zero = (0..).zip(&self.vacant).filter(|(_, bits)| **bits != 0);
        assert!(non_zero.map(|(word, _)| word).eq(listed));

        let mut moved = 0;
        for (index, entry) in (0..).zip(&self.entries) {
            let vacant = self.vacant[index as usize / 64] >> (index % 64) & 1 == 1;
            assert_eq!(vacant, entry.is_none());
            if entry.as_ref().is_some_and(|e| e.stamp.get() & MOVED != 0) {
                assert_eq!(self.find(&self.key(index)), Some(index));
                moved += 1;
            }
        }
        let addresses = self.moved.as_ref();
        let addresses = addresses.map(|m| (m.index_of.len(), m.key_of.len()));
        assert_eq!(addresses, (moved > 0).then_some((moved, moved)));
    }
}
