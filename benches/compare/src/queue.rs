//! The queues under test, behind one trait so that each workload is written once.

use std::task::{Context, Poll};
use std::time::Duration;

use clap::ValueEnum;
use futures_util::StreamExt;
use tokio::time::Instant;

use crate::tally::Tally;

#[derive(Clone, Copy, ValueEnum)]
pub enum Contender {
    Duewheel,
    TokioUtil,
    /// It does not wait for deadlines, so it suits only the edits and a drain.
    Floor,
}

/// A delay queue of `u64` values. `default` reserves no capacity.
pub trait Queue: Default + Send + 'static {
    type Key: Copy + PartialEq + Send;
    /// The most by which a deadline is rounded up.
    const ROUNDING: Duration;

    fn insert(&mut self, value: u64, timeout: Duration) -> Self::Key;
    fn insert_at(&mut self, value: u64, deadline: Instant) -> Self::Key;
    fn reset_at(&mut self, key: &Self::Key, deadline: Instant);
    fn remove(&mut self, key: &Self::Key) -> u64;
    fn deadline(&self, key: &Self::Key) -> Instant;
    fn len(&self) -> usize;
    fn peek(&self) -> Option<Self::Key>;
    fn shrink_to_fit(&mut self);
    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Option<(Self::Key, u64)>>;
    /// Waits for the next value to fall due. `None` once the queue is empty.
    fn next(&mut self) -> impl Future<Output = Option<u64>> + Send;
    /// Awaits every value in the quickest way that the queue has.
    fn take_all_in_batches(&mut self) -> impl Future<Output = Tally> + Send;
}

// Forced inlining leaves each call as it would be in a program that names the queue directly.
macro_rules! impl_queue {
    ($($module:ident)::+, $rounding:expr, $take_all:ident) => {
        impl Queue for $($module)::+::DelayQueue<u64> {
            type Key = $($module)::+::Key;
            const ROUNDING: Duration = $rounding;

            #[inline(always)]
            fn insert(&mut self, value: u64, timeout: Duration) -> Self::Key {
                Self::insert(self, value, timeout)
            }

            #[inline(always)]
            fn insert_at(&mut self, value: u64, deadline: Instant) -> Self::Key {
                Self::insert_at(self, value, deadline)
            }

            #[inline(always)]
            fn reset_at(&mut self, key: &Self::Key, deadline: Instant) {
                Self::reset_at(self, key, deadline);
            }

            #[inline(always)]
            fn remove(&mut self, key: &Self::Key) -> u64 {
                Self::remove(self, key).into_inner()
            }

            fn deadline(&self, key: &Self::Key) -> Instant {
                Self::deadline(self, key)
            }

            fn len(&self) -> usize {
                Self::len(self)
            }

            #[inline(always)]
            fn peek(&self) -> Option<Self::Key> {
                Self::peek(self)
            }

            fn shrink_to_fit(&mut self) {
                Self::shrink_to_fit(self);
            }

            #[inline(always)]
            fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Option<(Self::Key, u64)>> {
                Self::poll_expired(self, cx).map(|due| due.map(|due| (due.key(), due.into_inner())))
            }

            #[inline(always)]
            async fn next(&mut self) -> Option<u64> {
                Some(StreamExt::next(self).await?.into_inner())
            }

            async fn take_all_in_batches(&mut self) -> Tally {
                $take_all(self).await
            }
        }
    };
}

impl_queue!(duewheel::delay_queue, Duration::ZERO, by_recv_many);
impl_queue!(
    tokio_util::time::delay_queue,
    Duration::from_millis(1),
    one_by_one
);

async fn by_recv_many(queue: &mut duewheel::DelayQueue<u64>) -> Tally {
    let (mut delivered, mut batch) = (Tally::default(), Vec::new());
    while !queue.is_empty() {
        queue.recv_many(&mut batch, 256).await;
        batch
            .drain(..)
            .for_each(|due| delivered.add(due.into_inner()));
    }
    delivered
}

pub async fn one_by_one(queue: &mut impl Queue) -> Tally {
    let mut delivered = Tally::default();
    while let Some(value) = queue.next().await {
        delivered.add(value);
    }
    delivered
}
