//! The worker's public face. `run` starts and stops it, `slots` claims tasks, and `attempt` runs one of them.

mod attempt;
mod run;
mod settings;
mod slots;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::Lease;
use super::handle::Handle;
use super::model::time::MAX_DELAY;
use super::observe::{Activity, Monitor};
use crate::client::backoff::Backoff;
use settings::{RetryDelays, Settings};

/// Runs an async handler for each due task. Get one from
/// [`TaskQueue::worker`](super::TaskQueue::worker).
///
/// | The handler | The task is |
/// | --- | --- |
/// | is still running | kept: its lease is renewed at a third of its length |
/// | returns `Ok` | acknowledged |
/// | returns `Err` or panics | retried later, with the message (as `{:#}` prints it) as its last error |
/// | reaches its [`timeout`](Self::timeout) | retried later, as timed out |
/// | outlasts the [`shutdown_grace`](Self::shutdown_grace) | due again, at no attempt |
/// | has ended the lease itself | left as it is; if that call met an outage, the worker repeats it |
///
/// Each handler runs in a `tracing` span called `task`, with the fields `queue`, `id` and `attempt`.
///
/// # Leases
///
/// On a durable store, leases are renewed from a thread of the store's own, so a handler keeps its
/// lease even if handlers block every thread of the runtime. On `memory:` they are renewed by a
/// task on your runtime, so that paused time works. A handler whose lease is lost all the same runs
/// on unless it watches [`Lease::lost`], and its result is discarded.
///
/// # Crashes
///
/// If the process dies, the lease of every running task expires and costs it an attempt. A task is
/// dead after five such expiries in a row. So that only the one which crashes the process comes to that,
/// a task is a *suspect* after two, or after one if it has one attempt left.
///
/// A store runs its suspects one at a time, and one whose handler returns is cleared. At first the
/// worker also keeps its other tasks away from them, for up to one lease in all.
///
/// ```
/// use duewheel::tasks::{Options, Store, Task};
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), duewheel::tasks::Error> {
/// let store = Store::open("memory:").await?;
/// let queue = store.queue::<String>("mail", Options::default()).await?;
/// queue.add(Task::new("welcome-17", "Hello".to_owned())).await?;
///
/// let shutdown = tokio::time::sleep(Duration::from_secs(1));
/// queue.worker().run_until(shutdown, |lease| async move {
///     println!("sending {}", lease.payload());
///     Ok::<_, std::io::Error>(())
/// }).await;
/// assert_eq!(queue.counts().await?.done, 1);
/// # Ok(()) }
/// ```
#[must_use = "a worker does nothing until it is run"]
pub struct Worker<T> {
    handle: Arc<Handle>,
    settings: Settings,
    activity: Arc<Activity>,
    payload: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned + Send + 'static> Worker<T> {
    pub(super) fn new(handle: Arc<Handle>) -> Self {
        Self {
            activity: Arc::new(Activity::new(handle.name.clone(), handle.health.clone())),
            handle,
            settings: Settings::default(),
            payload: PhantomData,
        }
    }

    /// How many handlers may run at once. The default is 16. Tasks are claimed only for free slots.
    ///
    /// A slot is free once its handler has ended, and the result is stored with the next claim. The worker
    /// never holds more than twice this many tasks, running or waiting for their results to be stored.
    ///
    /// # Panics
    ///
    /// If `handlers` is 0.
    #[track_caller]
    pub fn concurrency(mut self, handlers: usize) -> Self {
        assert!(handlers > 0, "concurrency must be at least 1");
        self.settings.concurrency = handlers;
        self
    }

    /// The wait before a retry starts at `first` and doubles with each attempt. Jitter adds up to
    /// as much again, and the sum never passes `longest`. The defaults are a second and an hour.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        let longest = longest.min(MAX_DELAY);
        let first = first.min(longest);
        self.settings.retry = RetryDelays::Backoff(Backoff { first, longest });
        self
    }

    /// The exact wait after each failed attempt, in place of [`backoff`](Self::backoff). The last
    /// one repeats until the task has had its [`max_attempts`](super::Options::max_attempts).
    ///
    /// # Panics
    ///
    /// If `delays` is empty.
    #[track_caller]
    pub fn retry_delays(mut self, delays: impl IntoIterator<Item = Duration>) -> Self {
        let delays: Vec<_> = delays
            .into_iter()
            .map(|delay| delay.min(MAX_DELAY))
            .collect();
        assert!(!delays.is_empty(), "retry_delays needs at least one delay");
        self.settings.retry = RetryDelays::Fixed(delays);
        self
    }

    /// How long a handler may run. Then it is dropped, and the attempt fails as timed out. The
    /// default is five minutes. Over 100 years, as `Duration::MAX` is, means no limit.
    ///
    /// A handler that blocks its thread cannot be dropped. At the timeout its lease stops being
    /// renewed, so it may still be running when its task is delivered again. If it has called
    /// `ack_in`, its open transaction holds the task instead until it ends, and on SQLite the
    /// write lock too.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.settings.timeout = (limit <= MAX_DELAY).then_some(limit);
        self
    }

    /// How long running handlers may go on once the shutdown has begun. Then they are dropped, and
    /// their tasks are due again at once and spend no attempt. The default is 20 seconds. Over
    /// 100 years means no limit. The shutdown logs which tasks it is waiting for.
    ///
    /// [`run_until`](Self::run_until) then returns within the grace and one more second. If the
    /// store is away at that time, the leases expire as they would after a crash.
    ///
    /// A future cannot return unless it is polled. So if handlers may block every thread of the
    /// runtime, await `run_until` in `main` of a multi-thread runtime, and not in a spawned task.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.settings.shutdown_grace = (grace <= MAX_DELAY).then_some(grace);
        self
    }

    /// How long every slot may be held, with none coming free, before [`Monitor::is_healthy`] is
    /// false. The default is four minutes. A slot whose handler reaches the [`timeout`](Self::timeout),
    /// and is followed by another, has not come free.
    pub fn stuck_after(mut self, limit: Duration) -> Self {
        self.settings.stuck_after = limit;
        self
    }

    /// A view of this worker for a health check. Take it before running the worker. [`Store::monitor`](super::Store::monitor) covers them all.
    #[must_use]
    pub fn monitor(&self) -> Monitor {
        Monitor::of_worker(self.activity.clone())
    }

    /// As [`run_until`](Self::run_until), for as long as the store is open.
    pub async fn run<F, Fut, E>(self, handler: F)
    where
        F: Fn(Lease<T>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: fmt::Display,
    {
        self.run_until(std::future::pending::<()>(), handler).await;
    }

    /// Runs until `shutdown` completes or the store is closed, then waits for the handlers that
    /// are running, within the [`shutdown_grace`](Self::shutdown_grace). Each runs in a tokio task
    /// of its own. Any error of the store, be it an outage or a refused password, is logged and
    /// waited out.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future aborts the handlers. Their tasks are delivered again when their leases
    /// expire.
    pub async fn run_until<F, Fut, E>(self, shutdown: impl Future, handler: F)
    where
        F: Fn(Lease<T>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: fmt::Display,
    {
        run::run(self.handle, self.settings, self.activity, shutdown, handler).await;
    }
}

impl<T> fmt::Debug for Worker<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("queue", &self.handle)
            .field("settings", &self.settings)
            .finish()
    }
}
