//! A `DelayQueue` with an index from id to key, which both maps are built on. Callers pass in each
//! id's hash, so that the shared map can compute it before taking its lock.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use tokio::time::Instant;

use super::outcome::{Cancel, Due, InsertError, Refusal};
use crate::delay_queue::clock::tick_after;
use crate::delay_queue::{DelayQueue, Expired, Key};
use crate::id_hash::IdHash;

/// An id to look up, with its hash.
pub(super) struct Lookup<'a, Q: ?Sized> {
    id: &'a Q,
    hash: IdHash,
}

impl<'a, Q: Hash + Eq + ?Sized> Lookup<'a, Q> {
    #[inline]
    pub fn new(id: &'a Q, hasher: &impl BuildHasher) -> Self {
        let hash = IdHash::of(id, hasher);
        Self { id, hash }
    }
}

impl<Q: Eq + ?Sized> Lookup<'_, Q> {
    #[inline]
    fn matches<K: Borrow<Q>, V>(&self, entry: &IndexEntry, queue: &DelayQueue<Item<K, V>>) -> bool {
        entry.hash == self.hash
            && queue
                .get(&entry.key)
                .is_some_and(|item| item.id.borrow() == self.id)
    }
}

/// What the queue stores for each id.
pub(super) struct Item<K, V> {
    pub id: K,
    pub value: V,
    hash: IdHash,
}

impl<K: Hash, V> Item<K, V> {
    #[inline]
    pub fn new(id: K, value: V, hasher: &impl BuildHasher) -> Self {
        let hash = IdHash::of(&id, hasher);
        Self { id, value, hash }
    }
}

