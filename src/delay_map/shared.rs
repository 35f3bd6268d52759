//! The map behind a lock, for handlers and consumers on many tasks.

use std::borrow::Borrow;
use std::fmt;
use std::future::poll_fn;
use std::hash::{BuildHasher, Hash, RandomState};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_core::{FusedStream, Stream};
use tokio::task::coop;
use tokio::time::Instant;

use super::consume::Drain;
use super::outcome::{Cancel, Due, InsertError, Refusal};
use super::table::{IfOccupied, Item, Lookup, Table, When};
use super::waiter::{Notifier, Waiter};
use crate::wheel::NotYet;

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
    /// Ignores poisoning. Only an id's `Eq` or a value's `Clone` or `Drop` can panic under the
    /// lock, and none of them runs while the table is half changed.
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State<K, V>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn poll(&self, mut waiter: Pin<&mut Waiter>, cx: &mut Context<'_>) -> Poll<Option<Due<K, V>>> {
        let coop_budget = ready!(coop::poll_proceed(cx));
        let mut state = self.lock();
        let next = if state.closed {
            None
        } else {
            let Table { queue, index } = &mut state.table;
            match queue.step() {
                Ok(expired) => Some(index.deliver(expired)),
                Err(NotYet::Busy) => {
                    drop(state);
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Err(not_yet) => {
                    // Register under the lock and before setting the `Sleep`, so that no wake-up is
                    // missed.
                    waiter.as_mut().register(&self.notifier);
                    let was_on_one_runtime = !queue.has_changed_runtime();
                    queue.wait(not_yet, &self.wake_all);
                    let fallback = queue.wake_time().filter(|_| queue.has_changed_runtime());
                    let others_need_fallbacks = was_on_one_runtime && queue.has_changed_runtime();
                    drop(state);
                    // This is the first wait from a second runtime. Wake the consumers that are
                    // already waiting, so that each sets a fallback `Sleep`.
                    if others_need_fallbacks {
                        self.wake_all.wake_by_ref();
                    }
                    waiter.wait(fallback, cx);
                    return Poll::Pending;
                }
            }
        };
        drop(state);
        waiter.deregister();
        coop_budget.made_progress();
        Poll::Ready(next)
    }
}

impl<K, V> SharedDelayMap<K, V> {
    /// Creates an empty map.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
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

    /// Waits for the next due entry, as `next()` does, but from a shared reference. Returns
    /// `None` once the map is closed.
    ///
    /// # Cancel safety
    ///
    /// Cancel-safe: an entry leaves the map only in the poll that returns it.
    ///
    /// # Panics
    ///
    /// If it has to wait for a deadline outside a tokio runtime that has time enabled.
    pub async fn recv(&self) -> Option<Due<K, V>> {
        let mut waiter = pin!(Waiter::default());
        poll_fn(|cx| self.shared.poll(waiter.as_mut(), cx)).await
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

    /// Takes every entry out in deadline order, due or not.
    pub fn drain(&self) -> Vec<Due<K, V>> {
        // Sorting a large map takes a while, so it is done outside the lock.
        let mut table = self.shared.lock().table.take();
        Drain::new(&mut table).collect()
    }

    /// The number of entries, overdue ones included.
    pub fn len(&self) -> usize {
        self.shared.lock().table.queue.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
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
}

/// Yields entries as they fall due, as [`recv`](SharedDelayMap::recv) does. `next()` is
/// cancel-safe.
impl<K, V, S> Stream for SharedDelayMap<K, V, S> {
    type Item = Due<K, V>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Due<K, V>>> {
        let this = self.get_mut();
        let waiter = this
            .waiter
            .get_or_insert_with(|| Box::pin(Waiter::default()));
        let next = this.shared.poll(waiter.as_mut(), cx);
        this.has_ended = matches!(next, Poll::Ready(None));
        next
    }
}

impl<K, V, S> FusedStream for SharedDelayMap<K, V, S> {
    fn is_terminated(&self) -> bool {
        self.has_ended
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
