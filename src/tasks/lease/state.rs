//! A lease without its payload: what is known about it here, and its calls to the store.
//!
//! The holder, the worker and the heartbeat share this, from different threads.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_core::future::BoxFuture;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::error::{Error, Kind};
use crate::tasks::backend::ClaimedTask;
use crate::tasks::handle::{Handle, Turn};
use crate::tasks::model::Ending;
use crate::tasks::observe::metrics::{self, Counted};

/// How often [`LeaseState::lost`] asks the store whether the task was removed.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// How soon it asks again if the lease should have expired, but the store's clock disagrees.
const CHECK_AGAIN: Duration = Duration::from_millis(20);

const RENEW: &str = "renew";

pub struct LeaseState {
    pub handle: Arc<Handle>,
    pub claim: ClaimedTask,
    known: Mutex<Known>,
    /// The holder's call in flight, with its name. It is kept here so that its answer is not lost
    /// if the caller's future is dropped.
    call: tokio::sync::Mutex<Option<Call>>,
    on_lost: Notify,
}

type Call = (&'static str, BoxFuture<'static, Result<bool, Error>>);

struct Known {
    stage: Stage,
    /// When the lease was claimed or last renewed.
    renewed: Instant,
    /// How it was last asked to end.
    ending: Option<Ending>,
    /// `ack_in` was called. We cannot see whether that transaction is open, committed or rolled
    /// back, so from then on a refusal or a locked row is no sign of trouble.
    is_acked_in_transaction: bool,
    /// A suspect's, until the lease is over.
    turn: Option<Turn>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Claimed, but the user's code has not seen it.
    Unread,
    Held,
    /// A call to end it is in flight.
    Ending,
    /// A call to end it failed, but may have taken effect.
    MaybeEnded,
    /// By the call with this name.
    Ended(&'static str),
    /// It expired, its task was removed, or it was taken from its holder.
    Lost,
}

impl LeaseState {
    pub fn new(handle: Arc<Handle>, claim: ClaimedTask) -> Self {
        let known = Known {
            stage: Stage::Unread,
            renewed: handle.shared.background.now(),
            ending: None,
            is_acked_in_transaction: false,
            turn: None,
        };
        Self {
            handle,
            claim,
            known: Mutex::new(known),
            call: tokio::sync::Mutex::new(None),
            on_lost: Notify::new(),
        }
    }

    pub fn id(&self) -> &str {
        &self.claim.lease.task
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stage(&self) -> Stage {
        self.known().stage
    }

    /// Moves to the stage `to` if the present one is among `from`, and says whether it did.
    fn advance(&self, from: &[Stage], to: Stage) -> bool {
        let mut known = self.known();
        let is_allowed = from.contains(&known.stage);
        if is_allowed {
            known.stage = to;
            if matches!(to, Stage::Ended(_) | Stage::Lost) {
                known.turn = None;
            }
            drop(known);
            if to == Stage::Lost {
                self.on_lost.notify_waiters();
            }
        }
        is_allowed
    }

    pub fn keep_turn(&self, turn: Turn) {
        self.known().turn = Some(turn);
    }

    /// The time since it was claimed or last renewed.
    pub fn age(&self) -> Duration {
        let now = self.handle.shared.background.now();
        now.saturating_duration_since(self.known().renewed)
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage(), Stage::Ended(_) | Stage::Lost)
    }

    /// How its holder asked to end it, whether or not that call succeeded.
    pub fn requested_ending(&self) -> Option<Ending> {
        self.known().ending.clone()
    }

