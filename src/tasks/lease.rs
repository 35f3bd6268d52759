//! A claimed task, and the ways to settle it.

use std::fmt;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_core::future::BoxFuture;
use tokio::sync::Mutex;

use super::handle::Handle;
use super::store::command::{Action, Claim, Edit, system_time};
use super::task::Time;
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
    grip: Arc<Grip>,
    payload: T,
}

// The futures borrow only the grip, so that they are `Send` whatever the payload.
impl<T> Lease<T> {
    pub(super) fn new(grip: Grip, payload: T) -> Self {
        let grip = Arc::new(grip);
        Self { grip, payload }
    }

    pub(super) fn grip(&self) -> &Arc<Grip> {
        &self.grip
    }

    /// The task's id.
    pub fn id(&self) -> &str {
        &self.grip.claim.id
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
        self.grip.claim.version
    }

    /// The task's priority.
    pub fn priority(&self) -> u8 {
        self.grip.claim.priority
    }

    /// Which delivery of this id and version it is, from 1.
    pub fn attempt(&self) -> u32 {
        self.grip.claim.attempt
    }

    /// When the task was due, in whole milliseconds. A retry has a new due time.
    pub fn due(&self) -> SystemTime {
        system_time(self.grip.claim.due_ms)
    }

    /// Marks the task done.
    pub fn ack(&self) -> impl Future<Output = Result<(), Error>> + Send {
        self.grip.act(Action::Ack)
    }

    /// Has the task delivered again after `delay`, or makes it dead if this was its last attempt.
    pub fn retry_after(&self, delay: Duration) -> impl Future<Output = Result<(), Error>> + Send {
        let grip = &self.grip;
        async move {
            let when = grip.handle.when(Time::After(delay))?;
            grip.act(Action::Retry(when, None)).await
        }
    }

    /// Makes the task dead, and keeps the first 4 KiB of `reason` as its last error.
    pub fn bury(
        &self,
        reason: impl Into<String>,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        self.grip.act(Action::bury(reason.into()))
    }

    /// Makes the lease last its full length from now.
    pub fn renew(&self) -> impl Future<Output = Result<(), Error>> + Send {
        self.grip.act(Action::Renew)
    }
}

impl<T> fmt::Debug for Lease<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("queue", &self.grip.handle)
            .field("id", &self.id())
            .field("version", &self.version())
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}

/// A lease without its payload. The worker keeps one while the handler has the lease.
pub(super) struct Grip {
    pub handle: Arc<Handle>,
    pub claim: Claim,
    progress: Mutex<Progress>,
}

type Ending = Discriminant<Action>;

enum Progress {
    Held,
    /// Kept here so that the answer to a dropped call is not lost.
    Asking(Ending, BoxFuture<'static, Result<bool, Error>>),
    Ended(Ending),
    Lost,
}

impl Grip {
    pub fn new(handle: Arc<Handle>, claim: Claim) -> Self {
        Self {
            handle,
            claim,
            progress: Mutex::new(Progress::Held),
        }
    }

    pub fn is_known_expired(&self) -> bool {
        let granted = self.claim.granted;
        granted.is_some_and(|granted| granted.elapsed() >= self.handle.lease())
    }

    pub async fn act(&self, action: Action) -> Result<(), Error> {
        let mut progress = self.progress.lock().await;
        // An earlier call's error was its own: this one asks afresh.
        let _ = self.await_answer(&mut progress).await;
        let wanted = discriminant(&action);
        if matches!(*progress, Progress::Held) {
            let (handle, id) = (self.handle.clone(), self.claim.id.clone());
            let edit = Edit::Lease(self.claim.token, action, handle.terms);
            let answer = async move { handle.try_edit(&id, edit).await };
            *progress = Progress::Asking(wanted, Box::pin(answer));
            self.await_answer(&mut progress).await?;
        }
        match *progress {
            Progress::Held => Ok(()),
            Progress::Ended(ending) if ending == wanted => Ok(()),
            _ => Err(Kind::LeaseLost.error(format!(
                "the lease on task {:?} has expired or ended",
                self.claim.id
            ))),
        }
    }

    async fn await_answer(&self, progress: &mut Progress) -> Result<(), Error> {
        let Progress::Asking(asked, answer) = progress else {
            return Ok(());
        };
        let answer = answer.await;
        *progress = match answer {
            Ok(true) if *asked != discriminant(&Action::Renew) => Progress::Ended(*asked),
            Ok(false) => {
                let (queue, id) = (&self.handle.name, &*self.claim.id);
                tracing::warn!(queue, id, attempt = self.claim.attempt, "lease lost");
                Progress::Lost
            }
            Ok(true) | Err(_) => Progress::Held,
        };
        answer.map(drop)
    }
}
