//! Delay queues that are addressed by your own ids.

mod consume;
mod index;
mod outcome;
mod shared;
mod table;

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

use tokio::time::Instant;

pub use consume::{Drain, NextDue};
pub use outcome::{Cancel, Due, InsertError};
pub use shared::SharedDelayMap;
use table::{IfOccupied, Item, Lookup, Table, When};

/// A [`DelayQueue`](crate::DelayQueue) whose entries are found by an id, such as an order's.
///
/// It keeps all of the queue's [promises](crate::DelayQueue#promises). An id has one entry at
/// most, is stored once and need not be `Clone`. The default hasher resists chosen keys, since
/// ids often come from requests. To share a map between tasks, see [`SharedDelayMap`].
///
/// ```
/// use std::time::Duration;
///
/// use duewheel::{Cancel, DelayMap};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let mut unpaid = DelayMap::new();
/// unpaid.insert("A1".to_owned(), 3, Duration::from_secs(1800));
/// unpaid.insert("B2".to_owned(), 5, Duration::from_secs(1800));
/// assert_eq!(unpaid.cancel("A1"), Cancel::Cancelled(3));
///
/// let due = unpaid.next_due().await;
/// assert_eq!((due.key.as_str(), due.value), ("B2", 5));
/// # }
/// ```
pub struct DelayMap<K, V, S = RandomState> {
    table: Table<K, V>,
    hasher: S,
}

impl<K, V> DelayMap<K, V> {
    /// Creates an empty map, without allocating.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates an empty map with room for `capacity` entries.
    ///
    /// # Panics
    ///
    /// If `capacity` is over 2³⁰ − 1.
    #[must_use]
    #[track_caller]
    pub fn with_capacity(capacity: usize) -> Self {
        let mut map = Self::new();
        map.reserve(capacity);
        map
    }
}

impl<K, V, S> DelayMap<K, V, S> {
    /// Creates an empty map that hashes ids with `hasher`.
    #[must_use]
    pub fn with_hasher(hasher: S) -> Self {
        Self {
            table: Table::new(),
            hasher,
        }
    }

    /// The number of entries, overdue ones included.
    pub fn len(&self) -> usize {
        self.table.queue.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.table.queue.is_empty()
    }

    /// The id of the entry that comes out next, due or not.
    ///
    /// This takes amortised constant time: see [`Wheel::peek`](crate::wheel::Wheel::peek).
    pub fn peek(&self) -> Option<&K> {
        let queue = &self.table.queue;
        Some(&queue.get(&queue.peek()?)?.id)
    }

    /// The deadline of the entry that [`peek`](Self::peek) names, at the same cost.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.table.queue.next_deadline()
    }

    /// Every entry's id, deadline and value, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, Instant, &V)> {
        self.table.iter()
    }

    /// Drops every entry, and keeps the capacity.
    pub fn clear(&mut self) {
        drop(self.drain());
    }

    /// Drops the entries for which `keep` returns `false`, overdue ones included. It visits them in no
    /// particular order.
    pub fn retain(&mut self, keep: impl FnMut(&K, &mut V) -> bool) {
        self.table.retain(keep, drop);
    }

    /// Makes room for `additional` more entries. Growth never makes a call slow, so this saves only
    /// a little time in all.
    ///
    /// # Panics
    ///
    /// If that would be more than 2³⁰ − 1 in all.
    #[track_caller]
    pub fn reserve(&mut self, additional: usize) {
        self.table.reserve(additional);
    }

    /// Gives back the memory of entries that are gone.
    ///
    /// This takes time in proportion to the most entries held since the last call.
    pub fn compact(&mut self) {
        self.table.compact();
    }
}

impl<K: Hash + Eq, V, S: BuildHasher> DelayMap<K, V, S> {
    /// Adds an entry that is due after `timeout`. If the id has one, even an overdue one, its
    /// value and deadline are replaced and the old value is returned.
    ///
    /// # Panics
    ///
    /// If the map already holds 2³⁰ − 1 entries.
    pub fn insert(&mut self, key: K, value: V, timeout: Duration) -> Option<V> {
        // With no limit, a replacing insert is never refused.
        self.put(key, value, When::After(timeout), IfOccupied::Replace)
            .ok()?
    }

    /// As [`insert`](Self::insert), with a deadline that may be in the past.
    ///
    /// # Panics
    ///
    /// If the map already holds 2³⁰ − 1 entries.
    pub fn insert_at(&mut self, key: K, value: V, when: Instant) -> Option<V> {
        self.put(key, value, When::At(when), IfOccupied::Replace)
            .ok()?
    }

    /// Adds an entry that is due after `timeout`, unless the id has one.
    ///
    /// # Errors
    ///
    /// If the id has an entry, which is left as it is.
    ///
    /// # Panics
    ///
    /// If the map already holds 2³⁰ − 1 entries.
    pub fn try_insert(
        &mut self,
        key: K,
        value: V,
        timeout: Duration,
    ) -> Result<(), InsertError<K, V>> {
        self.put(key, value, When::After(timeout), IfOccupied::Refuse)
            .map(drop)
    }

