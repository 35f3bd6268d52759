//! The map behind a lock, for handlers and consumers on many tasks.

mod consume;
mod lock;
mod waiter;

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use super::outcome::{Cancel, InsertError, Refusal};
use super::table::{IfOccupied, Item, Lookup, Table, When};
use waiter::{Notifier, Waiter};

/// A [`DelayMap`](super::DelayMap) that many tasks can use at once. Clones are handles to one map.
///
/// Only consuming is async. Everything else takes a lock for a moment and needs no runtime, so
/// it suits a web handler. The map keeps all of the queue's
/// [promises](crate::DelayQueue#promises).
///
/// ```
/// use std::time::Duration;
///
/// use duewheel::{Cancel, SharedDelayMap};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let unpaid = SharedDelayMap::new();
/// let consumer = tokio::spawn({
///     let unpaid = unpaid.clone();
///     async move { unpaid.recv().await }
/// });
///
/// unpaid.insert("A1", (), Duration::from_secs(1800)).unwrap();
/// unpaid.insert("B2", (), Duration::from_secs(1800)).unwrap();
/// assert_eq!(unpaid.cancel("A1"), Cancel::Cancelled(()));
/// assert_eq!(consumer.await.unwrap().unwrap().key, "B2");
/// # }
/// ```
///
/// # Consumers
///
/// Any handle may consume, as a stream or through [`recv`](Self::recv), and each entry goes to
/// exactly one caller. A consumer waits while the map is empty, and ends only on
/// [`close`](Self::close). One that is dropped, or stops polling, does not delay the others.
///
/// Consumers on one runtime share one `Sleep`. Once a map has been polled from a second runtime,
/// each waiting consumer also keeps its own, since the other runtime may stop at any time.
pub struct SharedDelayMap<K, V, S = RandomState> {
    shared: Arc<Shared<K, V, S>>,
    /// Allocated when this handle is first polled as a stream.
    waiter: Option<Pin<Box<Waiter>>>,
    /// This handle's stream has yielded `None`.
    has_ended: bool,
}

struct Shared<K, V, S> {
    state: Mutex<State<K, V>>,
    hasher: S,
    limit: usize,
    notifier: Notifier,
    /// `notifier` as a `Waker`. The queue holds it in place of any one consumer's.
    wake_all: Waker,
}

struct State<K, V> {
    table: Table<K, V>,
    closed: bool,
}

impl<K, V, S> Shared<K, V, S> {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State<K, V>> {
        lock::lock(&self.state)
    }
}

impl<K, V> SharedDelayMap<K, V> {
    /// Creates an empty map.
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
        let map = Self::new();
        map.reserve(capacity);
        map
    }

    /// Creates an empty map that refuses a new id while it holds `max_entries`.
    #[must_use]
    pub fn with_limit(max_entries: usize) -> Self {
        Self::with_limit_and_hasher(max_entries, RandomState::new())
    }
}

impl<K, V, S> SharedDelayMap<K, V, S> {
    /// Creates an empty map that hashes ids with `hasher`.
    #[must_use]
    pub fn with_hasher(hasher: S) -> Self {
        Self::with_limit_and_hasher(usize::MAX, hasher)
    }

    /// As [`with_limit`](Self::with_limit), hashing ids with `hasher`. No map holds more than
    /// 2³⁰ − 1 entries, whatever its limit.
    #[must_use]
    pub fn with_limit_and_hasher(max_entries: usize, hasher: S) -> Self {
        let notifier = Notifier::default();
        let shared = Shared {
            state: Mutex::new(State {
                table: Table::new(),
                closed: false,
            }),
            hasher,
            limit: max_entries.min(crate::wheel::MAX_ENTRIES),
            wake_all: Waker::from(Arc::new(notifier.clone())),
            notifier,
        };
        Self {
            shared: Arc::new(shared),
            waiter: None,
            has_ended: false,
        }
    }

    /// Ends every consumer and refuses further inserts. The entries stay, due or not, for
    /// [`drain`](Self::drain), and cancels and look-ups still work.
    pub fn close(&self) {
        let was_closed = std::mem::replace(&mut self.shared.lock().closed, true);
        if !was_closed {
            tracing::debug!(entries = self.len(), "delay map closed");
            self.shared.wake_all.wake_by_ref();
        }
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.shared.lock().closed
    }

