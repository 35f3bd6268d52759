//! What a health check can see of workers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Activity, Roster};
use crate::error::Error;

/// A view of one [`Worker`](crate::tasks::Worker::monitor), or of all those that a [`Store`](crate::tasks::Store::monitor) is
/// running, for a health check. Clones share it.
///
/// No method waits for the store or for a handler, and a monitor keeps neither of them alive.
///
/// ```
/// use duewheel::tasks::{Error, Options, Store};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// let store = Store::open("memory:").await?;
/// let worker = store.queue::<u32>("mail", Options::default()).await?.worker();
/// let monitor = worker.monitor();
/// assert!(!monitor.is_healthy());
///
/// tokio::spawn(worker.run(|_lease| async { Ok::<_, Error>(()) }));
/// tokio::task::yield_now().await;
/// assert!(monitor.is_healthy());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Monitor(Scope);

#[derive(Clone)]
enum Scope {
    Worker(Arc<Activity>),
    Store(Arc<Roster>),
}

impl Monitor {
    pub(in crate::tasks) fn of_worker(activity: Arc<Activity>) -> Self {
        Self(Scope::Worker(activity))
    }

    pub(in crate::tasks) fn of_store(roster: Arc<Roster>) -> Self {
        Self(Scope::Store(roster))
    }

    fn workers(&self) -> Vec<Arc<Activity>> {
        match &self.0 {
            Scope::Worker(activity) => vec![activity.clone()],
            Scope::Store(roster) => roster.workers(),
        }
    }

    /// How many handlers are running.
    #[must_use]
    pub fn running(&self) -> usize {
        self.workers().iter().map(|worker| worker.running()).sum()
    }

    /// How long the oldest of those has run, or `None` if there is none.
    #[must_use]
    pub fn longest_running(&self) -> Option<Duration> {
        self.workers()
            .iter()
            .filter_map(|worker| worker.longest_running())
            .max()
    }

    /// Why a worker's latest claim, renewal or acknowledgement failed, or `None` if it reached the store.
    /// A handler's own error is kept with its task instead, as [`Status::last_error`].
    ///
    /// [`Status::last_error`]: crate::tasks::Status::last_error
    #[must_use]
    pub fn last_error(&self) -> Option<Error> {
        self.workers()
            .iter()
            .find_map(|worker| worker.health.last_error())
    }

    /// False if no worker is running, if one cannot reach its store, or if every slot of one has been
    /// held for longer than [`stuck_after`](crate::tasks::Worker::stuck_after). A store's is also false while a queue has no worker
    /// because one was dropped or aborted. To retire a worker, use its [shutdown](crate::tasks::Worker::run_until).
    ///
    /// An outage shows once a call has failed. With the default time limit that takes up to 15 seconds
    /// for a worker with a free slot, and until the next renewal for a full one.
    #[must_use]
    pub fn is_healthy(&self) -> bool {
        let workers = self.workers();
        let has_lost_one = matches!(&self.0, Scope::Store(roster) if roster.has_abandoned_queue());
        !has_lost_one && !workers.is_empty() && workers.iter().all(|worker| worker.is_healthy())
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor")
            .field("is_healthy", &self.is_healthy())
            .field("running", &self.running())
            .field("longest_running", &self.longest_running())
            .field("last_error", &self.last_error())
            .finish()
    }
}
