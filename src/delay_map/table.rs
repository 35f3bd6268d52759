//! A `DelayQueue` with an index from id to key, which both maps are built on. Callers pass in each
//! id's hash, so that the shared map can compute it before taking its lock.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use tokio::time::Instant;

use super::index::{IdIndex, IndexEntry};
use super::outcome::{Cancel, Due, InsertError, Refusal};
use crate::delay_queue::clock::tick_after;
use crate::delay_queue::{DelayQueue, Expired, Key};
use crate::id_hash::IdHash;
use crate::wheel::{NotYet, WorkBudget};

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
    fn matches<K: Borrow<Q>, V>(&self, key: Key, queue: &DelayQueue<Item<K, V>>) -> bool {
        queue
            .get(&key)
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

impl<K: Eq> Item<K, ()> {
    pub fn lookup(&self) -> Lookup<'_, K> {
        let (id, hash) = (&self.id, self.hash);
        Lookup { id, hash }
    }

    pub fn with_value<V>(self, value: V) -> Item<K, V> {
        let Self { id, hash, .. } = self;
        Item { id, value, hash }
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

/// Removes the index entry of an item that has left the queue, and returns the item as a `Due`.
#[inline]
pub(super) fn deliver<K, V>(index: &mut IdIndex, expired: Expired<Item<K, V>>) -> Due<K, V> {
    let (key, deadline) = (expired.key(), expired.deadline());
    let Item { id, value, hash } = expired.into_inner();
    index.remove(hash, key);
    Due {
        key: id,
        value,
        deadline,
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
        let is_match = |key| lookup.matches(key, &self.queue);
        match (
            self.index.entry(self.queue.len(), hash, is_match),
            if_occupied,
        ) {
            (Ok(_), IfOccupied::Refuse) => Err(item.refuse(Refusal::Occupied)),
            (Ok(key), IfOccupied::Replace) => {
                self.queue.reset_tick(&key, deadline);
                let old = self.queue.get_mut(&key);
                Ok(old.map(|old| std::mem::replace(old, item)))
            }
            (Err(_), _) if self.queue.len() >= limit => Err(item.refuse(Refusal::Full { limit })),
            (Err(vacant), _) => {
                let key = self.queue.insert_tick(item, deadline);
                vacant.insert(IndexEntry { hash, key });
                Ok(None)
            }
        }
    }

    /// Adds an item whose id was just looked up and not found, and returns its key.
    pub fn insert_new(&mut self, item: Item<K, V>, timeout: Duration) -> Key {
        let (deadline, hash, len) = (self.tick(When::After(timeout)), item.hash, self.queue.len());
        let key = self.queue.insert_tick(item, deadline);
        if let Err(vacant) = self.index.entry(len, hash, |_| false) {
            vacant.insert(IndexEntry { hash, key });
        }
        key
    }

    /// The value of an item that is in the table.
    pub fn value_mut(&mut self, key: Key) -> &mut V {
        &mut self.queue.get_mut(&key).expect("a live key").value
    }

    #[inline]
    pub fn find<Q: Eq + ?Sized>(&self, lookup: &Lookup<'_, Q>) -> Option<Key>
    where
        K: Borrow<Q>,
    {
        self.index
            .find(lookup.hash, |key| lookup.matches(key, &self.queue))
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
        let is_match = |key| lookup.matches(key, &self.queue);
        let Some(entry) = self.index.find_entry(lookup.hash, is_match) else {
            return Cancel::NotFound;
        };
        let key = entry.key;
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
        self.reset_unless_overdue(lookup, |_, deadline| tick_after(deadline, by))
            .is_some()
    }

    #[inline]
    pub fn touch<Q: Eq + ?Sized>(
        &mut self,
        lookup: &Lookup<'_, Q>,
        timeout: Duration,
    ) -> Option<Key>
    where
        K: Borrow<Q>,
    {
        self.reset_unless_overdue(lookup, |now, _| tick_after(now, timeout))
    }

    /// `new_deadline` is given the time and the old deadline.
    #[inline]
    fn reset_unless_overdue<Q: Eq + ?Sized>(
        &mut self,
        lookup: &Lookup<'_, Q>,
        new_deadline: impl FnOnce(u64, u64) -> u64,
    ) -> Option<Key>
    where
        K: Borrow<Q>,
    {
        let now = self.queue.clock().now();
        self.find(lookup).filter(|key| {
            let deadline = self.queue.deadline_tick(key);
            deadline > now && self.queue.reset_tick(key, new_deadline(now, deadline))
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

    pub fn get_mut<Q: Eq + ?Sized>(&mut self, lookup: &Lookup<'_, Q>) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        Some(&mut self.queue.get_mut(&self.find(lookup)?)?.value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, Instant, &V)> {
        let items = self.queue.iter();
        items.map(|(_, deadline, item)| (&item.id, deadline, &item.value))
    }

    pub fn pop_first(&mut self, budget: WorkBudget) -> Result<Due<K, V>, NotYet> {
        Ok(deliver(&mut self.index, self.queue.pop_first(budget)?))
    }

    /// Hands each entry that is not kept to `discard`, once the table is rid of it.
    pub fn retain(
        &mut self,
        mut keep: impl FnMut(&K, &mut V) -> bool,
        mut discard: impl FnMut(Due<K, V>),
    ) {
        let keys: Vec<Key> = self.queue.iter().map(|(key, ..)| key).collect();
        for key in &keys {
            if (self.queue.get_mut(key)).is_some_and(|item| !keep(&item.id, &mut item.value)) {
                discard(deliver(&mut self.index, self.queue.remove(key)));
            }
        }
    }

    #[track_caller]
    pub fn reserve(&mut self, additional: usize) {
        self.queue.reserve(additional);
        self.index.reserve(self.queue.len(), additional);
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
        self.index.shrink_to_fit(self.queue.len());
    }
}
