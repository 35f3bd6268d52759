//! The task that sees one delivery through to being settled, if its handler does not: when it is
//! dropped, runs out of time, or is cut off by `close`.
//!
//! Left to the broker, each of those would look like a crash, and come again with no delay.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::handle::{DeliveryHandle, OUT_OF_ATTEMPTS, Settlement};
use super::isolation::Turn;
use super::message::Destination;

/// A process that is ending, as when `main` panics, drops its deliveries too. This is time enough
/// for it to end, so that the crash is counted, and no copy is left without its `ack`.
const PAUSE_AFTER_DROP: Duration = Duration::from_millis(250);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// What a delivery takes up until it is settled.
pub(super) struct Slot {
    /// Its share of `prefetch`.
    pub _permit: Option<OwnedSemaphorePermit>,
    pub _turn: Turn,
    /// Keeps its connection open after the consumer is dropped.
    pub _keep_open: watch::Receiver<()>,
    /// Makes `close` wait.
    pub _closing: watch::Receiver<bool>,
}

/// Watches a delivery that has been yielded. Drop the result when its handler drops it.
pub(super) fn supervise(handle: &Arc<DeliveryHandle>, slot: Slot) -> oneshot::Sender<()> {
    let (in_use, dropped) = oneshot::channel();
    let (runtime, handle) = (&handle.runtime, handle.clone());
    runtime.spawn(async move {
        let (shared, attempt) = (&handle.shared, handle.attempt());
        let (queue, limit) = (&shared.topology.name, shared.options.settle_timeout);
        let (settlement, destination) = tokio::select! {
            biased;
            () = handle.settled.notified() => return,
            _ = dropped => {
                let destination = handle.next_attempt(handle.backoff(), OUT_OF_ATTEMPTS);
                let _ = timeout(PAUSE_AFTER_DROP, shared.closing.wait()).await;
                (Settlement::Fail, destination)
            }
            () = shared.closing.wait() => {
                tracing::warn!(queue, attempt, "closed before a delivery was settled");
                (Settlement::HandBack, handle.same_attempt())
            }
            () = sleep(limit) => {
                tracing::warn!(queue, attempt, ?limit, "delivery timed out");
                let reason = format!("not settled within {limit:?} (settle_timeout)");
                (Settlement::Fail, handle.next_attempt(handle.backoff(), &reason))
            }
        };
        insist(&handle, settlement, destination).await;
        drop(slot);
    });
    in_use
}

/// Sends a message that will not be yielded to `destination`.
pub(super) fn dispose(handle: DeliveryHandle, slot: Slot, destination: Destination) {
    tokio::spawn(async move {
        insist(&handle, Settlement::Fail, destination).await;
        drop(slot);
    });
}

/// Waits out a broker that is full. After any other error, it leaves the message to the broker.
async fn insist(handle: &DeliveryHandle, settlement: Settlement, destination: Destination) {
    let shared = &handle.shared;
    while let Err(error) = handle.settle(settlement, Some(destination.clone())).await {
        if !error.is_lease_lost() {
            tracing::warn!(queue = shared.topology.name, %error, "could not settle");
            let closing = timeout(PAUSE_AFTER_ERROR, shared.closing.wait()).await;
            if error.is_full() && closing.is_err() {
                continue;
            }
        }
        let _ = handle.requeue().await;
        return;
    }
}
