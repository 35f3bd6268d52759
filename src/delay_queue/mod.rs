//! A stream of items that fall due: a [`Wheel`] and one tokio `Sleep`.

pub(crate) mod clock;
mod consume;
mod expired;
mod timer;

use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

pub use crate::wheel::Key;
use crate::wheel::{self, Wheel};
use clock::{Clock, tick_after};
pub(crate) use consume::{BATCH_MAX, POLL_BUDGET};
pub use consume::{Drain, NextDue};
pub use expired::Expired;
use timer::Timer;

/// A queue that yields each item once its deadline has passed.
///
/// It has every method of tokio-util's `DelayQueue`, so changing the `use` line is the whole
/// migration. To cancel by your own id instead of a [`Key`], see [`DelayMap`](crate::DelayMap).
///
/// ```
/// use std::time::Duration;
///
/// use duewheel::DelayQueue;
/// use futures::StreamExt;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let mut queue = DelayQueue::new();
/// let paid = queue.insert("order-1", Duration::from_secs(60));
/// queue.insert("order-2", Duration::from_secs(90));
/// queue.remove(&paid);
///
/// assert_eq!(queue.next().await.unwrap().into_inner(), "order-2");
/// assert!(queue.next().await.is_none());
/// # }
/// ```
///
/// # Promises
///
/// 1. **Never early, never rounded.** A deadline is the `Instant` that was given. An item that is
///    due does not wait for a timer tick.
/// 2. **Exact order:** by deadline, and ties in the order of insert. A reset counts as an insert.
/// 3. **One `Sleep`,** with no task, thread or periodic tick. It ends before a deadline only to
///    sort a crowded slot, or after a slot's earliest item was removed or put off.
/// 4. **No slow call.** No insert, reset, remove, look-up or poll costs in proportion to the number
///    of items, growth included. A poll moves a few thousand entries at most, and takes part in
///    tokio's cooperative budget. [`peek`](Self::peek) and [`pop_due`](Self::pop_due) are amortised.
/// 5. **No delay panics.** Deadlines are exact for 292 years either side of the queue's creation.
///    A later one, such as `Duration::MAX`, means never: the item stays until it is reset or
///    removed, and its deadline reads as the end of that range.
/// 6. **Harmless keys.** A stale or foreign [`Key`] finds nothing.
/// 7. **Cancel safety.** Dropping a `next()` future loses nothing. Only polling needs a runtime.
/// 8. **Memory follows the peak of live items,** however many were cancelled or reset, and
///    [`compact`](Self::compact) gives a burst's memory back.
pub struct DelayQueue<T> {
    wheel: Wheel<T>,
    clock: Clock,
    /// The last reading of the clock, or 0. A deadline at or before it is due, with no need to read
    /// the clock again.
    last_now: u64,
    timer: Timer,
}

impl<T> DelayQueue<T> {
    /// Creates an empty queue, without allocating.
    pub fn new() -> Self {
        Self {
            wheel: Wheel::starting_at(Clock::ORIGIN),
            clock: Clock::new(),
            last_now: 0,
            timer: Timer::default(),
        }
    }

    /// Creates an empty queue with room for `capacity` items.
    ///
    /// # Panics
    ///
    /// If `capacity` is over 2³⁰ − 1.
    #[track_caller]
    pub fn with_capacity(capacity: usize) -> Self {
        let mut queue = Self::new();
        queue.reserve(capacity);
        queue
    }

    /// Adds an item that is due after `timeout`.
    ///
    /// # Panics
    ///
    /// If the queue already holds 2³⁰ − 1 items.
    #[inline]
    #[track_caller]
    pub fn insert(&mut self, value: T, timeout: Duration) -> Key {
        self.insert_tick(value, tick_after(self.clock.now(), timeout))
    }

    /// Adds an item that is due at `when`, which may be in the past.
    ///
    /// # Panics
    ///
    /// If the queue already holds 2³⁰ − 1 items.
    #[inline(always)]
    #[track_caller]
    pub fn insert_at(&mut self, value: T, when: Instant) -> Key {
        self.insert_tick(value, self.clock.tick(when))
    }

    /// Takes an item out, due or not.
    ///
    /// # Panics
    ///
    /// If `key` finds nothing. [`try_remove`](Self::try_remove) does not panic.
    #[inline(always)]
    #[track_caller]
    pub fn remove(&mut self, key: &Key) -> Expired<T> {
        self.try_remove(key).expect(INVALID_KEY)
    }

    /// Takes an item out, due or not. Returns `None` if `key` finds nothing.
    #[inline(always)]
    pub fn try_remove(&mut self, key: &Key) -> Option<Expired<T>> {
        let entry = self.wheel.remove_entry(key)?;
        self.wake_if_emptied();
        Some(self.expired(entry))
    }

    /// Makes an item due after `timeout` from now, even if it was already due.
    ///
    /// # Panics
    ///
    /// If `key` finds nothing. [`try_reset`](Self::try_reset) does not panic.
    #[inline]
    #[track_caller]
    pub fn reset(&mut self, key: &Key, timeout: Duration) {
        assert!(self.try_reset(key, timeout), "{INVALID_KEY}");
    }

    /// Makes an item due at `when`, even if it was already due.
    ///
    /// # Panics
    ///
    /// If `key` finds nothing. [`try_reset_at`](Self::try_reset_at) does not panic.
    #[inline(always)]
    #[track_caller]
    pub fn reset_at(&mut self, key: &Key, when: Instant) {
        assert!(self.try_reset_at(key, when), "{INVALID_KEY}");
    }

