//! A contender with the settings for its worker.

use std::cell::Cell;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use duewheel_support::bench::worker::{Handler, Worked};
use tokio::time::timeout;

use crate::contenders::{Contender, Tuning};

pub struct Tuned<'a, C> {
    queue: &'a C,
    tuning: Tuning,
    limit: Duration,
    /// When the limit was reached, if it was.
    pub cut_off: Cell<Option<SystemTime>>,
    /// How many adds returned only after their task was due.
    pub slow_adds: Cell<u64>,
}

impl<'a, C> Tuned<'a, C> {
    pub fn new(queue: &'a C, tuning: Tuning) -> Self {
        Self::at_most(Duration::MAX, queue, tuning)
    }

    /// After `limit`, a worker tuned for a backlog takes over. So settings that would need hours
    /// are bounded, and every task can still be accounted for.
    pub fn at_most(limit: Duration, queue: &'a C, tuning: Tuning) -> Self {
        Self {
            queue,
            tuning,
            limit,
            cut_off: Cell::new(None),
            slow_adds: Cell::new(0),
        }
    }
}

impl<C: Contender> Worked for Tuned<'_, C> {
    async fn add_at(&self, number: u64, due: SystemTime) -> Result<()> {
        self.queue.add_at(number, due).await?;
        let is_slow = SystemTime::now() > due;
        self.slow_adds.update(|count| count + u64::from(is_slow));
        Ok(())
    }

    /// The tuning sets the number of slots.
    async fn work_until(&self, stop: impl Future, _slots: usize, handler: Handler) -> Result<()> {
        let mut stop = pin!(stop);
        let stop_or_limit = async {
            if timeout(self.limit, &mut stop).await.is_err() {
                self.cut_off.set(Some(SystemTime::now()));
            }
        };
        (self
            .queue
            .work_until(stop_or_limit, self.tuning, handler.clone()))
        .await?;
        if self.cut_off.get().is_some() {
            self.queue.work_until(stop, C::BULK[0], handler).await?;
        }
        Ok(())
    }
}
