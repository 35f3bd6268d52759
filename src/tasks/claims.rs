//! Claiming tasks in such a way that one which never reaches the user's code is given back.
//! A claim's tasks are [`Unread`] until they are handed over.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::backend::{Caller, Claim, Claimed, ClaimedTask, MAX_CALL_TASKS};
use super::claim_in_flight::{ClaimInFlight, release_by_token};
use super::handle::Handle;
use super::heartbeat::{LeaseList, Registration};
use super::lease_state::LeaseState;
use super::model::time::When;
use super::model::{Ending, Suspects};
use super::suspects::Turn;
use super::{Lease, schedules};
use crate::client::backoff::Backoff;
use crate::client::payload;
use crate::error::Error;

/// A claimed task that the user's code has not seen. Dropping it gives the attempt back.
pub(super) struct Unread {
    state: Arc<LeaseState>,
    registration: Option<Registration>,
}

impl Unread {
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
pub(super) fn decode<T: DeserializeOwned>(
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

/// Claims up to `limit` tasks, and enters them in the heartbeat's list if there is one. Any occurrences
/// that are due become tasks first.
pub(super) async fn claim(
    handle: &Arc<Handle>,
    limit: usize,
    suspects: Suspects,
    list: Option<&Arc<LeaseList>>,
) -> Result<Claimed<Unread>, Error> {
    let mut stops_for_schedules = true;
    loop {
        let claim = Claim {
            limit: limit.min(MAX_CALL_TASKS),
            token: next_token(),
            policy: handle.policy,
            suspects,
            rate_limit: handle.rate_limit,
            schedule_floor_ms: handle.schedule_floor_ms(),
            stops_for_schedules,
        };
        match claim_once(handle, claim, list).await? {
            // Boxed, so that the future of every claim need not have room for it.
            Claimed::ScheduleIsDue => {
                Box::pin(schedules::advance_or_warn(handle, Caller::User)).await
            }
            claimed => return Ok(claimed),
        }
        // With enough schedules one is always due, and no task would ever be claimed.
        stops_for_schedules = false;
    }
}

async fn claim_once(
    handle: &Arc<Handle>,
    claim: Claim,
    list: Option<&Arc<LeaseList>>,
) -> Result<Claimed<Unread>, Error> {
    let background = &handle.shared.background;
    if background.closing.is_set() {
        return Err(Error::closed());
    }
    if !background.has_own_thread() {
        // `memory:` answers in the poll that asks, so its reply can be neither lost nor late.
        return claim_here(handle, claim, list).await;
    }
    let (owner, entries) = (handle.clone(), list.cloned());
    let claiming = Box::pin(async move {
        let claimed = claim_here(&owner, claim, entries.as_ref()).await;
        if claimed.as_ref().is_err_and(Error::is_unavailable) {
            // It may have leased tasks all the same.
            release_by_token(&owner, claim.token);
        }
        match owner.shared.background.closing.is_set() {
            // The heartbeat has ended, so nothing else would give these tasks back.
            true => claimed.and(Err(Error::closed())),
            false => claimed,
        }
    });
    let in_flight = ClaimInFlight::new(handle.clone(), claim.token, claiming);
    if let Some(list) = list {
        list.watch(&(in_flight.clone() as _));
    }
    let ask_again = Ok(Claimed::Nothing {
        wait: Duration::ZERO,
    });
    in_flight.result().await.unwrap_or(ask_again)
}

async fn claim_here(
    handle: &Arc<Handle>,
    claim: Claim,
    list: Option<&Arc<LeaseList>>,
) -> Result<Claimed<Unread>, Error> {
    let claimed = handle.store.claim(claim).await;
    handle.health.record(&claimed);
    let now = handle.shared.background.now();
    let unread = |task: ClaimedTask| {
        let (id, attempt) = (&*task.lease.task, task.attempt);
        tracing::debug!(queue = handle.name, id, attempt, "task claimed");
        let state = Arc::new(LeaseState::new(handle.clone(), task, now));
        let registration = list.map(|list| list.register(state.clone()));
        Unread {
            state,
            registration,
        }
    };
    Ok(match claimed? {
        Claimed::Tasks(tasks) => {
            handle.metrics.claimed(handle, &tasks);
            Claimed::Tasks(tasks.into_iter().map(unread).collect())
        }
        Claimed::Nothing { wait } => Claimed::Nothing { wait },
        Claimed::SuspectIsNext => Claimed::SuspectIsNext,
        Claimed::ScheduleIsDue => Claimed::ScheduleIsDue,
    })
}

/// The client chooses a claim's token, so that it can name the claim even if no reply comes.
/// Tokens count up from a random start. They lie between 2⁵² and 2⁵³, so that they are never
/// zero and fit every store's integers.
pub(super) fn next_token() -> u64 {
    const LOWEST: u64 = 1 << 52;
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| RandomState::new().hash_one(()).into());
    LOWEST + NEXT.fetch_add(1, Ordering::Relaxed) % LOWEST
}
