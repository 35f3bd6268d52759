//! Claiming, and waiting between claims: what `claim`, the consumer and the worker share.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Lease;
use super::backend::{Claimed, MAX_CALL_TASKS};
use super::handle::Handle;
use super::lease::LeaseState;
use crate::client::backoff::Backoff;
use crate::client::payload;
use crate::error::Error;

pub(super) enum Found<T> {
    /// Empty if none of the claimed tasks decoded.
    Leases(Vec<Lease<T>>),
    /// Ask again after this long, or on a wake-up.
    Nothing(Duration),
}

pub(super) async fn claim<T: DeserializeOwned>(
    handle: &Arc<Handle>,
    limit: usize,
) -> Result<Found<T>, Error> {
    let limit = limit.min(MAX_CALL_TASKS);
    let claims = match handle.store.claim(limit, handle.policy).await? {
        Claimed::Tasks(claims) => claims,
        Claimed::Nothing { wait } => return Ok(Found::Nothing(wait)),
    };
    let mut leases = Vec::with_capacity(claims.len());
    for claim in claims {
        let (id, attempt) = (&*claim.lease.task, claim.attempt);
        tracing::debug!(queue = handle.name, id, attempt, "task claimed");
        let decoded = payload::decode(claim.payload.as_bytes());
        let state = LeaseState::new(handle.clone(), claim);
        match decoded {
            Ok(payload) => leases.push(Lease::new(state, payload)),
            // If this fails, the task comes back when its lease ends and is buried then.
            Err(error) => drop(state.bury(error.to_string()).await),
        }
    }
    Ok(Found::Leases(leases))
}

/// Claims for as long as the store is open, and knows how long to pause in between.
pub(super) struct Claimer {
    handle: Arc<Handle>,
    wake_ups: Option<watch::Receiver<()>>,
    pause_until: Option<Instant>,
    failures: u32,
}

impl Claimer {
    pub fn new(handle: Arc<Handle>) -> Self {
        Self {
            handle,
            wake_ups: None,
            pause_until: None,
            failures: 0,
        }
    }

    /// Waits until a claim is worth making. Cancel-safe.
    pub async fn pause(&mut self) {
        match (self.pause_until, &mut self.wake_ups) {
            (Some(until), Some(wake_ups)) if self.failures == 0 => {
                // Closing the store closes the channel, which also ends the wait.
                let _ = timeout_at(until, wake_ups.changed()).await;
            }
            (Some(until), _) => sleep_until(until).await,
            (None, _) => {}
        }
        self.pause_until = None;
    }

    /// Up to `limit` leases, perhaps none. `None` once the store is closed.
    pub async fn claim<T: DeserializeOwned>(
        &mut self,
        limit: usize,
    ) -> Option<Result<Vec<Lease<T>>, Error>> {
        // Cleared before the claim, so that a change which the claim misses still wakes us.
        let wake_ups = self
            .wake_ups
            .get_or_insert_with(|| self.handle.store.wake_ups());
        wake_ups.mark_unchanged();
        let found = claim(&self.handle, limit).await;
        let failures = std::mem::take(&mut self.failures);
        match found {
            Ok(Found::Leases(mut leases)) => {
                leases.retain(|lease| !lease.state().is_known_expired());
                Some(Ok(leases))
            }
            Ok(Found::Nothing(wait)) => {
                self.pause_until = Some(Instant::now() + wait);
                Some(Ok(Vec::new()))
            }
            Err(error) if error.is_closed() => None,
            Err(error) => {
                tracing::warn!(queue = self.handle.name, %error, "could not claim");
                self.failures = failures.saturating_add(1);
                self.pause_until = Some(Instant::now() + Backoff::OUTAGE.after(self.failures));
                Some(Err(error))
            }
        }
    }
}
