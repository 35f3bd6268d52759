//! A message that is due, and the ways to settle it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_core::future::BoxFuture;
use lapin::Acker;
use lapin::options::BasicRejectOptions;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};

use super::message::{self, Fate, Message};
use super::queue::{Shared, check_delay};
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
/// Once its connection is lost, or it was settled in another way, every call changes nothing and
/// fails with [`Error::is_lease_lost`]. Repeating the call that settled it is `Ok`. After `close`
/// the error is [`Error::is_closed`]. `retry_after` and `bury` publish a copy, so they can also fail
/// as [`publish`](super::RabbitQueue::publish) does, which leaves the delivery unsettled.
///
/// # Cancel safety
///
/// A dropped call loses nothing. The next call on the delivery completes it first.
#[must_use = "a delivery that is dropped is delivered again"]
pub struct Delivery<T> {
    receipt: Receipt,
    payload: T,
}

// The futures borrow only the receipt, so that they are `Send` whatever the payload.
impl<T> Delivery<T> {
    pub(super) fn new(receipt: Receipt, payload: T) -> Self {
        Self { receipt, payload }
    }

    pub(super) fn into_receipt(self) -> Receipt {
        self.receipt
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
        self.receipt.attempt
    }

    /// Removes the message. The broker does not confirm this, so one that fails just afterwards
    /// may deliver it again.
    pub fn ack(&self) -> impl Future<Output = Result<(), Error>> + Send {
        self.receipt.settle(Ending::Ack, None)
    }

    /// Has the message delivered again after `delay`, or makes it dead if this was its last
    /// attempt. The delay is limited as in [`publish`](super::RabbitQueue::publish).
    pub fn retry_after(&self, delay: Duration) -> impl Future<Output = Result<(), Error>> + Send {
        let receipt = &self.receipt;
        async move {
            check_delay(delay)?;
            let fate = match receipt.attempt < receipt.shared.options.max_attempts {
                true => Fate::after(delay, receipt.attempt),
                false => dead(OUT_OF_ATTEMPTS.to_owned()),
            };
            receipt.settle(Ending::Retry, Some(fate)).await
        }
    }

    /// Moves the message to the dead queue, with the first 4 KiB of `reason` in the header
    /// `duewheel-reason`.
    pub fn bury(
        &self,
        reason: impl Into<String>,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        self.receipt.bury(reason.into())
    }
}

impl<T> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("queue", &self.receipt.shared.topology.name)
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}

pub(super) const OUT_OF_ATTEMPTS: &str = "out of attempts";

fn dead(reason: String) -> Fate {
    let reason = payload::shorten(reason);
    Fate::Dead { reason }
}

/// A delivery without its payload.
pub(super) struct Receipt {
    shared: Arc<Shared>,
    pub acker: Acker,
    pub body: Arc<[u8]>,
    pub attempt: u32,
    progress: Mutex<Progress>,
    runtime: Handle,
    /// Keeps the connection open after the consumer is dropped.
    tether: watch::Receiver<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Ack,
    Retry,
    Bury,
}

enum Progress {
    Held,
    /// Kept here so that a dropped call is not made twice.
    Settling(Ending, BoxFuture<'static, Result<(), Error>>),
    Settled(Ending),
}

impl Receipt {
    pub fn new(
        shared: Arc<Shared>,
        raw: lapin::message::Delivery,
        tether: watch::Receiver<()>,
    ) -> Self {
        Self {
            shared,
            attempt: message::earlier_attempts(&raw.properties).saturating_add(1),
            acker: raw.acker,
            body: raw.data.into(),
            progress: Mutex::new(Progress::Held),
            runtime: Handle::current(),
            tether,
        }
    }

    pub async fn bury(&self, reason: String) -> Result<(), Error> {
        self.settle(Ending::Bury, Some(dead(reason))).await
    }

    /// `fate` is that of the copy that takes this message's place, if one does.
    async fn settle(&self, ending: Ending, mut fate: Option<Fate>) -> Result<(), Error> {
        let mut progress = self.progress.lock().await;
        let mut is_own = false;
        loop {
            match &mut *progress {
                Progress::Settled(earlier) if *earlier == ending => return Ok(()),
                Progress::Settled(_) => {
                    return Err(Kind::LeaseLost.error("the delivery was settled in another way"));
                }
                Progress::Held => {
                    let body = self.body.clone();
                    let copy = fate.take().map(|fate| Message { body, fate });
                    let replacing = replace(self.shared.clone(), self.acker.clone(), copy);
                    *progress = Progress::Settling(ending, Box::pin(replacing));
                    is_own = true;
                }
                Progress::Settling(started, replacing) => match replacing.await {
                    Ok(()) => *progress = Progress::Settled(*started),
                    Err(error) => {
                        *progress = Progress::Held;
                        if is_own {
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
async fn replace(shared: Arc<Shared>, acker: Acker, copy: Option<Message>) -> Result<(), Error> {
    let queue = &shared.topology.name;
    let lost = || Kind::LeaseLost.error("the delivery's connection was lost, so it comes again");
    if shared.closing.is_set() {
        return Err(Error::closed());
    }
    if !acker.usable() {
        tracing::warn!(queue, "delivery lost");
        return Err(lost());
    }
    if let Some(copy) = copy {
        let is_dead = matches!(copy.fate, Fate::Dead { .. });
        shared.publish(copy).await?;
        if is_dead {
            tracing::warn!(queue, "message is dead");
        }
    }
    if !shared.broker.ask(acker.ack(Default::default())).await? {
        let message = "the connection was lost while settling, so the message may come twice";
        return Err(Kind::Unavailable.error(message));
    }
    tracing::debug!(queue, "message settled");
    Ok(())
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if !self.acker.usable() {
            return;
        }
        let progress = std::mem::replace(self.progress.get_mut(), Progress::Held);
        let (acker, pause) = (self.acker.clone(), Backoff::OUTAGE.after(self.attempt));
        let tether = self.tether.clone();
        self.runtime.spawn(async move {
            if let Progress::Settling(_, replacing) = progress
                && replacing.await.is_ok()
            {
                return;
            }
            drop(tether);
            // Without a pause, a handler that keeps failing would spend every attempt at once.
            tokio::time::sleep(pause).await;
            let _ = acker.reject(BasicRejectOptions { requeue: true }).await;
        });
    }
}
