//! Taking due items out: the stream, `next_due`, `pop_due` and `drain`.

use std::fmt;
use std::iter::FusedIterator;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use futures_core::Stream;
use tokio::task::coop;
use tokio::time::Instant;

use super::clock::NEVER;
use super::{DelayQueue, Expired};
use crate::wheel::{NotYet, WorkBudget};

const POLL_BUDGET: WorkBudget = WorkBudget {
    // About 30 µs of cascading when every entry misses the cache.
    max_moves: 2_048,
    // In nanoseconds: twice what moving an entry costs at worst.
    lead_ticks_per_entry: 30,
    // 2 ms: twice the resolution of tokio's timer.
    lead_ticks: 2_000_000,
};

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

    /// Takes the next item if it is due, without waiting and without a runtime.
    ///
    /// It has no budget, so one call may sort a whole crowded slot.
    #[inline]
    pub fn pop_due(&mut self) -> Option<Expired<T>> {
        let expired = self.step_within(WorkBudget::UNLIMITED).ok()?;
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

    /// Takes the next due item within one poll's work budget. It registers no waker: `wait` does.
    #[inline]
    pub(crate) fn step(&mut self) -> Result<Expired<T>, NotYet> {
        self.step_within(POLL_BUDGET)
    }

    #[inline]
    fn step_within(&mut self, budget: WorkBudget) -> Result<Expired<T>, NotYet> {
        // Reading the clock costs more than a pop, so first try for an item that was already due at
        // the last reading.
        let entry = match self.wheel.pop_ready(self.last_now) {
            Some(entry) => entry,
            None => {
                self.last_now = self.clock.now();
                self.wheel.step(self.last_now, budget)?
            }
        };
        Ok(self.expired(entry))
    }

    /// Arranges for `waker` to be woken when `step` can next make progress.
    pub(crate) fn wait(&mut self, not_yet: NotYet, waker: &Waker) {
        let until = match not_yet {
            NotYet::Busy => return waker.wake_by_ref(),
            NotYet::Until(tick) => tick,
            NotYet::Empty => NEVER,
        };
        self.timer.set(&self.clock, self.last_now, until, waker);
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
        // `pop_due(NEVER)` on an empty wheel would move its cursor to `NEVER`, past any deadline
        // that is inserted later.
        if self.queue.is_empty() {
            return None;
        }
        let entry = self.queue.wheel.pop_due(NEVER)?;
        Some(self.queue.expired(entry))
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