    /// The id's value, to change in place. If it has no entry, one is added with the value from
    /// `make`, due after `timeout`. An entry that exists keeps its deadline, even if it is overdue, so
    /// what is added to its value is delivered with it.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
    /// let mut digests = duewheel::DelayMap::new();
    /// for event in ["liked", "replied"] {
    ///     digests.get_or_insert_with("ada", Duration::from_secs(60), Vec::new).push(event);
    /// }
    /// assert_eq!(digests.next_due().await.value, ["liked", "replied"]);
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If the id is new and the map already holds 2³⁰ − 1 entries.
    pub fn get_or_insert_with(
        &mut self,
        key: K,
        timeout: Duration,
        make: impl FnOnce() -> V,
    ) -> &mut V {
        let item = Item::new(key, (), &self.hasher);
        let key = match self.table.find(&item.lookup()) {
            Some(key) => key,
            None => self.table.insert_new(item.with_value(make()), timeout),
        };
        self.table.value_mut(key)
    }

    #[inline]
    fn put(
        &mut self,
        key: K,
        value: V,
        when: When,
        if_occupied: IfOccupied,
    ) -> Result<Option<V>, InsertError<K, V>> {
        let item = Item::new(key, value, &self.hasher);
        let old = self.table.insert(item, when, if_occupied, usize::MAX)?;
        Ok(old.map(|old| old.value))
    }

    /// Takes an entry out if its deadline has not passed. This settles the race between a payment
    /// and its timeout: an entry is either cancelled or delivered, however far behind the
    /// consumer is.
    pub fn cancel<Q>(&mut self, key: &Q) -> Cancel<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let outcome = self.table.cancel(&Lookup::new(key, &self.hasher));
        outcome.map(|(_, value)| value)
    }

    /// Takes an entry out, even if it is overdue.
    pub fn remove<Q>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let entry = self.table.remove(&Lookup::new(key, &self.hasher));
        entry.map(|(_, value)| value)
    }

    /// Makes an entry due after `timeout` from now, even if it is overdue. Returns `false` if
    /// there is none.
    pub fn reset<Q>(&mut self, key: &Q, timeout: Duration) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.table
            .reset(&Lookup::new(key, &self.hasher), When::After(timeout))
    }

    /// Makes an entry due at `when`, even if it is overdue. Returns `false` if there is none.
    pub fn reset_at<Q>(&mut self, key: &Q, when: Instant) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.table
            .reset(&Lookup::new(key, &self.hasher), When::At(when))
    }

    /// Makes an entry due after `timeout` from now, as activity does to an idle session. Returns
    /// `false`, and changes nothing, if there is none or it is overdue. So unlike
    /// [`reset`](Self::reset), it never revives a session that has expired.
    pub fn touch<Q>(&mut self, key: &Q, timeout: Duration) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let lookup = Lookup::new(key, &self.hasher);
        self.table.touch(&lookup, timeout).is_some()
    }

    /// As [`touch`](Self::touch), and then changes the value in place and returns what `change` does.
    /// Returns `None`, and changes nothing, if there is no entry or it is overdue.
    pub fn touch_and_update<Q, R>(
        &mut self,
        key: &Q,
        timeout: Duration,
        change: impl FnOnce(&mut V) -> R,
    ) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let key = self.table.touch(&Lookup::new(key, &self.hasher), timeout)?;
        Some(change(self.table.value_mut(key)))
    }

    /// Adds `by` to an entry's deadline. Returns `false`, and changes nothing, if there is none
    /// or it is overdue.
    pub fn postpone<Q>(&mut self, key: &Q, by: Duration) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.table.postpone(&Lookup::new(key, &self.hasher), by)
    }

    /// Whether there is an entry for `key`, overdue or not.
    pub fn contains_key<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.table.find(&Lookup::new(key, &self.hasher)).is_some()
    }

    /// An entry's deadline, exactly as it was given.
    pub fn deadline<Q>(&self, key: &Q) -> Option<Instant>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.table.deadline(&Lookup::new(key, &self.hasher))
    }

    /// The time until an entry is due: zero once it is overdue.
    pub fn remaining<Q>(&self, key: &Q) -> Option<Duration>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        Some(self.deadline(key)?.duration_since(Instant::now()))
    }

    /// An entry's value.
    pub fn get<Q>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.table.get(&Lookup::new(key, &self.hasher))
    }

    /// An entry's value, to change in place. Its deadline stays.
    pub fn get_mut<Q>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.table.get_mut(&Lookup::new(key, &self.hasher))
    }

    /// Changes an entry's value in place, even if it is overdue, and returns what `change` does. Its
    /// deadline stays.
    pub fn update<Q, R>(&mut self, key: &Q, change: impl FnOnce(&mut V) -> R) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.get_mut(key).map(change)
    }
}

// Nothing in the map is ever pinned.
impl<K, V, S> Unpin for DelayMap<K, V, S> {}

impl<K, V, S: Default> Default for DelayMap<K, V, S> {
    fn default() -> Self {
        Self::with_hasher(S::default())
    }
}

impl<K, V, S> fmt::Debug for DelayMap<K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_struct("DelayMap");
        map.field("len", &self.len()).finish_non_exhaustive()
    }
}
