//! A claimed task, and the ways to settle it.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_core::future::BoxFuture;
use tokio::sync::Mutex;

use super::backend::ClaimedTask;
use super::handle::Handle;
use super::model::Ending;
use super::model::time::system_time;
use super::task::Time;
use crate::client::payload;
use crate::error::{Error, Kind};

/// A claimed task, kept from other consumers until the lease expires.
///
/// End it with [`ack`](Self::ack), [`retry_after`](Self::retry_after) or [`bury`](Self::bury). A
/// lease that is dropped, or whose process dies, expires, and the task is delivered again up to
/// `max_attempts`. So delivery is at-least-once; acknowledging before the work makes it
/// at-most-once.
///
/// # Errors
///
/// From its expiry, or once it has ended in another way, every call changes nothing and fails
/// with [`Error::is_lease_lost`]. Repeating the call that ended it is `Ok`. A call can also fail
/// as [the queue's](super::TaskQueue#errors) do, and may then be repeated.
///
/// # Cancel safety
///
/// A dropped call happens wholly or not at all. The next call on the lease completes it first.
#[must_use = "a lease that is dropped is delivered again when it expires"]
pub struct Lease<T> {
    state: Arc<LeaseState>,
    payload: T,
}

// The futures borrow only the state, so that they are `Send` whatever the payload.
impl<T> Lease<T> {
    pub(super) fn new(state: LeaseState, payload: T) -> Self {
        let state = Arc::new(state);
        Self { state, payload }
    }

    pub(super) fn state(&self) -> &Arc<LeaseState> {
        &self.state
    }

    /// The task's id.
    pub fn id(&self) -> &str {
        self.state.id()
    }

    /// The task's payload.
    pub fn payload(&self) -> &T {
        &self.payload
    }

    /// Gives up the lease for its payload. In a [`Worker`](super::Worker)'s handler the task is
    /// still renewed and settled. Elsewhere, end the lease first.
    pub fn into_payload(self) -> T {
        self.payload
    }

    /// The task's version.
    pub fn version(&self) -> u64 {
        self.state.claim.version
    }

    /// The task's priority.
    pub fn priority(&self) -> u8 {
        self.state.claim.priority
    }

    /// Which delivery of this id and version it is, from 1.
    pub fn attempt(&self) -> u32 {
        self.state.claim.attempt
    }

    /// When the task was due, in whole milliseconds. A retry has a new due time.
    pub fn due(&self) -> SystemTime {
        system_time(self.state.claim.due_ms)
    }

    /// Marks the task done.
    pub fn ack(&self) -> impl Future<Output = Result<(), Error>> + Send {
        self.state.act(Action::End(Ending::Ack))
    }

    /// Has the task delivered again after `delay`, or makes it dead if this was its last attempt.
    pub fn retry_after(&self, delay: Duration) -> impl Future<Output = Result<(), Error>> + Send {
        let state = &self.state;
        async move {
            let when = state.handle.when(Time::After(delay))?;
            state
                .act(Action::End(Ending::Retry { when, error: None }))
                .await
        }
    }

    /// Makes the task dead, and keeps the first 4 KiB of `reason` as its last error.
    pub fn bury(
        &self,
        reason: impl Into<String>,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        self.state.bury(reason.into())
    }

    /// Makes the lease last its full length from now.
    pub fn renew(&self) -> impl Future<Output = Result<(), Error>> + Send {
        self.state.act(Action::Renew)
    }
}

impl<T> fmt::Debug for Lease<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("queue", &self.state.handle)
            .field("id", &self.id())
            .field("version", &self.version())
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}

/// A lease without its payload. The worker keeps one while the handler has the lease.
pub(super) struct LeaseState {
    pub handle: Arc<Handle>,
    pub claim: ClaimedTask,
    progress: Mutex<Progress>,
}

/// What the holder of a lease can ask for.
#[derive(Clone)]
pub(super) enum Action {
    Renew,
    End(Ending),
}

const RENEW: &str = "renew";

/// Each `&str` is the name of an action.
enum Progress {
    Held,
    /// The call is kept here, so that its answer is not lost if the caller's future is dropped.
    Calling(&'static str, BoxFuture<'static, Result<bool, Error>>),
    Ended(&'static str),
    Lost,
}

impl LeaseState {
    pub fn new(handle: Arc<Handle>, claim: ClaimedTask) -> Self {
        Self {
            handle,
            claim,
            progress: Mutex::new(Progress::Held),
        }
    }

    pub fn id(&self) -> &str {
        &self.claim.lease.task
    }

    pub fn is_known_expired(&self) -> bool {
        let granted = self.claim.granted;
        granted.is_some_and(|granted| granted.elapsed() >= self.handle.lease_length())
    }

    pub async fn bury(&self, reason: String) -> Result<(), Error> {
        let reason = payload::shorten(reason);
        self.act(Action::End(Ending::Bury { reason })).await
    }

    pub async fn act(&self, action: Action) -> Result<(), Error> {
        let mut progress = self.progress.lock().await;
        // If a dropped call fails, that is no reason for this one to fail.
        let _ = self.finish_call(&mut progress).await;
        let name = match &action {
            Action::Renew => RENEW,
            Action::End(ending) => ending.name(),
        };
        if matches!(*progress, Progress::Held) {
            let (handle, lease) = (self.handle.clone(), self.claim.lease.clone());
            let call = async move {
                match action {
                    Action::Renew => handle.store.renew(lease, handle.policy).await,
                    Action::End(ending) => handle.store.end_lease(lease, ending).await,
                }
            };
            *progress = Progress::Calling(name, Box::pin(call));
            self.finish_call(&mut progress).await?;
        }
        match *progress {
            Progress::Held => Ok(()),
            Progress::Ended(ended_by) if ended_by == name => Ok(()),
            _ => Err(Kind::LeaseLost.error(format!(
                "the lease on task {:?} has expired or ended",
                self.id()
            ))),
        }
    }

    async fn finish_call(&self, progress: &mut Progress) -> Result<(), Error> {
        let Progress::Calling(action, call) = progress else {
            return Ok(());
        };
        let (action, answer) = (*action, call.await);
        let (queue, id) = (&self.handle.name, self.id());
        *progress = match answer {
            Ok(true) => {
                tracing::debug!(queue, id, action, "task changed");
                match action {
                    RENEW => Progress::Held,
                    _ => Progress::Ended(action),
                }
            }
            Ok(false) => {
                tracing::warn!(queue, id, attempt = self.claim.attempt, "lease lost");
                Progress::Lost
            }
            Err(_) => Progress::Held,
        };
        answer.map(drop)
    }
}
