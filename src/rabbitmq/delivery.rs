//! A message that is due, and the ways to settle it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_core::future::BoxFuture;
use lapin::Acker;
use lapin::options::{BasicNackOptions, BasicRejectOptions};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, OwnedSemaphorePermit, watch};
use tokio::time::Instant;

use super::ladder::check_delay;
use super::message::{self, Destination, Message};
use super::shared::Shared;
use crate::client::backoff::Backoff;
use crate::client::payload;
use crate::error::{Error, Kind};

/// A message that is due, kept from other consumers for as long as its connection lasts.
///
/// Settle it with [`ack`](Self::ack), [`retry_after`](Self::retry_after) or [`bury`](Self::bury),
/// within the broker's `consumer_timeout` (30 minutes by default). One that is dropped, or whose
/// process dies, is delivered again up to `max_attempts`.
///
/// # Errors
///
/// Once its connection is lost, the broker has cancelled its consumer (as RabbitMQ 4.3 does on
/// `consumer_timeout`), or it was settled in another way, every call changes nothing and
/// fails with [`Error::is_lease_lost`]. Repeating the call that settled it is `Ok`. After `close`
/// the error is [`Error::is_closed`]. `retry_after` and `bury` publish a copy, so they can also fail
/// as [`publish`](super::RabbitQueue::publish) does, which leaves the delivery unsettled.
///
/// # Cancel safety
///
/// A dropped call loses nothing. The next call on the delivery completes it first.
#[must_use = "a delivery that is dropped is delivered again"]
pub struct Delivery<T> {
    handle: DeliveryHandle,
    payload: T,
}

// The futures borrow only `handle`, not the payload, so that they are `Send` for any `T`.
impl<T> Delivery<T> {
    pub(super) fn new(handle: DeliveryHandle, payload: T) -> Self {
        Self { handle, payload }
    }

    pub(super) fn into_handle(self) -> DeliveryHandle {
        self.handle
    }

    pub(super) fn handle(&self) -> &DeliveryHandle {
        &self.handle
    }

    /// The message's payload.
    pub fn payload(&self) -> &T {
        &self.payload
    }

    /// Gives up the delivery for its payload. Settle it first, or it is delivered again.
    pub fn into_payload(self) -> T {
        self.payload
    }

    /// Which delivery of the message it is, from 1.
    pub fn attempt(&self) -> u32 {
        self.handle.attempt
    }

    /// Removes the message. The broker does not confirm this, so one that fails just afterwards
    /// may deliver it again.
    pub fn ack(&self) -> impl Future<Output = Result<(), Error>> + Send {
        self.handle.settle(Settlement::Ack, None)
    }

    /// Has the message delivered again after `delay`, or makes it dead if this was its last
    /// attempt. The delay is limited as in [`publish`](super::RabbitQueue::publish).
    pub fn retry_after(&self, delay: Duration) -> impl Future<Output = Result<(), Error>> + Send {
        let handle = &self.handle;
        async move {
            check_delay(delay)?;
            let destination = match handle.attempt < handle.shared.options.max_attempts {
                true => Destination::after(delay, handle.attempt),
                false => dead(OUT_OF_ATTEMPTS.to_owned()),
            };
            handle.settle(Settlement::Retry, Some(destination)).await
        }
    }

    /// Moves the message to the dead queue, with the first 4 KiB of `reason` in the header
    /// `duewheel-reason`.
    pub fn bury(
        &self,
        reason: impl Into<String>,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        self.handle.bury(reason.into())
    }
}

impl<T> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("queue", &self.handle.shared.topology.name)
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}

pub(super) const OUT_OF_ATTEMPTS: &str = "out of attempts";

fn dead(reason: String) -> Destination {
    let reason = payload::shorten(reason);
    Destination::Dead { reason }
}

/// A delivery without its decoded payload: all that is needed to settle it.
pub(super) struct DeliveryHandle {
    shared: Arc<Shared>,
    pub acker: Acker,
    pub body: Arc<[u8]>,
    pub attempt: u32,
    /// When it arrived from the broker, or last failed to be handed back.
    pub waiting_since: Instant,
    cancellation: Cancellation,
    state: Mutex<SettleState>,
    /// Its share of `prefetch`, from when it is yielded until it is settled or dropped.
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    runtime: Handle,
    /// Keeps the subscription's connection open for this delivery after the consumer is dropped.
    keep_open: watch::Receiver<()>,
}

/// Set once the broker has cancelled a consumer. The broker may then have given that consumer's
/// messages to others, and it ignores their acknowledgements without an error.
#[derive(Clone, Default)]
pub(super) struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Settlement {
    Ack,
    Retry,
    Bury,
    HandBack,
}

