//! Taking due entries out of a `DelayMap`.

use std::fmt;
use std::future::poll_fn;
use std::hash::RandomState;
use std::iter::FusedIterator;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;

use super::DelayMap;
use super::index::IdIndex;
use super::outcome::Due;
use super::table::{Item, Table, deliver};
use crate::delay_queue;
use crate::wheel::WorkBudget;

impl<K, V, S> DelayMap<K, V, S> {
    /// Waits for the next due entry. Unlike the stream it also waits while the map is empty,
    /// which is what a `select!` loop needs.
    ///
    /// # Cancel safety
    ///
    /// Cancel-safe: an entry leaves the map only in the poll that returns it.
    ///
    /// # Panics
    ///
    /// The future panics if it has to wait for a deadline outside a tokio runtime that has time
    /// enabled.
    pub fn next_due(&mut self) -> NextDue<'_, K, V, S> {
        NextDue { map: self }
    }

    /// Waits for the next due entry, and then takes those that are due with it, as
    /// [`DelayQueue::recv_many`](crate::DelayQueue::recv_many) does. It appends at most `limit` to
    /// `into`, and returns how many. That is 0 only if `limit` is.
    ///
    /// # Cancel safety
    ///
    /// Cancel-safe: entries leave the map only in the poll that returns their number.
    ///
    /// # Panics
    ///
    /// If it has to wait for a deadline outside a tokio runtime that has time enabled.
    pub async fn recv_many(&mut self, into: &mut Vec<Due<K, V>>, limit: usize) -> usize {
        let Table { queue, index } = &mut self.table;
        poll_fn(|cx| queue.poll_many(cx, limit, |expired| into.push(deliver(index, expired)))).await
    }

    /// Takes the entry that would come out next, due or not: the one for a full cache to evict.
    ///
    /// This takes amortised constant time, as [`peek`](Self::peek) does.
    pub fn pop_first(&mut self) -> Option<Due<K, V>> {
        self.table.pop_first(WorkBudget::UNLIMITED).ok()
    }

    /// Takes the next entry if it is due, without waiting and without a runtime.
    ///
    /// It has no budget, so one call may sort a whole crowded slot.
    pub fn pop_due(&mut self) -> Option<Due<K, V>> {
        let Table { queue, index } = &mut self.table;
        queue.pop_due().map(|expired| deliver(index, expired))
    }

    /// Takes every entry out in deadline order, due or not.
    ///
    /// The map ends up empty even if the iterator is dropped early.
    pub fn drain(&mut self) -> Drain<'_, K, V> {
        Drain::new(&mut self.table)
    }
}

/// Yields entries as they fall due, and `None` while empty, as
/// [`DelayQueue::poll_expired`](crate::DelayQueue::poll_expired) does. `next()` is cancel-safe.
impl<K, V, S> Stream for DelayMap<K, V, S> {
    type Item = Due<K, V>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Due<K, V>>> {
        let Table { queue, index } = &mut self.get_mut().table;
        let next = queue.poll_expired(cx);
        next.map(|next| next.map(|expired| deliver(index, expired)))
    }
}

/// The future of [`DelayMap::next_due`].
#[must_use = "futures do nothing unless awaited"]
pub struct NextDue<'a, K, V, S = RandomState> {
    map: &'a mut DelayMap<K, V, S>,
}

impl<K, V, S> Future for NextDue<'_, K, V, S> {
    type Output = Due<K, V>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Due<K, V>> {
        let Table { queue, index } = &mut self.map.table;
        queue.poll_due(cx).map(|expired| deliver(index, expired))
    }
}

impl<K, V, S> fmt::Debug for NextDue<'_, K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NextDue").field(&self.map).finish()
    }
}

/// The iterator of [`DelayMap::drain`].
pub struct Drain<'a, K, V> {
    items: delay_queue::Drain<'a, Item<K, V>>,
    index: &'a mut IdIndex,
}

impl<'a, K, V> Drain<'a, K, V> {
    pub(super) fn new(table: &'a mut Table<K, V>) -> Self {
        Self {
            items: table.queue.drain(),
            index: &mut table.index,
        }
    }
}

impl<K, V> Iterator for Drain<'_, K, V> {
    type Item = Due<K, V>;

    fn next(&mut self) -> Option<Due<K, V>> {
        self.items.next().map(|item| deliver(self.index, item))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.items.size_hint()
    }
}

impl<K, V> ExactSizeIterator for Drain<'_, K, V> {}

impl<K, V> FusedIterator for Drain<'_, K, V> {}

impl<K, V> Drop for Drain<'_, K, V> {
    fn drop(&mut self) {
        self.index.clear();
    }
}

impl<K, V> fmt::Debug for Drain<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut drain = f.debug_struct("Drain");
        drain.field("len", &self.len()).finish_non_exhaustive()
    }
}