impl<K, V> Item<K, V> {
    pub fn refuse(self, refusal: Refusal) -> InsertError<K, V> {
        InsertError {
            refusal,
            key: self.id,
            value: self.value,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum When {
    After(Duration),
    At(Instant),
}

/// What an insert does when its id already has an entry.
#[derive(Clone, Copy)]
pub(super) enum IfOccupied {
    Replace,
    Refuse,
}

/// The id itself is stored only in the queue's item, which `key` finds.
pub(super) struct IndexEntry {
    hash: IdHash,
    key: Key,
}

/// Finds the queue's key for an id. It has exactly one entry for each item of the queue.
#[derive(Default)]
pub(super) struct IdIndex(HashTable<IndexEntry>);

impl IdIndex {
    /// Removes the index entry of an item that has left the queue, and returns the item as a `Due`.
    #[inline]
    pub fn deliver<K, V>(&mut self, expired: Expired<Item<K, V>>) -> Due<K, V> {
        let (key, deadline) = (expired.key(), expired.deadline());
        let Item { id, value, hash } = expired.into_inner();
        if let Ok(entry) = self.0.find_entry(hash.widen(), |entry| entry.key == key) {
            entry.remove();
        }
        Due {
            key: id,
            value,
            deadline,
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

pub(super) struct Table<K, V> {
    pub queue: DelayQueue<Item<K, V>>,
    pub index: IdIndex,
}

impl<K, V> Table<K, V> {
    pub fn new() -> Self {
        Self {
            queue: DelayQueue::new(),
            index: IdIndex::default(),
        }
    }

    #[inline]
    fn tick(&self, when: When) -> u64 {
        match when {
            When::After(timeout) => tick_after(self.queue.clock().now(), timeout),
            When::At(instant) => self.queue.clock().tick(instant),
        }
    }

    /// Returns the item that was replaced. A new id is refused once there are `limit` entries.
    #[inline]
    pub fn insert(
        &mut self,
        item: Item<K, V>,
        when: When,
        if_occupied: IfOccupied,
        limit: usize,
    ) -> Result<Option<Item<K, V>>, InsertError<K, V>>
    where
        K: Eq,
    {
        let (deadline, hash) = (self.tick(when), item.hash);
        let lookup = Lookup { id: &item.id, hash };
        let is_match = |entry: &IndexEntry| lookup.matches(entry, &self.queue);
        let rehash = |entry: &IndexEntry| entry.hash.widen();
        match (
            self.index.0.entry(hash.widen(), is_match, rehash),
            if_occupied,
        ) {
            (Entry::Occupied(_), IfOccupied::Refuse) => Err(item.refuse(Refusal::Occupied)),
            (Entry::Occupied(entry), IfOccupied::Replace) => {
                let key = entry.get().key;
                self.queue.reset_tick(&key, deadline);
                let old = self.queue.get_mut(&key);
                Ok(old.map(|old| std::mem::replace(old, item)))
            }
            (Entry::Vacant(_), _) if self.queue.len() >= limit => {
                Err(item.refuse(Refusal::Full { limit }))
            }
            (Entry::Vacant(entry), _) => {
                let key = self.queue.insert_tick(item, deadline);
                entry.insert(IndexEntry { hash, key });
                Ok(None)
            }
        }
    }

    #[inline]
    pub fn find<Q: Eq + ?Sized>(&self, lookup: &Lookup<'_, Q>) -> Option<Key>
    where
        K: Borrow<Q>,
    {
        let is_match = |entry: &IndexEntry| lookup.matches(entry, &self.queue);
        Some(self.index.0.find(lookup.hash.widen(), is_match)?.key)
    }

    /// Takes an item out if `may_take` accepts its deadline. The id is returned too, so that the
    /// shared map can drop it after releasing its lock.
    #[inline]
    fn take_if<Q: Eq + ?Sized>(
        &mut self,
        lookup: &Lookup<'_, Q>,
        may_take: impl FnOnce(u64) -> bool,
    ) -> Cancel<(K, V)>
    where
        K: Borrow<Q>,
    {
        let is_match = |entry: &IndexEntry| lookup.matches(entry, &self.queue);
        let Ok(entry) = self.index.0.find_entry(lookup.hash.widen(), is_match) else {
            return Cancel::NotFound;
        };
        let key = entry.get().key;
        if !may_take(self.queue.deadline_tick(&key)) {
            return Cancel::TooLate;
        }
        entry.remove();
        let item = self.queue.remove(&key).into_inner();
        Cancel::Cancelled((item.id, item.value))
    }

    #[inline]
    pub fn cancel<Q: Eq + ?Sized>(&mut self, lookup: &Lookup<'_, Q>) -> Cancel<(K, V)>
    where
        K: Borrow<Q>,
    {
        let now = self.queue.clock().now();
        self.take_if(lookup, |deadline| deadline > now)
    }

    #[inline]
    pub fn remove<Q: Eq + ?Sized>(&mut self, lookup: &Lookup<'_, Q>) -> Option<(K, V)>
    where
        K: Borrow<Q>,
    {
        match self.take_if(lookup, |_| true) {
            Cancel::Cancelled(entry) => Some(entry),
            Cancel::TooLate | Cancel::NotFound => None,
        }
    }

    pub fn reset<Q: Eq + ?Sized>(&mut self, lookup: &Lookup<'_, Q>, when: When) -> bool
    where
        K: Borrow<Q>,
    {
        let deadline = self.tick(when);
        self.find(lookup)
            .is_some_and(|key| self.queue.reset_tick(&key, deadline))
    }

    pub fn postpone<Q: Eq + ?Sized>(&mut self, lookup: &Lookup<'_, Q>, by: Duration) -> bool
    where
        K: Borrow<Q>,
    {
        self.find(lookup).is_some_and(|key| {
            let deadline = self.queue.deadline_tick(&key);
            deadline > self.queue.clock().now()
                && self.queue.reset_tick(&key, tick_after(deadline, by))
        })
    }

    pub fn get<Q: Eq + ?Sized>(&self, lookup: &Lookup<'_, Q>) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        Some(&self.queue.get(&self.find(lookup)?)?.value)
    }

    pub fn deadline<Q: Eq + ?Sized>(&self, lookup: &Lookup<'_, Q>) -> Option<Instant>
    where
        K: Borrow<Q>,
    {
        Some(self.queue.deadline(&self.find(lookup)?))
    }

    /// Moves every entry to a new table. This one keeps its `Sleep` and its consumer.
    pub fn take(&mut self) -> Self {
        Self {
            queue: self.queue.take(),
            index: std::mem::take(&mut self.index),
        }
    }

    pub fn compact(&mut self) {
        self.queue.compact();
        self.index.0.shrink_to_fit(|entry| entry.hash.widen());
    }
}
