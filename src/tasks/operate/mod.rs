//! The calls on a whole queue: how it is doing, pausing it, changing many tasks at once, and copying it.

mod copy;
mod listing;

use super::backend::{Bulk, BulkStep, QueueChange};
use super::handle::Handle;
use super::limits::{check_filter, check_group};
use super::{Filter, State, Stats, Store, TaskQueue, schedules};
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
    /// they become too late to cancel as usual. Schedules stand still meanwhile, so a pause makes
    /// them [miss](super::Missed) occurrences. Changing one first deals with its due occurrences.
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
    /// during the call, even for a second time, stays dead. They fall due in the order in which they died.
    ///
    /// It works in small steps, between which other calls go on. If it fails or is dropped, some
    /// tasks may have been revived.
    pub async fn revive_all(&self) -> Result<u64, Error> {
        self.revive_where(Filter::default()).await
    }

    /// As [`revive_all`](Self::revive_all), for the dead tasks that `filter` chooses.
    pub async fn revive_where(&self, filter: Filter) -> Result<u64, Error> {
        let count = take_steps(self.handle(), Bulk::Revive(filter)).await?;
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
        self.purge_where(state, Filter::default()).await
    }

    /// As [`purge`](Self::purge), for the tasks that `filter` chooses.
    pub async fn purge_where(&self, state: State, filter: Filter) -> Result<u64, Error> {
        let count = take_steps(self.handle(), Bulk::Purge(state, filter)).await?;
        tracing::debug!(queue = self.name(), %state, count, "tasks purged");
        Ok(count)
    }

    /// For a caller that shows progress.
    #[cfg(feature = "admin")]
    pub(crate) async fn bulk_step(
        &self,
        bulk: &Bulk,
        cursor: Option<String>,
    ) -> Result<BulkStep, Error> {
        take_step(self.handle(), bulk, cursor).await
    }

    /// [Removes](Self::remove) every task of a [group](super::Task::group), in any state, and returns how many. It reads
    /// no other task. An id is in the group of its present version, so a successor goes with the task that it follows.
    ///
    /// It works in small steps, between which other calls go on. If it fails or is dropped, some
    /// tasks may have been removed.
    pub async fn remove_group(&self, name: &str) -> Result<u64, Error> {
        check_group(name)?;
        let mut count = 0;
        loop {
            let step = self
                .handle()
                .store
                .remove_from_group(name.to_owned())
                .await?;
            count += step.count;
            if !step.has_more {
                tracing::debug!(queue = self.name(), group = name, count, "group removed");
                return Ok(count);
            }
            tokio::task::yield_now().await;
        }
    }
}

impl Store {
    /// Removes a queue's schedules and its tasks in every state, ends its pause, and takes it off the
    /// [list](Self::queues). Returns `false` if it was not there.
    ///
    /// It works in small steps, between which other calls go on. If it fails or is dropped, call it
    /// again. A task that is added meanwhile stays, and keeps the queue listed. Handles to the queue
    /// go on working.
    pub async fn delete_queue(&self, name: &str) -> Result<bool, Error> {
        let handle = self.inspect(name).await?;
        let was_listed = handle.store.info().await?.is_listed;
        // First, since they would go on adding tasks.
        schedules::remove_all(&handle).await?;
        let last_arrival = handle.store.info().await?.last_arrival;
        let count = take_steps(&handle, Bulk::Clear { last_arrival }).await?;
        // Last, so that a paused queue runs none of the tasks that are being deleted.
        handle.store.change(QueueChange::Forget).await?;
        tracing::debug!(queue = name, count, "queue deleted");
        Ok(was_listed)
    }
}

async fn take_step(
    handle: &Handle,
    bulk: &Bulk,
    cursor: Option<String>,
) -> Result<BulkStep, Error> {
    (bulk.selection()).map_or(Ok(()), |(_, filter)| check_filter(filter))?;
    handle.store.bulk(bulk.clone(), cursor).await
}

/// Gives the number of ids reached.
async fn take_steps(handle: &Handle, bulk: Bulk) -> Result<u64, Error> {
    let (mut count, mut cursor) = (0, None);
    loop {
        let step = take_step(handle, &bulk, cursor).await?;
        count += step.count;
        cursor = step.next;
        if cursor.is_none() {
            return Ok(count);
        }
        tokio::task::yield_now().await;
    }
}