    /// As [`reset`](Self::reset), but returns `false` if `key` finds nothing.
    #[inline]
    pub fn try_reset(&mut self, key: &Key, timeout: Duration) -> bool {
        self.reset_tick(key, tick_after(self.clock.now(), timeout))
    }

    /// As [`reset_at`](Self::reset_at), but returns `false` if `key` finds nothing.
    #[inline(always)]
    pub fn try_reset_at(&mut self, key: &Key, when: Instant) -> bool {
        self.reset_tick(key, self.clock.tick(when))
    }

    /// An item's deadline, exactly as it was given.
    ///
    /// # Panics
    ///
    /// If `key` finds nothing, which [`contains`](Self::contains) can tell.
    #[track_caller]
    pub fn deadline(&self, key: &Key) -> Instant {
        self.clock.instant(self.deadline_tick(key))
    }

    /// The value that `key` names.
    #[inline]
    pub fn get(&self, key: &Key) -> Option<&T> {
        self.wheel.get(key)
    }

    /// The value that `key` names, to change in place.
    #[inline]
    pub fn get_mut(&mut self, key: &Key) -> Option<&mut T> {
        self.wheel.get_mut(key)
    }

    /// Whether `key` names an item that is still in the queue.
    pub fn contains(&self, key: &Key) -> bool {
        self.get(key).is_some()
    }

    /// The key of the item that comes out next, due or not.
    ///
    /// This takes amortised constant time: see [`Wheel::peek`].
    pub fn peek(&self) -> Option<Key> {
        self.wheel.peek()
    }

    /// The deadline of the item that [`peek`](Self::peek) names, at the same cost.
    pub fn next_deadline(&self) -> Option<Instant> {
        Some(self.clock.instant(self.wheel.next_deadline()?))
    }

    /// Every item's key, deadline and value, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Key, Instant, &T)> {
        let entries = self.wheel.iter();
        entries.map(|(key, tick, value)| (key, self.clock.instant(tick), value))
    }

    /// The number of items, due or not.
    #[inline]
    pub fn len(&self) -> usize {
        self.wheel.len()
    }

    /// Whether there are no items.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.wheel.is_empty()
    }

    /// Drops every item, and keeps the capacity. Keys from before find nothing.
    pub fn clear(&mut self) {
        self.timer.wake();
        self.wheel.clear();
    }

    /// How many items the queue can hold before its table of values grows.
    pub fn capacity(&self) -> usize {
        self.wheel.capacity()
    }

    /// Makes room for `additional` more items. Unlike a `Vec`, it writes to that memory at once.
    ///
    /// # Panics
    ///
    /// If that would be more than 2³⁰ − 1 in all.
    #[track_caller]
    pub fn reserve(&mut self, additional: usize) {
        self.wheel.reserve(additional);
    }

    /// Gives back what memory it can without moving an item. One item from the end of a burst
    /// can keep all of its memory in use; [`compact`](Self::compact) frees that too.
    pub fn shrink_to_fit(&mut self) {
        self.wheel.shrink_to_fit();
    }

    /// Gives back the memory of items that are gone. All keys stay valid.
    ///
    /// This takes time in proportion to the most items held since the last call. An item that is
    /// moved needs a forwarding address for its key, so a gap stays if closing it costs more.
    pub fn compact(&mut self) {
        self.wheel.compact();
    }

    /// Moves every item to a new queue. This one keeps its `Sleep` and its consumer.
    pub(crate) fn take(&mut self) -> Self {
        self.timer.wake();
        let empty = Wheel::starting_at(self.clock.now());
        Self {
            wheel: std::mem::replace(&mut self.wheel, empty),
            timer: Timer::default(),
            ..*self
        }
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
    }

    #[inline]
    #[track_caller]
    pub(crate) fn deadline_tick(&self, key: &Key) -> u64 {
        self.wheel.deadline(key).expect(INVALID_KEY)
    }

    #[inline(always)]
    #[track_caller]
    pub(crate) fn insert_tick(&mut self, value: T, deadline: u64) -> Key {
        let key = self.wheel.insert(deadline, value);
        self.on_new_deadline(deadline);
        key
    }

    #[inline(always)]
    pub(crate) fn reset_tick(&mut self, key: &Key, deadline: u64) -> bool {
        let found = self.wheel.reset(key, deadline);
        if found {
            self.on_new_deadline(deadline);
        }
        found
    }

    #[inline]
    fn on_new_deadline(&mut self, deadline: u64) {
        // `last_now` may come from another runtime's paused clock that ran ahead of this one, and
        // would then deliver this item early. Clearing it forces a new reading.
        if deadline <= self.last_now {
            self.last_now = 0;
        }
        self.timer.on_new_deadline(deadline);
    }

    /// Wakes the consumer once the last item is gone, so that its stream can yield `None`.
    #[inline]
    fn wake_if_emptied(&mut self) {
        if self.is_empty() {
            self.timer.wake();
        }
    }

    #[inline]
    fn expired(&self, entry: wheel::Expired<T>) -> Expired<T> {
        Expired {
            entry,
            clock: self.clock,
        }
    }
}

const INVALID_KEY: &str = "invalid key: its item was delivered or removed, or is in another queue";

// Values are never pinned, and the `Sleep` is boxed.
impl<T> Unpin for DelayQueue<T> {}

impl<T> Default for DelayQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for DelayQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut queue = f.debug_struct("DelayQueue");
        queue.field("len", &self.len()).finish_non_exhaustive()
    }
}