    /// The number of entries, overdue ones included.
    pub fn len(&self) -> usize {
        self.shared.lock().table.queue.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Shows `visitor` every entry's id, deadline and value, overdue ones included, in no particular order.
    ///
    /// This holds the lock until it has visited every entry, so using the map in `visitor` deadlocks.
    pub fn visit(&self, mut visitor: impl FnMut(&K, Instant, &V)) {
        for (key, deadline, value) in self.shared.lock().table.iter() {
            visitor(key, deadline, value);
        }
    }

    /// Drops the entries for which `keep` returns `false`, overdue ones included. It visits them in no
    /// particular order.
    ///
    /// This holds the lock until it has visited every entry, so using the map in `keep` deadlocks.
    pub fn retain(&self, mut keep: impl FnMut(&K, &mut V) -> bool) {
        // Dropped after the lock is released, in case a value's `Drop` uses the map.
        let mut discarded = Vec::new();
        self.shared
            .lock()
            .table
            .retain(&mut keep, |due| discarded.push(due));
    }

    /// Makes room for `additional` more entries. Growth never makes a call slow, so this saves only
    /// a little time in all.
    ///
    /// # Panics
    ///
    /// If that would be more than 2³⁰ − 1 in all.
    #[track_caller]
    pub fn reserve(&self, additional: usize) {
        self.shared.lock().table.reserve(additional);
    }

    /// Gives back the memory of entries that are gone.
    ///
    /// This holds the lock for a time in proportion to the most entries held since the last call.
    pub fn compact(&self) {
        self.shared.lock().table.compact();
    }
}

impl<K: Hash + Eq, V, S: BuildHasher> SharedDelayMap<K, V, S> {
    /// Adds an entry that is due after `timeout`. If the id has one, even an overdue one, its
    /// value and deadline are replaced and the old value is returned.
    ///
    /// # Errors
    ///
    /// If the map is closed, or the id is new and the map is full.
    pub fn insert(
        &self,
        key: K,
        value: V,
        timeout: Duration,
    ) -> Result<Option<V>, InsertError<K, V>> {
        self.put(key, value, When::After(timeout), IfOccupied::Replace)
    }

    /// As [`insert`](Self::insert), with a deadline that may be in the past.
    ///
    /// # Errors
    ///
    /// If the map is closed, or the id is new and the map is full.
    pub fn insert_at(
        &self,
        key: K,
        value: V,
        when: Instant,
    ) -> Result<Option<V>, InsertError<K, V>> {
        self.put(key, value, When::At(when), IfOccupied::Replace)
    }

    /// Adds an entry that is due after `timeout`, unless the id has one.
    ///
    /// # Errors
    ///
    /// If the map is closed, the id has an entry, or the map is full, tested in that order.
    pub fn try_insert(&self, key: K, value: V, timeout: Duration) -> Result<(), InsertError<K, V>> {
        self.put(key, value, When::After(timeout), IfOccupied::Refuse)
            .map(drop)
    }

    /// A copy of the id's value. If it has no entry, one is added with the value from `make`, due after
    /// `timeout`. An entry that exists keeps its deadline, even if it is overdue. Of several threads that
    /// call this with one new id, only one runs `make`.
    ///
    /// `make` and the value's `clone` run under the map's lock, so they should be quick, and using the map
    /// in them deadlocks. If `make` panics, nothing is added.
    ///
    /// # Errors
    ///
    /// If the id is new, and the map is closed or full. `make` has then not run.
    pub fn get_or_insert_with(
        &self,
        key: K,
        timeout: Duration,
        make: impl FnOnce() -> V,
    ) -> Result<V, InsertError<K, ()>>
    where
        V: Clone,
    {
        let (item, limit) = (Item::new(key, (), &self.shared.hasher), self.shared.limit);
        // An unused id or `make` is dropped after the lock is released.
        let mut state = self.shared.lock();
        let key = match state.table.find(&item.lookup()) {
            Some(key) => key,
            None if state.closed => return Err(item.refuse(Refusal::Closed)),
            None if state.table.queue.len() >= limit => {
                return Err(item.refuse(Refusal::Full { limit }));
            }
            None => {
                let value = make();
                state.table.insert_new(item.with_value(value), timeout)
            }
        };
        Ok(state.table.value_mut(key).clone())
    }

    #[inline]
    fn put(
        &self,
        key: K,
        value: V,
        when: When,
        if_occupied: IfOccupied,
    ) -> Result<Option<V>, InsertError<K, V>> {
        let item = Item::new(key, value, &self.shared.hasher);
        let mut state = self.shared.lock();
        if state.closed {
            return Err(item.refuse(Refusal::Closed));
        }
        let old = state
            .table
            .insert(item, when, if_occupied, self.shared.limit)?;
        drop(state);
        Ok(old.map(|old| old.value))
    }

    /// Takes an entry out if its deadline has not passed. This settles the race between a payment
    /// and its timeout: an entry is either cancelled or delivered, however far behind the
    /// consumer is.
    pub fn cancel<Q>(&self, key: &Q) -> Cancel<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let lookup = Lookup::new(key, &self.shared.hasher);
        let outcome = self.shared.lock().table.cancel(&lookup);
        outcome.map(|(_, value)| value)
    }