enum SettleState {
    Held,
    /// The future is stored so that, if its caller is dropped, the next call resumes it and does
    /// not publish a second copy.
    Settling(Settlement, BoxFuture<'static, Result<(), Error>>),
    Settled(Settlement),
}

impl DeliveryHandle {
    pub fn new(
        shared: Arc<Shared>,
        raw: lapin::message::Delivery,
        cancellation: Cancellation,
        keep_open: watch::Receiver<()>,
    ) -> Self {
        Self {
            shared,
            attempt: message::earlier_attempts(&raw.properties).saturating_add(1),
            acker: raw.acker,
            body: raw.data.into(),
            waiting_since: Instant::now(),
            cancellation,
            state: Mutex::new(SettleState::Held),
            permit: Mutex::new(None),
            runtime: Handle::current(),
            keep_open,
        }
    }

    pub fn set_permit(&mut self, permit: Option<OwnedSemaphorePermit>) {
        *self.permit.get_mut() = permit;
    }

    /// Whether the broker is known to have taken the message back, or may have. Meaningful only
    /// while it is unsettled.
    pub fn is_lost(&self) -> bool {
        self.cancellation.is_set() || !self.acker.usable()
    }

    /// Where a copy must go to be delivered at once, as this same attempt.
    pub fn same_attempt(&self) -> Destination {
        Destination::after(Duration::ZERO, self.attempt - 1)
    }

    /// Returns a message that was never yielded, without using an attempt. It publishes a copy,
    /// because before RabbitMQ 4.3 every kind of requeue counts as a delivery.
    pub async fn hand_back(&self) -> Result<(), Error> {
        if !self.is_lost() {
            return self
                .settle(Settlement::HandBack, Some(self.same_attempt()))
                .await;
        }
        // A copy could double a message that the broker has taken back. One that it has not is
        // returned by a `nack`, which is free on the versions that cancel for a timeout.
        let requeue = BasicNackOptions {
            multiple: false,
            requeue: true,
        };
        self.shared.broker.request(self.acker.nack(requeue)).await?;
        Ok(())
    }

    pub async fn bury(&self, reason: String) -> Result<(), Error> {
        self.settle(Settlement::Bury, Some(dead(reason))).await
    }

    /// Acknowledges the message. Given a `destination`, it first publishes a copy there.
    async fn settle(
        &self,
        settlement: Settlement,
        mut destination: Option<Destination>,
    ) -> Result<(), Error> {
        let mut state = self.state.lock().await;
        let mut started_here = false;
        loop {
            match &mut *state {
                SettleState::Settled(earlier) if *earlier == settlement => return Ok(()),
                SettleState::Settled(_) => {
                    return Err(Kind::LeaseLost.error("the delivery was settled in another way"));
                }
                SettleState::Held => {
                    let body = self.body.clone();
                    let copy = destination
                        .take()
                        .map(|destination| Message { body, destination });
                    let settling = copy_then_ack(
                        self.shared.clone(),
                        self.acker.clone(),
                        self.cancellation.clone(),
                        copy,
                    );
                    *state = SettleState::Settling(settlement, Box::pin(settling));
                    started_here = true;
                }
                SettleState::Settling(started, settling) => match settling.await {
                    Ok(()) => {
                        *state = SettleState::Settled(*started);
                        *self.permit.lock().await = None;
                    }
                    Err(error) => {
                        *state = SettleState::Held;
                        if started_here {
                            return Err(error);
                        }
                    }
                },
            }
        }
    }
}

/// The copy is confirmed before the original is acknowledged, so a failure in between repeats the
/// message rather than losing it.
async fn copy_then_ack(
    shared: Arc<Shared>,
    acker: Acker,
    cancellation: Cancellation,
    copy: Option<Message>,
) -> Result<(), Error> {
    let queue = &shared.topology.name;
    let lost = |why: &str| {
        tracing::warn!(queue, "delivery lost");
        Err(Kind::LeaseLost.error(why))
    };
    if shared.closing.is_set() {
        return Err(Error::closed());
    }
    if !acker.usable() {
        return lost("the delivery's connection was lost, so it comes again");
    }
    if cancellation.is_set() {
        return lost(
            "the broker cancelled the delivery's consumer, so it comes again unless its queue was deleted",
        );
    }
    if let Some(copy) = copy {
        let is_dead = matches!(copy.destination, Destination::Dead { .. });
        shared.publish(copy).await?;
        if is_dead {
            tracing::warn!(queue, "message is dead");
        }
    }
    if cancellation.is_set() || !shared.broker.request(acker.ack(Default::default())).await? {
        let message =
            "the connection or its consumer was lost while settling, so the message may come twice";
        return Err(Kind::Unavailable.error(message));
    }
    tracing::debug!(queue, "message settled");
    Ok(())
}

impl Drop for DeliveryHandle {
    fn drop(&mut self) {
        if !self.acker.usable() {
            return;
        }
        let state = std::mem::replace(self.state.get_mut(), SettleState::Held);
        let (acker, pause) = (self.acker.clone(), Backoff::OUTAGE.after(self.attempt));
        let keep_open = self.keep_open.clone();
        self.runtime.spawn(async move {
            if let SettleState::Settling(_, settling) = state
                && settling.await.is_ok()
            {
                return;
            }
            drop(keep_open);
            // Without a pause, a handler that keeps failing would spend every attempt at once.
            tokio::time::sleep(pause).await;
            let _ = acker.reject(BasicRejectOptions { requeue: true }).await;
        });
    }
}
