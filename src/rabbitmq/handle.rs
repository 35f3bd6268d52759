//! A message that the broker has delivered, without its decoded payload: all that is needed to
//! settle it exactly once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_core::future::BoxFuture;
use lapin::Acker;
use lapin::options::BasicNackOptions;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

use super::message::{Destination, History, Message};
use super::shared::Shared;
use super::topology::FinalQueue;
use crate::client::backoff::Backoff;
use crate::error::{Error, Kind};

pub(super) const OUT_OF_ATTEMPTS: &str = "out of attempts";

const REQUEUE: BasicNackOptions = BasicNackOptions {
    multiple: false,
    requeue: true,
};

pub(super) struct DeliveryHandle {
    pub shared: Arc<Shared>,
    pub acker: Acker,
    pub body: Arc<[u8]>,
    pub history: History,
    /// When it arrived from the broker, or last failed to be handed back.
    pub waiting_since: Instant,
    /// Handing it back has failed.
    pub is_stuck: bool,
    /// Tells its supervisor.
    pub settled: Notify,
    pub runtime: Handle,
    cancellation: Cancellation,
    state: Mutex<SettleState>,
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
pub(super) enum Settlement {
    Ack,
    Retry,
    Bury,
    /// By the consumer, at no cost to the message.
    HandBack,
    /// By the consumer, for a handler that did not settle it or never got it.
    Fail,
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
        from: FinalQueue,
        raw: lapin::message::Delivery,
        cancellation: Cancellation,
    ) -> Self {
        Self {
            shared,
            history: History::read(&raw.properties, from),
            acker: raw.acker,
            body: raw.data.into(),
            waiting_since: Instant::now(),
            is_stuck: false,
            settled: Notify::new(),
            runtime: Handle::current(),
            cancellation,
            state: Mutex::new(SettleState::Held),
        }
    }

    pub fn attempt(&self) -> u32 {
        self.history.attempts.saturating_add(1)
    }

    /// Whether the broker is known to have taken the message back, or may have. Meaningful only
    /// while it is unsettled.
    pub fn is_lost(&self) -> bool {
        self.cancellation.is_set() || !self.acker.usable()
    }

    /// The wait after this attempt, if it fails and the handler names none.
    pub fn backoff(&self) -> Duration {
        Backoff::FAILED_TASK.after(self.attempt())
    }

    /// Where a copy must go to be delivered as this same attempt.
    pub fn same_attempt(&self) -> Destination {
        match self.history.is_suspect() {
            true => Destination::Spare(self.history),
            false => Destination::after(Duration::ZERO, self.history),
        }
    }

    /// Where a copy must go if this attempt has failed. It ended without a crash, which clears the
    /// message of suspicion. If it was the last, the message dies of `reason`.
    pub fn next_attempt(&self, delay: Duration, reason: &str) -> Destination {
        let (attempts, crashes) = (self.attempt(), 0);
        match attempts < self.shared.options.max_attempts {
            true => Destination::after(delay, History { attempts, crashes }),
            false => Destination::dead(reason),
        }
    }

    /// Returns a message that was never yielded. It publishes a copy, because before RabbitMQ 4.3
    /// every kind of requeue is counted as a crash would be.
    pub async fn hand_back(&self) -> Result<(), Error> {
        // A copy could double a message that the broker has taken back.
        if self.is_lost() {
            return self.requeue().await;
        }
        self.settle(Settlement::HandBack, Some(self.same_attempt()))
            .await
    }

    /// Leaves the message to the broker, unless it is settled.
    pub async fn requeue(&self) -> Result<(), Error> {
        self.shared.broker.request(self.acker.nack(REQUEUE)).await?;
        Ok(())
    }

    /// Acknowledges the message. Given a `destination`, it first publishes a copy there.
    pub async fn settle(
        &self,
        settlement: Settlement,
        mut destination: Option<Destination>,
    ) -> Result<(), Error> {
        let is_by_handler = !matches!(settlement, Settlement::HandBack | Settlement::Fail);
        let mut state = self.state.lock().await;
        let mut started_here = false;
        loop {
            match &mut *state {
                SettleState::Settled(earlier) if *earlier == settlement => return Ok(()),
                SettleState::Held | SettleState::Settled(_)
                    if is_by_handler && self.shared.closing.is_set() =>
                {
                    return Err(Error::closed());
                }
                SettleState::Settled(Settlement::Fail) => {
                    return Err(Kind::LeaseLost.error("the delivery outlasted settle_timeout"));
                }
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
                        self.settled.notify_one();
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
    // The copy is stored, so whatever goes wrong now, the error must not say that nothing changed.
    let acking = shared.broker.request(acker.ack(Default::default()));
    if cancellation.is_set() || !matches!(acking.await, Ok(true)) {
        let message =
            "the connection or its consumer was lost while settling, so the message may come twice";
        return Err(Kind::Unavailable.error(message));
    }
    tracing::debug!(queue, "message settled");
    Ok(())
}

impl Drop for DeliveryHandle {
    /// Other deliveries may keep the connection open for a long time yet.
    fn drop(&mut self) {
        if self.acker.usable() {
            let acker = self.acker.clone();
            self.runtime.spawn(async move { acker.nack(REQUEUE).await });
        }
    }
}
