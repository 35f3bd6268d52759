//! Taking due items out: the stream, `next_due`, `recv_many`, `pop_due` and `drain`.

use std::fmt;
use std::future::poll_fn;
use std::iter::FusedIterator;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use futures_core::Stream;
use tokio::task::coop;
use tokio::time::Instant;

use super::clock::NEVER;
use super::{DelayQueue, Expired, Key};
use crate::wheel::{NotYet, WorkBudget};

pub(crate) const POLL_BUDGET: WorkBudget = WorkBudget {
    // About 30 µs of cascading when every entry misses the cache.
    max_moves: 2_048,
    // In nanoseconds: twice what moving an entry costs at worst.
    lead_ticks_per_entry: 30,
    // 2 ms: twice the resolution of tokio's timer.
    lead_ticks: 2_000_000,
};

/// The most items that one `recv_many` takes.
pub(crate) const BATCH_MAX: usize = 1_024;
/// A batch spends one unit of tokio's cooperative budget on this many items, so that a loop of
/// batches still lets other tasks run.
const ITEMS_PER_COOP_UNIT: usize = 32;

impl<T> DelayQueue<T> {
    /// Polls for the next due item: [`Stream::poll_next`] without the pinning.
    ///
    /// Gives `Ready(None)` while the queue is empty, and items again after an insert. It can be
    /// `Pending` while items are due, with its own wake-up scheduled: when the task has spent
    /// tokio's cooperative budget, or in the middle of sorting a crowded slot.
    ///
    /// # Panics
    ///
    /// If it has to wait outside a tokio runtime that has time enabled.
    #[inline]
    pub fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Option<Expired<T>>> {
        if self.is_empty() {
            self.wait(NotYet::Empty, cx.waker());
            return Poll::Ready(None);
        }
        self.poll_due(cx).map(Some)
    }

