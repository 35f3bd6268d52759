//! A claimed task on its way to the user's code. If it never gets there, it is given back with its attempt.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::client::backoff::Backoff;
use crate::client::payload;
use crate::tasks::backend::ClaimedTask;
use crate::tasks::handle::{Handle, Turn};
use crate::tasks::lease::{Lease, LeaseList, LeaseState, Registration};
use crate::tasks::model::Ending;
use crate::tasks::model::time::When;

/// A claimed task that the user's code has not seen. Dropping it gives the attempt back.
pub struct Unread {
    state: Arc<LeaseState>,
    registration: Option<Registration>,
}

impl Unread {
    pub(super) fn new(
        handle: &Arc<Handle>,
        task: ClaimedTask,
        leases: Option<&Arc<LeaseList>>,
    ) -> Self {
        let (id, attempt) = (&*task.lease.task, task.attempt);
        tracing::debug!(queue = handle.name, id, attempt, "task claimed");
        let state = Arc::new(LeaseState::new(handle.clone(), task));
        let registration = leases.map(|leases| leases.register(state.clone()));
        Self {
            state,
            registration,
        }
    }

    pub fn is_suspect(&self) -> bool {
        self.state.claim.is_suspect
    }

    pub fn keep_turn(&self, turn: Turn) {
        self.state.keep_turn(turn);
    }

    /// Takes the task for the user's code, unless it waited too long to be read. The heartbeat
    /// renews the lease for as long as the registration is kept.
    pub fn read(mut self) -> Option<(Arc<LeaseState>, Option<Registration>)> {
        // The heartbeat normally gives a task back well before this, unless the process was frozen.
        let has_expired =
            self.registration.is_some() && self.state.age() >= self.state.handle.lease_length();
        (!has_expired && self.state.mark_read())
            .then(|| (self.state.clone(), self.registration.take()))
    }

    /// As [`read`](Self::read), for a holder that renews the lease itself. A task whose payload
    /// does not decode is settled here.
    pub async fn into_lease<T: DeserializeOwned>(self) -> Option<Lease<T>> {
        let (state, _) = self.read()?;
        let ending = match decode(&state, |attempt| Backoff::FAILED_TASK.after(attempt)) {
            Ok(lease) => return Some(lease),
            Err(ending) => ending,
        };
        // If this fails, the task comes back when its lease expires.
        let _ = state.end(ending).await;
        None
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.state.release_if_unread();
    }
}

/// Gives the lease with its payload, or else the way to end it.
pub fn decode<T: DeserializeOwned>(
    state: &Arc<LeaseState>,
    delay_after: impl FnOnce(u32) -> Duration,
) -> Result<Lease<T>, Ending> {
    let error = match payload::decode(state.claim.payload.as_bytes()) {
        Ok(payload) => return Ok(Lease::new(state.clone(), payload)),
        Err(error) => payload::shorten(error.to_string()),
    };
    if !state.handle.retry_undecodable {
        return Err(Ending::Bury { reason: error });
    }
    let (queue, id, attempt) = (&state.handle.name, state.id(), state.claim.attempt);
    tracing::warn!(queue, id, attempt, "payload does not decode");
    Err(Ending::Retry {
        when: When::After(delay_after(attempt)),
        error: Some(error),
    })
}
