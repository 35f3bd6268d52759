//! `TaskQueue`'s calls on schedules.

use serde::Serialize;

use super::TaskQueue;
use crate::client::payload;
use crate::error::Error;
use crate::tasks::schedules::{Schedule, ScheduleStatus, Scheduled, calls};

impl<T> TaskQueue<T> {
    /// Stores a schedule under `name`, which is any text of 1 to 480 bytes. An occurrence *runs* as one
    /// ordinary task with this payload, the id `NAME@UNIX_MS`, and that time as its due time.
    /// A retry moves the due time, so read the occurrence's own time from the id. Runs never overlap and
    /// never pile up: see [`Missed`](crate::tasks::Missed) and [`Schedule::overlap`].
    ///
    /// Call it at start-up in every instance. The same schedule and payload change nothing. Different
    /// ones take effect from the next occurrence, unless their [version](Schedule::version) is lower.
    /// Any consumer or worker of the queue keeps its schedules going, and so does [`claim`](Self::claim).
    ///
    /// If another instance replaces it with the same version, this one puts it back within a minute, for
    /// as long as it has this handle, or a worker or a consumer of the queue.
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

    /// Removes a schedule, and withdraws its runs that have not started. One that has started goes on, with
    /// its retries. Returns `false` if there was no such schedule.
    ///
    /// An instance that calls [`schedule`](Self::schedule) afterwards stores it again. To stop a schedule
    /// that the code still has, [pause](Self::pause_schedule) it.
    pub async fn unschedule(&self, name: &str) -> Result<bool, Error> {
        calls::remove(&self.handle, name).await
    }

    /// [Removes](Self::unschedule) every schedule but these, and gives the sorted names of those that it
    /// removed. It is for a service that stores its whole set at start-up, so that a schedule which was
    /// renamed or deleted in the code does not go on running.
    ///
    /// ```
    /// use duewheel::tasks::{Options, Schedule, Store};
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), duewheel::tasks::Error> {
    /// # let queue = Store::open("memory:").await?.queue("reports", Options::default()).await?;
    /// let hourly = Schedule::every(Duration::from_secs(3600));
    /// queue.schedule("sales", hourly.clone(), ()).await?;
    ///
    /// // The next release calls it something else.
    /// queue.schedule("revenue", hourly, ()).await?;
    /// assert_eq!(queue.retain_schedules(["revenue"]).await?, ["sales"]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn retain_schedules<I>(
        &self,
        names: I,
    ) -> impl Future<Output = Result<Vec<String>, Error>> + Send + use<'_, T, I>
    where
        I: IntoIterator<Item: AsRef<str>>,
    {
        let names = names.into_iter().map(|name| name.as_ref().to_owned());
        calls::retain(&self.handle, names.collect())
    }

    /// Stops a schedule from adding runs, until [`resume_schedule`](Self::resume_schedule). Those that are
    /// tasks already go on. The pause is stored, and outlasts restarts and calls to
    /// [`schedule`](Self::schedule). Returns `false` if there is no such schedule.
    pub async fn pause_schedule(&self, name: &str) -> Result<bool, Error> {
        calls::set_paused(&self.handle, name, true).await
    }

    /// Ends a schedule's pause, if it has one. Its [`Missed`](crate::tasks::Missed) says what becomes of the
    /// occurrences in between. Returns `false` if there is no such schedule.
    pub async fn resume_schedule(&self, name: &str) -> Result<bool, Error> {
        calls::set_paused(&self.handle, name, false).await
    }

    /// Adds an extra run that is due now, even to a paused schedule, and gives its id. If a run is overdue or has
    /// yet to start, it gives that one instead. `None` if there is no such schedule.
    ///
    /// Like any run, it waits for one that is running, and a later occurrence may replace it meanwhile.
    pub async fn run_schedule(&self, name: &str) -> Result<Option<String>, Error> {
        calls::run_now(&self.handle, name).await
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
}
