//! Ids on top of a `DelayQueue`. It is handed each id's hash, so that the shared map can work
//! that out before it takes its lock.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use tokio::time::Instant;

use super::outcome::{Cancel, Due, InsertError, Refusal};
use crate::delay_queue::clock::later;
use crate::delay_queue::{DelayQueue, Expired, Key};
use crate::id_hash::IdHash;

/// An id to look up, with its hash.
pub(super) struct Probe<'a, Q: ?Sized> {
    id: &'a Q,
    hash: IdHash,
}

impl<'a, Q: Hash + Eq + ?Sized> Probe<'a, Q> {
    #[inline]
    pub fn new(id: &'a Q, hasher: &impl BuildHasher) -> Self {
        let hash = IdHash::of(id, hasher);
        Self { id, hash }
    }
}

impl<Q: Eq + ?Sized> Probe<'_, Q> {
    #[inline]
    fn matches<K: Borrow<Q>, V>(&self, link: &Link, queue: &DelayQueue<Item<K, V>>) -> bool {
        link.hash == self.hash
            && queue
                .get(&link.key)
                .is_some_and(|item| item.id.borrow() == self.id)
    }
}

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

/// What an insert does when its id is taken.
#[derive(Clone, Copy)]
pub(super) enum IfTaken {
    Replace,
    Refuse,
}

pub(super) struct Link {
    hash: IdHash,
    key: Key,
}

/// One link for each item of the queue.
#[derive(Default)]
pub(super) struct Links(HashTable<Link>);

impl Links {
    /// Forgets an item that has left the queue.
    #[inline]
    pub fn deliver<K, V>(&mut self, expired: Expired<Item<K, V>>) -> Due<K, V> {
        let (key, deadline) = (expired.key(), expired.deadline());
        let Item { id, value, hash } = expired.into_inner();
        if let Ok(link) = self.0.find_entry(hash.widen(), |link| link.key == key) {
            link.remove();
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
    pub links: Links,
}

impl<K, V> Table<K, V> {
    pub fn new() -> Self {
        Self {
            queue: DelayQueue::new(),
            links: Links::default(),
        }
    }

    #[inline]
    fn tick(&self, when: When) -> u64 {
        match when {
            When::After(timeout) => later(self.queue.clock().now(), timeout),
            When::At(instant) => self.queue.clock().tick(instant),
        }
    }

    /// Returns the item that was replaced. A new id is refused once there are `limit` entries.
    #[inline]
    pub fn insert(
        &mut self,
        item: Item<K, V>,
        when: When,
        if_taken: IfTaken,
        limit: usize,
    ) -> Result<Option<Item<K, V>>, InsertError<K, V>>
    where
        K: Eq,
    {
        let (deadline, hash) = (self.tick(when), item.hash);
        let probe = Probe { id: &item.id, hash };
        let is_match = |link: &Link| probe.matches(link, &self.queue);
        let rehash = |link: &Link| link.hash.widen();
        match (self.links.0.entry(hash.widen(), is_match, rehash), if_taken) {
            (Entry::Occupied(_), IfTaken::Refuse) => Err(item.refuse(Refusal::Occupied)),
            (Entry::Occupied(link), IfTaken::Replace) => {
                let key = link.get().key;
                self.queue.reset_tick(&key, deadline);
                let old = self.queue.get_mut(&key);
                Ok(old.map(|old| std::mem::replace(old, item)))
            }
            (Entry::Vacant(_), _) if self.queue.len() >= limit => {
                Err(item.refuse(Refusal::Full { limit }))
            }
            (Entry::Vacant(link), _) => {
                let key = self.queue.insert_tick(item, deadline);
                link.insert(Link { hash, key });
                Ok(None)
            }
        }
    }

    #[inline]
    pub fn find<Q: Eq + ?Sized>(&self, probe: &Probe<'_, Q>) -> Option<Key>
    where
        K: Borrow<Q>,
    {
        let is_match = |link: &Link| probe.matches(link, &self.queue);
        Some(self.links.0.find(probe.hash.widen(), is_match)?.key)
    }

    /// Takes an item out if `in_time` accepts its deadline. The id comes too, so that a caller
    /// can drop it outside a lock.
    #[inline]
    fn take_if<Q: Eq + ?Sized>(
        &mut self,
        probe: &Probe<'_, Q>,
        in_time: impl FnOnce(u64) -> bool,
    ) -> Cancel<(K, V)>
    where
        K: Borrow<Q>,
    {
        let is_match = |link: &Link| probe.matches(link, &self.queue);
        let Ok(link) = self.links.0.find_entry(probe.hash.widen(), is_match) else {
            return Cancel::NotFound;
        };
        let key = link.get().key;
        if !in_time(self.queue.deadline_tick(&key)) {
            return Cancel::TooLate;
        }
        link.remove();
        let item = self.queue.remove(&key).into_inner();
        Cancel::Cancelled((item.id, item.value))
    }

    #[inline]
    pub fn cancel<Q: Eq + ?Sized>(&mut self, probe: &Probe<'_, Q>) -> Cancel<(K, V)>
    where
        K: Borrow<Q>,
    {
        let now = self.queue.clock().now();
        self.take_if(probe, |deadline| deadline > now)
    }

    #[inline]
    pub fn remove<Q: Eq + ?Sized>(&mut self, probe: &Probe<'_, Q>) -> Option<(K, V)>
    where
        K: Borrow<Q>,
    {
        match self.take_if(probe, |_| true) {
            Cancel::Cancelled(entry) => Some(entry),
            Cancel::TooLate | Cancel::NotFound => None,
        }
    }

    pub fn reset<Q: Eq + ?Sized>(&mut self, probe: &Probe<'_, Q>, when: When) -> bool
    where
        K: Borrow<Q>,
    {
        let deadline = self.tick(when);
        self.find(probe)
            .is_some_and(|key| self.queue.reset_tick(&key, deadline))
    }

    pub fn postpone<Q: Eq + ?Sized>(&mut self, probe: &Probe<'_, Q>, by: Duration) -> bool
    where
        K: Borrow<Q>,
    {
        self.find(probe).is_some_and(|key| {
            let deadline = self.queue.deadline_tick(&key);
            deadline > self.queue.clock().now() && self.queue.reset_tick(&key, later(deadline, by))
        })
    }

    pub fn get<Q: Eq + ?Sized>(&self, probe: &Probe<'_, Q>) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        Some(&self.queue.get(&self.find(probe)?)?.value)
    }

    pub fn deadline<Q: Eq + ?Sized>(&self, probe: &Probe<'_, Q>) -> Option<Instant>
    where
        K: Borrow<Q>,
    {
        Some(self.queue.deadline(&self.find(probe)?))
    }

    /// Moves every entry to a new table. This one keeps its `Sleep` and its consumer.
    pub fn take(&mut self) -> Self {
        Self {
            queue: self.queue.take(),
            links: std::mem::take(&mut self.links),
        }
    }

    pub fn compact(&mut self) {
        self.queue.compact();
        self.links.0.shrink_to_fit(|link| link.hash.widen());
    }
}
