//! The calls on a whole queue: how it is doing, pausing it, and changing many tasks at once.

use super::backend::{Bulk, QueueChange};
use super::handle::Handle;
use super::{State, Stats, TaskQueue, schedules};
use crate::error::Error;

impl<T> TaskQueue<T> {
    /// The queue's counts, lag and pause state. It is quick however many tasks there are.
    ///
    /// ```
    /// # async fn check(queue: duewheel::tasks::TaskQueue<u32>) -> Result<(), duewheel::tasks::Error> {
    /// let stats = queue.stats().await?;
    /// println!("{} due, the oldest for {:?}", stats.counts.due, stats.lag);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn stats(&self) -> Result<Stats, Error> {
        let stats = self.handle().store.stats().await?;
        self.handle().metrics.stats_read(&stats);
        Ok(stats)
    }

    /// Whether [`Store::queues`](super::Store::queues) has it.
    #[cfg(feature = "admin")]
    pub(crate) async fn is_listed(&self) -> Result<bool, Error> {
        Ok(self.handle().store.info().await?.is_listed)
    }

    /// Stops every instance from claiming, until [`resume`](Self::resume). The pause is stored, so
    /// it outlasts a restart.
    ///
    /// Tasks that were claimed before run on. All other calls work, and tasks still fall due, so
    /// they become too late to cancel as usual. Schedules stand still meanwhile, so a long pause makes
    /// them [miss](super::Missed) occurrences. Changing or removing one first adds its due occurrences.
    pub async fn pause(&self) -> Result<(), Error> {
        self.handle().store.change(QueueChange::Pause).await?;
        tracing::warn!(queue = self.name(), "queue paused");
        Ok(())
    }

    /// Ends a pause, if there is one, and wakes the consumers.
    pub async fn resume(&self) -> Result<(), Error> {
        self.handle().store.change(QueueChange::Resume).await?;
        tracing::debug!(queue = self.name(), "queue resumed");
        Ok(())
    }

    /// [Revives](Self::revive) the tasks that are dead now, and returns how many. One that dies
    /// during the call, even for a second time, stays dead.
    ///
    /// It works in small steps, between which other calls go on. If it fails or is dropped, some
    /// tasks may have been revived.
    pub async fn revive_all(&self) -> Result<u64, Error> {
        let count = self.handle().bulk(Bulk::Revive).await?;
        tracing::debug!(queue = self.name(), count, "dead tasks revived");
        Ok(count)
    }

    /// [Removes](Self::remove) the tasks that are in `state` now, and returns how many. One that is
    /// added or changes state during the call stays. The ids become free, so a done task that is
    /// added again will run again.
    ///
    /// It works in small steps, between which other calls go on. If it fails or is dropped, some
    /// tasks may have been removed.
    pub async fn purge(&self, state: State) -> Result<u64, Error> {
        let count = self.handle().bulk(Bulk::Purge(state)).await?;
        tracing::debug!(queue = self.name(), %state, count, "tasks purged");
        Ok(count)
    }
}

impl Handle {
    /// Takes every step, and gives the number of ids changed.
    pub async fn bulk(&self, bulk: Bulk) -> Result<u64, Error> {
        let (mut count, mut cursor) = (0, None);
        loop {
            let step = self.store.bulk(bulk, cursor).await?;
            count += step.count;
            cursor = step.next;
            if cursor.is_none() {
                return Ok(count);
            }
            tokio::task::yield_now().await;
        }
    }

    /// False if the store did not know the queue.
    pub async fn delete(&self) -> Result<bool, Error> {
        let was_listed = self.store.info().await?.is_listed;
        // First, since they would go on adding tasks.
        schedules::remove_all(self).await?;
        let last_arrival = self.store.info().await?.last_arrival;
        let count = self.bulk(Bulk::Clear { last_arrival }).await?;
        // Last, so that a paused queue runs none of the tasks that are being deleted.
        self.store.change(QueueChange::Forget).await?;
        tracing::debug!(queue = self.name, count, "queue deleted");
        Ok(was_listed)
    }
}
