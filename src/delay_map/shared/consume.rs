//! Taking entries from the front of a `SharedDelayMap`.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use futures_core::{FusedStream, Stream};
use tokio::task::coop;
use tokio::time::Instant;

use super::waiter::Waiter;
use super::{Shared, SharedDelayMap};
use crate::delay_map::consume::Drain;
use crate::delay_map::outcome::Due;
use crate::delay_map::table::{Table, deliver};
use crate::delay_queue::{BATCH_MAX, POLL_BUDGET};
use crate::wheel::NotYet;

impl<K, V, S> SharedDelayMap<K, V, S> {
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
        poll_fn(|cx| self.shared.poll(waiter.as_mut(), cx, |due, _, _| due)).await
    }

    /// Waits for the next due entry, and then takes those that are due with it, as
    /// [`DelayQueue::recv_many`](crate::DelayQueue::recv_many) does. It appends at most `limit` to
    /// `into`, and returns how many. That is 0 only if `limit` is, or the map is closed.
    ///
    /// # Cancel safety
    ///
    /// Cancel-safe: entries leave the map only in the poll that returns their number.
    ///
    /// # Panics
    ///
    /// If it has to wait for a deadline outside a tokio runtime that has time enabled.
    pub async fn recv_many(&self, into: &mut Vec<Due<K, V>>, limit: usize) -> usize {
        if limit == 0 {
            return 0;
        }
        // Growing it under the lock would make every other thread wait.
        into.reserve(limit.min(BATCH_MAX));
        let mut waiter = pin!(Waiter::default());
        let batch = poll_fn(|cx| {
            self.shared
                .poll(waiter.as_mut(), cx, |first, Table { queue, index }, cx| {
                    into.push(first);
                    queue.finish_batch(cx, limit, |expired| into.push(deliver(index, expired)))
                })
        });
        batch.await.unwrap_or(0)
    }

    /// Takes the entry that would come out next, due or not: the one for a full cache to evict.
    ///
    /// This takes amortised constant time. If it must sort many entries, it releases the lock
    /// between steps.
    pub fn pop_first(&self) -> Option<Due<K, V>> {
        self.shared.in_steps(|table| table.pop_first(POLL_BUDGET))
    }

    /// The earliest deadline, at the same cost as [`pop_first`](Self::pop_first).
    pub fn next_deadline(&self) -> Option<Instant> {
        self.shared
            .in_steps(|Table { queue, .. }| Ok(queue.deadline(&queue.first(POLL_BUDGET)?)))
    }

    /// Takes every entry out in deadline order, due or not.
    pub fn drain(&self) -> Vec<Due<K, V>> {
        // Sorting a large map takes a while, so it is done outside the lock.
        let mut table = self.shared.lock().table.take();
        Drain::new(&mut table).collect()
    }
}

impl<K, V, S> Shared<K, V, S> {
    /// Repeats `step` while it is busy. `None` if the map is empty.
    fn in_steps<R>(&self, step: impl Fn(&mut Table<K, V>) -> Result<R, NotYet>) -> Option<R> {
        loop {
            let result = step(&mut self.lock().table);
            match result {
                // The lock is not fair, so this thread would otherwise take it straight back.
                Err(NotYet::Busy) => std::thread::yield_now(),
                result => return result.ok(),
            }
        }
    }

    /// Waits for a due entry, and hands it to `take` with the table still locked.
    fn poll<R>(
        &self,
        mut waiter: Pin<&mut Waiter>,
        cx: &mut Context<'_>,
        take: impl FnOnce(Due<K, V>, &mut Table<K, V>, &mut Context<'_>) -> R,
    ) -> Poll<Option<R>> {
        let coop_budget = ready!(coop::poll_proceed(cx));
        let mut state = self.lock();
        let next = if state.closed {
            None
        } else {
            let Table { queue, index } = &mut state.table;
            match queue.step() {
                Ok(expired) => Some(take(deliver(index, expired), &mut state.table, cx)),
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

/// Yields entries as they fall due, as [`recv`](SharedDelayMap::recv) does. `next()` is
/// cancel-safe.
impl<K, V, S> Stream for SharedDelayMap<K, V, S> {
    type Item = Due<K, V>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Due<K, V>>> {
        let this = self.get_mut();
        let waiter = this
            .waiter
            .get_or_insert_with(|| Box::pin(Waiter::default()));
        let next = this.shared.poll(waiter.as_mut(), cx, |due, _, _| due);
        this.has_ended = matches!(next, Poll::Ready(None));
        next
    }
}

impl<K, V, S> FusedStream for SharedDelayMap<K, V, S> {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}
