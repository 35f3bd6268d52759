//! A claimed task, and the ways to settle it.
//!
//! The user holds a [`Lease`], and everyone who looks after it shares its `state`. The `heartbeat` renews it
//! while a handler runs, and the `completer` stores the result together with the worker's next claim.

mod completer;
mod heartbeat;
mod state;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::limits;
use super::model::time::system_time;
use super::model::{Ending, users_group};
use crate::client::payload;
use crate::error::Error;
pub(super) use completer::Completer;
pub(super) use heartbeat::{Heartbeat, LeaseList, Registration};
pub(super) use state::LeaseState;

/// A claimed task, kept from other consumers until the lease expires.
///
/// End it with [`ack`](Self::ack), [`fail_after`](Self::fail_after),
/// [`retry_after`](Self::retry_after), [`snooze`](Self::snooze) or [`bury`](Self::bury). However it
/// ends, a higher version that was added meanwhile takes over.
///
/// A lease that is dropped, or whose process dies, expires, and the task is delivered again, unless
/// that was its last attempt or the fifth such expiry in a row. So delivery is at-least-once; acknowledging before the work makes it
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
    pub(super) fn new(state: Arc<LeaseState>, payload: T) -> Self {
        Self { state, payload }
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn state(&self) -> &LeaseState {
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

    /// The value of the task's [header](super::Task::header) with exactly this name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.state.claim.headers.get(name)
    }

    /// The task's [group](super::Task::group).
    pub fn group(&self) -> Option<&str> {
        users_group(&self.state.claim.group)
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

    /// Whether this is the last of its [`max_attempts`](super::Options::max_attempts), so that a failure makes the task dead.
    pub fn is_last_attempt(&self) -> bool {
        self.attempt() >= self.state.handle.policy.max_attempts
    }

    /// When the task was due, in whole milliseconds. A retry has a new due time.
    pub fn due(&self) -> SystemTime {
        system_time(self.state.claim.due_ms)
    }

    /// Marks the task done.
    pub fn ack(&self) -> impl Future<Output = Result<(), Error>> + Send {
        self.state.end(Ending::Ack)
    }

    /// Has the task delivered again after `delay`, or makes it dead if this was its last attempt.
    ///
    /// After a failure, [`fail_after`](Self::fail_after) also records why. If nothing failed and it
    /// is merely too soon, [`snooze`](Self::snooze) spends no attempt.
    pub fn retry_after(&self, delay: Duration) -> impl Future<Output = Result<(), Error>> + Send {
        let state = &self.state;
        async move {
            let when = limits::after(delay)?;
            state.end(Ending::Retry { when, error: None }).await
        }
    }

    /// As [`retry_after`](Self::retry_after), and keeps `error` as the task's last error: the
    /// first 4 KiB of what `{:#}` prints, which for an `anyhow` error includes its causes.
    pub fn fail_after<'a, E: fmt::Display>(
        &'a self,
        delay: Duration,
        error: E,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, T, E> {
        // Printed at once, so that the future is `Send` whatever the error.
        let (state, error) = (&self.state, Some(payload::shorten(format!("{error:#}"))));
        async move {
            let when = limits::after(delay)?;
            if !state.is_over() {
                state.warn_of_failed_attempt();
            }
            state.end(Ending::Retry { when, error }).await
        }
    }

    /// Has the task delivered again after `delay`, and gives this attempt back. So a task can be
    /// snoozed any number of times, and is never dead of it.
    ///
    /// The task keeps its last error, and it stays too late to cancel.
    pub fn snooze(&self, delay: Duration) -> impl Future<Output = Result<(), Error>> + Send {
        let state = &self.state;
        async move {
            let when = limits::after(delay)?;
            state.end(Ending::Snooze { when }).await
        }
    }

    /// Makes the task dead, and keeps the first 4 KiB of `reason` as its last error.
    pub fn bury(
        &self,
        reason: impl Into<String>,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        let reason = payload::shorten(reason.into());
        self.state.end(Ending::Bury { reason })
    }

    /// Makes the lease last its full length from now.
    pub fn renew(&self) -> impl Future<Output = Result<(), Error>> + Send {
        self.state.renew()
    }

    /// Ends once the lease is lost: it has expired, its task was removed, or the worker has dropped
    /// the handler. Use it in `select!` to stop work whose result would be refused.
    ///
    /// While it is awaited it asks the store once a second. If the store is away, it ends when the
    /// lease would have expired. It never ends after you have ended the lease yourself.
    ///
    /// ```
    /// # use duewheel::tasks::{Error, Lease};
    /// # async fn export(_: &u32) {}
    /// async fn handle(lease: Lease<u32>) -> Result<(), Error> {
    ///     tokio::select! {
    ///         () = export(lease.payload()) => lease.ack().await,
    ///         () = lease.lost() => Ok(()),
    ///     }
    /// }
    /// ```
    pub fn lost(&self) -> impl Future<Output = ()> + Send {
        self.state.lost()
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