    /// Takes an entry out, even if it is overdue.
    pub fn remove<Q>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let lookup = Lookup::new(key, &self.shared.hasher);
        let entry = self.shared.lock().table.remove(&lookup);
        entry.map(|(_, value)| value)
    }

    /// Makes an entry due after `timeout` from now, even if it is overdue. Returns `false` if
    /// there is none.
    pub fn reset<Q>(&self, key: &Q, timeout: Duration) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let lookup = Lookup::new(key, &self.shared.hasher);
        self.shared
            .lock()
            .table
            .reset(&lookup, When::After(timeout))
    }

    /// Makes an entry due at `when`, even if it is overdue. Returns `false` if there is none.
    pub fn reset_at<Q>(&self, key: &Q, when: Instant) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let lookup = Lookup::new(key, &self.shared.hasher);
        self.shared.lock().table.reset(&lookup, When::At(when))
    }

    /// Makes an entry due after `timeout` from now, as activity does to an idle session. Returns
    /// `false`, and changes nothing, if there is none or it is overdue. So unlike
    /// [`reset`](Self::reset), it never revives a session that has expired.
    pub fn touch<Q>(&self, key: &Q, timeout: Duration) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let lookup = Lookup::new(key, &self.shared.hasher);
        self.shared.lock().table.touch(&lookup, timeout).is_some()
    }

    /// As [`touch`](Self::touch) and then [`update`](Self::update), with no delivery or other change
    /// in between. Returns `None`, and changes nothing, if there is no entry or it is overdue. If `change`
    /// panics, the new deadline stays.
    ///
    /// ```
    /// # use std::time::Duration;
    /// const IDLE: Duration = Duration::from_secs(900);
    /// let requests = duewheel::SharedDelayMap::new();
    /// requests.insert("session-1", 0, IDLE).unwrap();
    ///
    /// let count = |seen: &mut u32| { *seen += 1; *seen };
    /// assert_eq!(requests.touch_and_update("session-1", IDLE, count), Some(1));
    /// assert_eq!(requests.touch_and_update("session-2", IDLE, count), None);
    /// ```
    pub fn touch_and_update<Q, R>(
        &self,
        key: &Q,
        timeout: Duration,
        change: impl FnOnce(&mut V) -> R,
    ) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let lookup = Lookup::new(key, &self.shared.hasher);
        let mut state = self.shared.lock();
        let key = state.table.touch(&lookup, timeout)?;
        Some(change(state.table.value_mut(key)))
    }

    /// Adds `by` to an entry's deadline. Returns `false`, and changes nothing, if there is none
    /// or it is overdue.
    pub fn postpone<Q>(&self, key: &Q, by: Duration) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let lookup = Lookup::new(key, &self.shared.hasher);
        self.shared.lock().table.postpone(&lookup, by)
    }

    /// Whether there is an entry for `key`, overdue or not.
    pub fn contains_key<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let lookup = Lookup::new(key, &self.shared.hasher);
        self.shared.lock().table.find(&lookup).is_some()
    }

    /// An entry's deadline, exactly as it was given.
    pub fn deadline<Q>(&self, key: &Q) -> Option<Instant>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let lookup = Lookup::new(key, &self.shared.hasher);
        self.shared.lock().table.deadline(&lookup)
    }

    /// The time until an entry is due: zero once it is overdue.
    pub fn remaining<Q>(&self, key: &Q) -> Option<Duration>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        Some(self.deadline(key)?.duration_since(Instant::now()))
    }

    /// A copy of an entry's value.
    pub fn get<Q>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        let lookup = Lookup::new(key, &self.shared.hasher);
        self.shared.lock().table.get(&lookup).cloned()
    }

    /// Changes an entry's value in place, even if it is overdue, and returns what `change` does. Its
    /// deadline stays. Unlike a `get` and then an `insert`, this loses no other thread's change.
    ///
    /// `change` runs under the map's lock, so it should be quick, and using the map in it deadlocks.
    /// If it panics, the map still works, and the value stays as `change` left it.
    pub fn update<Q, R>(&self, key: &Q, change: impl FnOnce(&mut V) -> R) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let lookup = Lookup::new(key, &self.shared.hasher);
        // An unused `change` is dropped after the lock is released, in case its `Drop` uses the map.
        let mut state = self.shared.lock();
        Some(change(state.table.get_mut(&lookup)?))
    }
}

impl<K, V, S> Clone for SharedDelayMap<K, V, S> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            waiter: None,
            has_ended: false,
        }
    }
}

impl<K, V, S: Default> Default for SharedDelayMap<K, V, S> {
    fn default() -> Self {
        Self::with_hasher(S::default())
    }
}

impl<K, V, S> fmt::Debug for SharedDelayMap<K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedDelayMap")
            .field("len", &self.len())
            .field("closed", &self.is_closed())
            .finish_non_exhaustive()
    }
}
