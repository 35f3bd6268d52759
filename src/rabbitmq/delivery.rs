//! A message that is due, and the ways to settle it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::handle::{DeliveryHandle, OUT_OF_ATTEMPTS, Settlement};
use super::ladder::check_delay;
use super::message::Destination;
use super::supervisor::{Slot, supervise};
use crate::error::Error;

/// A message that is due, kept from other consumers for as long as its connection lasts.
///
/// Settle it with [`ack`](Self::ack), [`retry`](Self::retry), [`retry_after`](Self::retry_after) or
/// [`bury`](Self::bury). One that is dropped, or outlasts
/// [`settle_timeout`](super::Options::settle_timeout), is retried as by `retry`.
///
/// If its process dies, it comes again as the same attempt. After two crashes it is run alone, and
/// after five it is dead.
///
/// # Errors
///
/// Once it has timed out, its connection is lost, the broker has cancelled its consumer, or it was
/// settled in another way, every call changes nothing and fails with [`Error::is_lease_lost`].
/// Repeating the call that settled it is `Ok`. After `close` the error is [`Error::is_closed`].
/// All but `ack` publish a copy, so they can also fail as [`publish`](super::RabbitQueue::publish)
/// does, which leaves the delivery unsettled.
///
/// # Cancel safety
///
/// A dropped call loses nothing. The next call on the delivery completes it first.
#[must_use = "a delivery that is dropped is delivered again"]
pub struct Delivery<T> {
    handle: Arc<DeliveryHandle>,
    payload: T,
    _in_use: oneshot::Sender<()>,
}

// The futures borrow only `handle`, not the payload, so that they are `Send` for any `T`.
impl<T> Delivery<T> {
    pub(super) fn new(handle: DeliveryHandle, slot: Slot, payload: T) -> Self {
        let handle = Arc::new(handle);
        Self {
            _in_use: supervise(&handle, slot),
            handle,
            payload,
        }
    }

    /// The message's payload.
    pub fn payload(&self) -> &T {
        &self.payload
    }

    /// Gives up the delivery for its payload. Settle it first, or it is delivered again.
    pub fn into_payload(self) -> T {
        self.payload
    }

    /// Which attempt at the message it is, from 1. A crash, a lost connection or `close` repeats
    /// an attempt, so even the first may have been seen before.
    pub fn attempt(&self) -> u32 {
        self.handle.attempt()
    }

    /// Removes the message. The broker does not confirm this, so one that fails just afterwards
    /// may deliver it again.
    pub fn ack(&self) -> impl Future<Output = Result<(), Error>> + Send {
        self.handle.settle(Settlement::Ack, None)
    }

    /// As [`retry_after`](Self::retry_after), with a delay that doubles from about a second to
    /// between 30 and 60 minutes. The default attempts then last for at least 24 hours.
    pub fn retry(&self) -> impl Future<Output = Result<(), Error>> + Send {
        self.retry_after(self.handle.backoff())
    }

    /// Has the message delivered again after `delay`, or makes it dead if this was its last
    /// attempt. The delay is limited as in [`publish`](super::RabbitQueue::publish).
    pub fn retry_after(&self, delay: Duration) -> impl Future<Output = Result<(), Error>> + Send {
        let handle = &self.handle;
        async move {
            check_delay(delay)?;
            let destination = handle.next_attempt(delay, OUT_OF_ATTEMPTS);
            handle.settle(Settlement::Retry, Some(destination)).await
        }
    }

    /// Moves the message to the dead queue, with the first 4 KiB of `reason` in the header
    /// `duewheel-reason`.
    pub fn bury(
        &self,
        reason: impl Into<String>,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        let dead = Destination::dead(reason);
        self.handle.settle(Settlement::Bury, Some(dead))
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
