//! Taking due tasks from the store.
//!
//! A worker or a `consumer` has a `claimer`, which decides when to call [`claim`]. That runs on the store's
//! background thread, so it is finished even if its caller is dropped or blocked. Its tasks are `unread`
//! until the user's code has them, and are given back if it never does.

mod claimer;
mod consumer;
mod unread;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::backend::{Claim, Claimed, next_token};
use super::handle::Handle;
use super::lease::{Completer, LeaseList};
use super::model::Suspects;
use super::schedules;
use crate::client::backoff::retry_unavailable;
use crate::error::Error;
pub(super) use claimer::Claimer;
pub use consumer::Consumer;
pub(super) use unread::{Unread, decode};

/// How long to go on trying to give back a claim whose reply was lost. Each such claim starts a series of
/// tries, so this bounds their number.
const LOST_CLAIM_PATIENCE: Duration = Duration::from_secs(60);

/// The worker or the consumer that a claim is made for.
pub struct Claimant {
    /// Its heartbeat's.
    pub leases: Arc<LeaseList>,
    /// A worker's, whose waiting results go with the claim.
    pub completer: Option<Arc<Completer>>,
}

pub enum Found {
    /// At least one.
    Tasks(Vec<Unread>),
    /// See [`Claimed::SuspectIsNext`].
    SuspectIsNext,
    /// See [`Claimed::Nothing`].
    Nothing { wait: Duration },
}

impl Found {
    /// The task of a claim whose limit was 1.
    pub fn into_first(self) -> Option<Unread> {
        match self {
            Self::Tasks(tasks) => tasks.into_iter().next(),
            Self::SuspectIsNext | Self::Nothing { .. } => None,
        }
    }
}

/// Claims up to `limit` tasks. Any occurrences that are due become tasks first.
pub(super) async fn claim(
    handle: &Arc<Handle>,
    limit: usize,
    suspects: Suspects,
    claimant: Option<&Claimant>,
) -> Result<Found, Error> {
    let mut stops_for_schedules = true;
    loop {
        let claim = Claim {
            limit,
            token: next_token(),
            instance: handle.shared.roster.instance(),
            policy: handle.policy,
            groups: handle.groups,
            suspects,
            rate_limit: handle.rate_limit,
            schedule_floor_ms: handle.schedules.floor_ms(&handle.shared.background),
            stops_for_schedules,
        };
        if let Some(found) = in_background(handle, claim, claimant).await? {
            return Ok(found);
        }
        // Boxed, so that the future of every claim need not have room for it.
        Box::pin(schedules::advance_or_warn(handle)).await;
        // With enough schedules one is always due, and no task would ever be claimed.
        stops_for_schedules = false;
    }
}

async fn in_background(
    handle: &Arc<Handle>,
    claim: Claim,
    claimant: Option<&Claimant>,
) -> Result<Option<Found>, Error> {
    let background = &handle.shared.background;
    if background.closing.is_set() {
        return Err(Error::closed());
    }
    let leases = claimant.map(|claimant| &claimant.leases);
    if !background.has_own_thread() {
        // `memory:` answers in the poll that asks, so its reply can be neither lost nor late.
        return ask_store(handle, claim, leases).await;
    }
    let (reply, answer) = oneshot::channel();
    let (handle, leases) = (handle.clone(), leases.cloned());
    let claiming = async move {
        let found = ask_store(&handle, claim, leases.as_ref()).await;
        // Once the store is closing, no heartbeat would give back the tasks if they stayed unread.
        if !handle.shared.background.closing.is_set() {
            let _ = reply.send(found);
        }
    };
    match claimant.and_then(|claimant| claimant.completer.as_ref()) {
        Some(completer) => completer.send_with(claiming),
        None => background.spawn_before_close(claiming),
    }
    answer.await.unwrap_or_else(|_| Err(Error::closed()))
}

/// `None` if a schedule must be advanced first.
async fn ask_store(
    handle: &Arc<Handle>,
    claim: Claim,
    leases: Option<&Arc<LeaseList>>,
) -> Result<Option<Found>, Error> {
    let token = claim.token;
    let found = match handle.store.claim(claim).await {
        Ok(Claimed::Tasks(tasks)) => {
            handle.metrics.claimed(&*handle.store, &tasks);
            let unread = |task| Unread::new(handle, task, leases);
            Ok(Some(Found::Tasks(tasks.into_iter().map(unread).collect())))
        }
        Ok(Claimed::SuspectIsNext) => Ok(Some(Found::SuspectIsNext)),
        Ok(Claimed::Nothing { wait }) => Ok(Some(Found::Nothing { wait })),
        Ok(Claimed::ScheduleIsDue) => Ok(None),
        Ok(Claimed::Unanswered(error)) => {
            release_by_token(handle, token);
            Err(error)
        }
        Err(error) => Err(error),
    };
    handle.health.record(&found);
    found
}

/// Gives back whatever a claim has leased, without its reply.
fn release_by_token(handle: &Arc<Handle>, token: u64) {
    let owner = handle.clone();
    handle.shared.background.spawn_before_close(async move {
        let patience = owner.lease_length().min(LOST_CLAIM_PATIENCE);
        // If this fails, the leases expire as they would after a crash.
        let _ = retry_unavailable(patience, || owner.store.release_claim(token)).await;
    });
}