    pub fn is_acked_in_transaction(&self) -> bool {
        self.known().is_acked_in_transaction
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub async fn end_in_transaction(
        &self,
        ack: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        // Set first, since the transaction takes the row's lock before we hear of it.
        let was_acked = std::mem::replace(&mut self.known().is_acked_in_transaction, true);
        let result = ack.await;
        if result.as_ref().is_err_and(Error::is_lease_lost) && !was_acked {
            self.known().is_acked_in_transaction = false;
            if self.advance(&[Stage::Held], Stage::Lost) {
                self.warn_of_loss();
            }
        }
        result
    }

    /// Marks it as handed to the user's code. False if it has been given back instead.
    pub fn mark_read(&self) -> bool {
        self.advance(&[Stage::Unread], Stage::Held)
    }

    /// Gives the task and its attempt back, if the user's code has not seen it.
    pub fn release_if_unread(self: &Arc<Self>) -> bool {
        self.release_from(&[Stage::Unread])
    }

    /// Gives the task and its attempt back, unless its holder has begun to end the lease.
    pub fn release_unless_ending(self: &Arc<Self>) {
        self.release_from(&[Stage::Unread, Stage::Held]);
    }

    fn release_from(self: &Arc<Self>, stages: &[Stage]) -> bool {
        if !self.advance(stages, Stage::Lost) {
            return false;
        }
        let state = self.clone();
        self.handle
            .shared
            .background
            .spawn_before_close(async move {
                let (handle, lease) = (&state.handle, &state.claim.lease);
                let release = || handle.store.end_lease(lease.clone(), Ending::Release);
                match handle
                    .health
                    .through_outage(handle.lease_length(), release)
                    .await
                {
                    Ok(true) => state.log_change(Ending::Release.name()),
                    Ok(false) => {}
                    Err(error) => state.warn_of_failure(&error),
                }
            });
        true
    }

    /// Tells anyone who still has the lease that the worker has ended it for them.
    pub fn revoke(&self) {
        let mut known = self.known();
        (known.stage, known.turn) = (Stage::Lost, None);
        drop(known);
        self.on_lost.notify_waiters();
    }

    /// The heartbeat's renewal. It does not queue behind the holder's calls, which a blocked
    /// runtime may never finish. False once there is nothing left to renew.
    pub async fn renew_for_holder(&self) -> bool {
        let handle = &self.handle;
        match (handle
            .health
            .through_outage(handle.lease_length(), || self.send_renewal()))
        .await
        {
            Ok(true) => {
                self.log_change(RENEW);
                return true;
            }
            // At any other stage, the holder's own ending may be why the store refused.
            Ok(false) if self.is_acked_in_transaction() => {}
            Ok(false) if self.advance(&[Stage::Held], Stage::Lost) => self.warn_of_loss(),
            Ok(false) => {}
            Err(error) => self.warn_of_failure(&error),
        }
        false
    }

    async fn send_renewal(&self) -> Result<bool, Error> {
        let (handle, lease) = (&self.handle, self.claim.lease.clone());
        let sent = handle.shared.background.now();
        let is_held = match handle.store.renew(lease, handle.policy).await {
            // The open transaction has the row locked, and holds the task in our place.
            Err(error) if error.is_unavailable() && self.is_acked_in_transaction() => true,
            answer => answer?,
        };
        if is_held {
            self.known().renewed = sent;
        }
        Ok(is_held)
    }

    pub async fn renew(&self) -> Result<(), Error> {
        let (handle, lease) = (self.handle.clone(), self.claim.lease.clone());
        let sent = handle.shared.background.now();
        let call = async move { handle.store.renew(lease, handle.policy).await };
        self.make_call(RENEW, call).await?;
        self.known().renewed = sent;
        Ok(())
    }

    pub async fn end(&self, ending: Ending) -> Result<(), Error> {
        let (handle, lease) = (self.handle.clone(), self.claim.lease.clone());
        let name = ending.name();
        self.known().ending = Some(ending.clone());
        let call = async move { handle.store.end_lease(lease, ending).await };
        self.make_call(name, call).await
    }

    async fn make_call(
        &self,
        name: &'static str,
        call: impl Future<Output = Result<bool, Error>> + Send + 'static,
    ) -> Result<(), Error> {
        let mut in_flight = self.call.lock().await;
        // If a dropped call fails, that is no reason for this one to fail.
        let _ = self.finish_call(&mut in_flight).await;
        let may_call = match name {
            RENEW => !self.is_over(),
            _ => self.advance(&[Stage::Held, Stage::MaybeEnded], Stage::Ending),
        };
        if may_call {
            *in_flight = Some((name, Box::pin(call)));
            if self.finish_call(&mut in_flight).await? {
                return Ok(());
            }
        } else if self.stage() == Stage::Ended(name) {
            return Ok(());
        }
        let id = self.id();
        Err(Kind::LeaseLost.error(format!("the lease on task {id:?} has expired or ended")))
    }

    /// Whether the store accepted the call in flight.
    async fn finish_call(&self, in_flight: &mut Option<Call>) -> Result<bool, Error> {
        let Some((name, call)) = in_flight else {
            return Ok(false);
        };
        let (name, answer) = (*name, call.await);
        *in_flight = None;
        let ending = [Stage::Ending];
        match answer {
            Ok(true) => {
                self.advance(&ending, Stage::Ended(name));
                self.log_change(name);
                // The store reports the other endings, since only it knows what came of them.
                match name {
                    "ack" => self.handle.metrics.task_done(),
                    "snooze" => metrics::count(&self.handle.name, Counted::Snoozed, 1),
                    _ => {}
                }
            }
            Ok(false) => {
                if self.advance(
                    &[Stage::Held, Stage::Ending, Stage::MaybeEnded],
                    Stage::Lost,
                ) {
                    self.warn_of_loss();
                }
            }
            Err(_) => _ = self.advance(&ending, Stage::MaybeEnded),
        }
        answer
    }

    pub async fn lost(&self) {
        let told = self.on_lost.notified();
        if self.stage() != Stage::Lost {
            tokio::select! {
                () = told => {}
                () = self.poll_until_lost() => {}
            }
        }
    }

    async fn poll_until_lost(&self) {
        let time_left = || self.handle.lease_length().saturating_sub(self.age());
        while !self.is_over() {
            let check = self.handle.store.holds(self.claim.lease.clone());
            let is_held = match timeout(time_left().max(CHECK_EVERY), check).await {
                Ok(Ok(is_held)) => is_held,
                // While the store is away, only our own clock can tell.
                Ok(Err(_)) | Err(_) => !time_left().is_zero(),
            };
            if !is_held && self.is_acked_in_transaction() {
                break;
            }
            // The holder will drop its work, so no acknowledgement may follow, even if the store
            // turns out to have kept the lease.
            if !is_held && self.advance(&[Stage::Held, Stage::MaybeEnded], Stage::Lost) {
                return self.warn_of_loss();
            }
            sleep(match time_left() {
                Duration::ZERO if is_held => CHECK_AGAIN,
                Duration::ZERO => CHECK_EVERY,
                left => left.min(CHECK_EVERY),
            })
            .await;
        }
        // A lease that its holder has ended is not lost.
        std::future::pending().await
    }

    fn log_change(&self, action: &str) {
        let (queue, id) = (&self.handle.name, self.id());
        tracing::debug!(queue, id, action, "task changed");
    }

    fn warn_of_loss(&self) {
        if self.is_acked_in_transaction() {
            return;
        }
        let (queue, id) = (&self.handle.name, self.id());
        tracing::warn!(queue, id, attempt = self.claim.attempt, "lease lost");
    }

    pub fn warn_of_failure(&self, error: &Error) {
        let (queue, id) = (&self.handle.name, self.id());
        tracing::warn!(queue, id, %error, "could not renew or settle a lease");
    }

    /// The error's text is left out, since it may quote the payload.
    pub fn warn_of_failed_attempt(&self) {
        let (queue, id) = (&self.handle.name, self.id());
        tracing::warn!(queue, id, attempt = self.claim.attempt, "attempt failed");
    }
}
