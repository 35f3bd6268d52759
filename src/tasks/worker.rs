//! Runs a handler for each task, and looks after its lease.

use std::fmt;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep};

use super::Lease;
use super::claims::Claimer;
use super::handle::Handle;
use super::lease::{Action, LeaseState};
use super::model::Ending;
use super::model::time::{MAX_DELAY, When};
use crate::client::backoff::Backoff;
use crate::client::payload;

/// Runs an async handler for each due task. Get one from
/// [`TaskQueue::worker`](super::TaskQueue::worker).
///
/// | The handler | The task is |
/// | --- | --- |
/// | is still running | kept: its lease is renewed at a third of its length |
/// | returns `Ok` | acknowledged |
/// | returns `Err` or panics | retried after a backoff, with the message as its last error |
/// | has called `ack`, `retry_after` or `bury` itself | left as it is |
///
/// A handler whose lease is lost all the same runs to its end, and its result is discarded.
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
/// let worker = queue.worker().concurrency(4);
/// worker.run_until(shutdown, |lease| async move {
///     println!("sending {}", lease.payload());
///     Ok::<_, std::io::Error>(())
/// }).await;
/// assert_eq!(queue.counts().await?.done, 1);
/// # Ok(()) }
/// ```
#[must_use = "a worker does nothing until it is run"]
pub struct Worker<T> {
    handle: Arc<Handle>,
    concurrency: usize,
    backoff: Backoff,
    payload: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned + Send + 'static> Worker<T> {
    pub(super) fn new(handle: Arc<Handle>) -> Self {
        Self {
            handle,
            concurrency: 16,
            backoff: Backoff {
                first: Duration::from_secs(1),
                longest: Duration::from_secs(60 * 60),
            },
            payload: PhantomData,
        }
    }

    /// How many handlers may run at once. The default is 16. Tasks are claimed only for free slots.
    ///
    /// # Panics
    ///
    /// If `handlers` is 0.
    #[track_caller]
    pub fn concurrency(mut self, handlers: usize) -> Self {
        assert!(handlers > 0, "concurrency must be at least 1");
        self.concurrency = handlers;
        self
    }

    /// The wait before a retry starts at `first` and doubles with each attempt. Jitter adds up to
    /// as much again, and the sum never passes `longest`. The defaults are a second and an hour.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        let longest = longest.min(MAX_DELAY);
        let first = first.min(longest);
        self.backoff = Backoff { first, longest };
        self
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
    /// are running. Each runs in a tokio task of its own. Any error of the store, be it an
    /// outage or a refused password, is logged and waited out.
    ///
    /// Close the store after this returns, or the last results cannot be stored.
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
        let mut shutdown = pin!(shutdown);
        let handler = Arc::new(handler);
        let mut claimer = Claimer::new(self.handle);
        let mut running = JoinSet::new();
        loop {
            let ready = async {
                if running.len() == self.concurrency {
                    running.join_next().await;
                }
                claimer.pause().await;
            };
            tokio::select! {
                biased;
                _ = &mut shutdown => break,
                () = ready => {}
            }
            while running.try_join_next().is_some() {}
            // Shutdown waits for a claim, since abandoning it would cost its tasks an attempt.
            let Some(leases) = claimer.claim(self.concurrency - running.len()).await else {
                break;
            };
            for lease in leases.unwrap_or_default() {
                let (state, handler) = (lease.state().clone(), handler.clone());
                let work = async move { handler(lease).await.map_err(|error| error.to_string()) };
                running.spawn(supervise(state, work, self.backoff));
            }
        }
        while running.join_next().await.is_some() {}
    }
}

async fn supervise(
    state: Arc<LeaseState>,
    work: impl Future<Output = Result<(), String>> + Send + 'static,
    backoff: Backoff,
) {
    // A task of its own contains a panic, and the set aborts it if this one is aborted.
    let mut handler = JoinSet::new();
    handler.spawn(work);
    let ended = tokio::select! {
        ended = handler.join_next() => ended,
        () = keep_renewing(&state) => handler.join_next().await,
    };
    let outcome = ended.expect("one handler was spawned");
    let action = match outcome.unwrap_or_else(|error| Err(report_panic(&state, &error))) {
        Ok(()) => Action::End(Ending::Ack),
        Err(error) => {
            let when = When::After(backoff.after(state.claim.attempt));
            let error = Some(payload::shorten(error));
            Action::End(Ending::Retry { when, error })
        }
    };
    act_through_outage(&state, action).await;
}

fn report_panic(state: &LeaseState, error: &JoinError) -> String {
    let (queue, id) = (&state.handle.name, state.id());
    tracing::warn!(queue, id, "handler panicked");
    error.to_string()
}

/// Returns once the lease has ended.
async fn keep_renewing(state: &LeaseState) {
    loop {
        sleep(state.handle.lease_length() / 3).await;
        if !act_through_outage(state, Action::Renew).await {
            return;
        }
    }
}

/// Tries through an outage for as long as the lease could last. True if the store agreed.
async fn act_through_outage(state: &LeaseState, action: Action) -> bool {
    let started = Instant::now();
    let mut failures = 0;
    loop {
        let Err(error) = state.act(action.clone()).await else {
            return true;
        };
        if !error.is_unavailable() || started.elapsed() >= state.handle.lease_length() {
            if !error.is_lease_lost() {
                let (queue, id) = (&state.handle.name, state.id());
                tracing::warn!(queue, id, %error, "could not renew or settle a lease");
            }
            return false;
        }
        failures += 1;
        sleep(Backoff::OUTAGE.after(failures)).await;
    }
}

impl<T> fmt::Debug for Worker<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("queue", &self.handle)
            .field("concurrency", &self.concurrency)
            .field("backoff", &self.backoff)
            .finish()
    }
}
