//! `TaskQueue`'s calls on schedules.

use serde::Serialize;

use super::TaskQueue;
use crate::client::payload;
use crate::error::Error;
use crate::tasks::schedules::{Schedule, ScheduleStatus, Scheduled, calls};

impl<T> TaskQueue<T> {
    /// Stores a schedule under `name`, which is any text of 1 to 480 bytes. Each of its occurrences
    /// becomes one ordinary task with this payload, the id `NAME@UNIX_MS`, and that time as its due time.
    /// A retry moves the due time, so read the occurrence's own time from the id.
    ///
    /// Call it at start-up in every instance. The same schedule and payload change nothing. Different
    /// ones take effect from the next occurrence, unless their [version](Schedule::version) is lower.
    /// Any consumer or worker of the queue keeps its schedules going, and so does [`claim`](Self::claim).
    ///
    /// ```
    /// use duewheel::tasks::{Options, Schedule, Scheduled, Store};
    /// use futures::StreamExt;
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), duewheel::tasks::Error> {
    /// let queue = Store::open("memory:").await?.queue("reports", Options::default()).await?;
    /// let hourly = Schedule::every(Duration::from_secs(3600));
    /// assert_eq!(queue.schedule("sales", hourly, ()).await?, Scheduled::New);
    ///
    /// let lease = queue.consumer().next().await.unwrap()?;
    /// assert!(lease.id().starts_with("sales@"));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::is_invalid_input`] for a name, a period or a payload that is outside the limits.
    /// [`Error::is_incompatible`] if what is stored under the name is damaged: `unschedule` it first.
    pub async fn schedule(
        &self,
        name: &str,
        schedule: Schedule,
        payload: T,
    ) -> Result<Scheduled, Error>
    where
        T: Serialize,
    {
        let json = payload::encode(&payload, self.handle.max_payload)?;
        drop(payload);
        calls::store(&self.handle, name, schedule, json).await
    }

    /// Removes a schedule, and returns `false` if there was none. No later occurrence runs, but those
    /// that are due already become tasks, even while the queue is paused.
    ///
    /// An instance that calls [`schedule`](Self::schedule) afterwards stores it again.
    pub async fn unschedule(&self, name: &str) -> Result<bool, Error> {
        calls::remove(&self.handle, name).await
    }

    /// The queue's schedules, sorted by name. It fails with [`Error::is_incompatible`] if one is damaged.
    pub async fn schedules(&self) -> Result<Vec<ScheduleStatus>, Error> {
        calls::list(&self.handle).await
    }

    /// One page of the schedules whose names follow `after`, and whether more may follow those.
    #[cfg(feature = "admin")]
    pub(crate) async fn schedules_after(
        &self,
        after: String,
    ) -> Result<(Vec<ScheduleStatus>, bool), Error> {
        calls::page(&self.handle, after).await
    }

    /// Adds an extra occurrence that is due now, and gives its id. If one was overdue, that is added instead.
    /// `None` if there is no such schedule.
    #[cfg(feature = "admin")]
    pub(crate) async fn run_schedule(&self, name: &str) -> Result<Option<String>, Error> {
        calls::run_now(&self.handle, name).await
    }
}