    /// Waits for the next due item. Unlike the stream it also waits while the queue is empty,
    /// which is what a `select!` loop needs.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
    /// let (sender, mut requests) = tokio::sync::mpsc::channel(8);
    /// sender.send("order-17").await.unwrap();
    ///
    /// let mut queue = duewheel::DelayQueue::new();
    /// let due = loop {
    ///     tokio::select! {
    ///         Some(id) = requests.recv() => { queue.insert(id, Duration::from_secs(60)); }
    ///         due = queue.next_due() => break due,
    ///     }
    /// };
    /// assert_eq!(due.into_inner(), "order-17");
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel-safe: an item leaves the queue only in the poll that returns it.
    ///
    /// # Panics
    ///
    /// The future panics if it has to wait for a deadline outside a tokio runtime that has time
    /// enabled.
    pub fn next_due(&mut self) -> NextDue<'_, T> {
        NextDue { queue: self }
    }

    /// Waits for the next due item, and then takes those that are due with it. It appends at most
    /// `limit` to `into`, in order, and returns how many. That is 0 only if `limit` is.
    ///
    /// Like [`next_due`](Self::next_due), it waits while the queue is empty. One call does a bounded
    /// amount of work and takes at most 1,024 items, so more may be due when it returns.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
    /// let mut queue = duewheel::DelayQueue::new();
    /// for seconds in [60, 60, 90] {
    ///     queue.insert((), Duration::from_secs(seconds));
    /// }
    /// let mut due = Vec::new();
    /// assert_eq!(queue.recv_many(&mut due, 100).await, 2);
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel-safe: items leave the queue only in the poll that returns their number.
    ///
    /// # Panics
    ///
    /// If it has to wait for a deadline outside a tokio runtime that has time enabled.
    pub async fn recv_many(&mut self, into: &mut Vec<Expired<T>>, limit: usize) -> usize {
        poll_fn(|cx| self.poll_many(cx, limit, |expired| into.push(expired))).await
    }

    /// Takes the next item if it is due, without waiting and without a runtime.
    ///
    /// It has no budget, so one call may sort a whole crowded slot.
    #[inline]
    pub fn pop_due(&mut self) -> Option<Expired<T>> {
        let expired = self.step_within(&mut { WorkBudget::UNLIMITED }).ok()?;
        self.wake_if_emptied();
        Some(expired)
    }

    /// Takes every item out in deadline order, due or not.
    ///
    /// The queue ends up empty even if the iterator is dropped early.
    pub fn drain(&mut self) -> Drain<'_, T> {
        Drain { queue: self }
    }

    #[inline]
    pub(crate) fn poll_due(&mut self, cx: &mut Context<'_>) -> Poll<Expired<T>> {
        let coop_budget = ready!(coop::poll_proceed(cx));
        match self.step() {
            Ok(expired) => {
                coop_budget.made_progress();
                self.timer.forget_consumer();
                Poll::Ready(expired)
            }
            Err(not_yet) => {
                self.wait(not_yet, cx.waker());
                Poll::Pending
            }
        }
    }

    pub(crate) fn poll_many(
        &mut self,
        cx: &mut Context<'_>,
        limit: usize,
        mut deliver: impl FnMut(Expired<T>),
    ) -> Poll<usize> {
        if limit == 0 {
            return Poll::Ready(0);
        }
        deliver(ready!(self.poll_due(cx)));
        Poll::Ready(self.finish_batch(cx, limit, deliver))
    }

    /// Delivers the items that are due after a batch's first, and returns the batch's size.
    #[inline]
    pub(crate) fn finish_batch(
        &mut self,
        cx: &mut Context<'_>,
        limit: usize,
        mut deliver: impl FnMut(Expired<T>),
    ) -> usize {
        let (limit, mut count) = (limit.min(BATCH_MAX), 1);
        // The steps after the first share one budget.
        let mut budget = POLL_BUDGET;
        while count < limit
            && let Ok(expired) = self.step_within(&mut budget)
        {
            deliver(expired);
            count += 1;
        }
        for _ in 0..count / ITEMS_PER_COOP_UNIT {
            if coop::has_budget_remaining()
                && let Poll::Ready(unit) = coop::poll_proceed(cx)
            {
                unit.made_progress();
            }
        }
        count
    }

    /// Takes the next item, due or not, after a bounded amount of work.
    #[inline]
    pub(crate) fn pop_first(&mut self, budget: WorkBudget) -> Result<Expired<T>, NotYet> {
        let entry = self.wheel.pop_first(budget)?;
        self.wake_if_emptied();
        Ok(self.expired(entry))
    }

    /// As `peek`, after a bounded amount of work.
    pub(crate) fn first(&self, budget: WorkBudget) -> Result<Key, NotYet> {
        self.wheel.first(budget)
    }

    /// Takes the next due item within one poll's work budget. It registers no waker: `wait` does.
    #[inline(always)]
    pub(crate) fn step(&mut self) -> Result<Expired<T>, NotYet> {
        self.step_within(&mut { POLL_BUDGET })
    }

    #[inline(always)]
    fn step_within(&mut self, budget: &mut WorkBudget) -> Result<Expired<T>, NotYet> {
        let last_now = self.last_now;
        let read_clock = || {
            self.last_now = self.clock.now();
            self.last_now
        };
        let entry = self.wheel.step_by_clock(last_now, read_clock, budget)?;
        Ok(self.expired(entry))
    }

    /// Arranges for `waker` to be woken when `step` can next make progress.
    pub(crate) fn wait(&mut self, not_yet: NotYet, waker: &Waker) {
        let until = match not_yet {
            NotYet::Busy => return waker.wake_by_ref(),
            NotYet::Until(tick) => tick,
            NotYet::Empty => NEVER,
        };
        self.timer.set(&self.clock, until, waker);
    }

    /// When the `Sleep` ends, if the last `wait` set it.
    pub(crate) fn wake_time(&self) -> Option<Instant> {
        self.timer.wake_tick().map(|tick| self.clock.instant(tick))
    }

    /// Whether more than one runtime has waited on this queue.
    pub(crate) fn has_changed_runtime(&self) -> bool {
        self.timer.has_changed_runtime()
    }
}

/// Yields items as they fall due, and `None` while empty: see
/// [`poll_expired`](DelayQueue::poll_expired).
impl<T> Stream for DelayQueue<T> {
    type Item = Expired<T>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Expired<T>>> {
        self.get_mut().poll_expired(cx)
    }
}

/// The future of [`DelayQueue::next_due`].
#[must_use = "futures do nothing unless awaited"]
pub struct NextDue<'a, T> {
    queue: &'a mut DelayQueue<T>,
}

impl<T> Future for NextDue<'_, T> {
    type Output = Expired<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Expired<T>> {
        self.queue.poll_due(cx)
    }
}

impl<T> fmt::Debug for NextDue<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NextDue").field(&self.queue).finish()
    }
}

/// The iterator of [`DelayQueue::drain`].
pub struct Drain<'a, T> {
    queue: &'a mut DelayQueue<T>,
}

impl<T> Iterator for Drain<'_, T> {
    type Item = Expired<T>;

    fn next(&mut self) -> Option<Expired<T>> {
        self.queue.pop_first(WorkBudget::UNLIMITED).ok()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.queue.len(), Some(self.queue.len()))
    }
}

impl<T> ExactSizeIterator for Drain<'_, T> {}

impl<T> FusedIterator for Drain<'_, T> {}

impl<T> fmt::Debug for Drain<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Drain").field(&self.queue).finish()
    }
}

impl<T> Drop for Drain<'_, T> {
    fn drop(&mut self) {
        self.queue.clear();
    }
}
