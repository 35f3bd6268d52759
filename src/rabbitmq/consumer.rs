//! The stream of deliveries, and the task that keeps its subscription alive.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use futures_core::{FusedStream, Stream};
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep;

use super::Delivery;
use super::delivery::{OUT_OF_ATTEMPTS, Receipt};
use super::queue::Shared;
use super::subscription::Subscription;
use crate::client::backoff::Backoff;
use crate::client::payload;
use crate::error::Error;

type Item<T> = Result<Delivery<T>, Error>;

/// Where an item waits for the next poll. The feeder can take back one that is never collected,
/// which it could not from a channel.
struct Slot<T>(Mutex<Option<Item<T>>>);

impl<T> Slot<T> {
    fn replace(&self, item: Option<Item<T>>) -> Option<Item<T>> {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut held, item)
    }
}

/// Yields a [`Delivery`] for each message as it falls due. It waits while there is none, and ends
/// only when the queue is closed, the runtime that first polled it ends, or `T`'s `Deserialize`
/// panics.
///
/// It makes a connection of its own when it is first polled, and from then on holds up to
/// [`prefetch`](super::Options::prefetch) messages, so drop one that you no longer poll. It reports
/// a broker that it cannot reach as an `Err`, waits a little longer each time, and carries on.
/// A message that does not decode, or is out of attempts, goes to the dead queue instead.
///
/// # Cancel safety
///
/// Dropping a `next()` future loses nothing. Dropping the consumer hands back the messages that it
/// holds; the deliveries that it has yielded can still be settled.
#[must_use = "streams do nothing unless polled"]
pub struct Consumer<T> {
    shared: Arc<Shared>,
    /// `None` until the first poll.
    requests: Option<mpsc::Sender<oneshot::Sender<()>>>,
    /// Says that the slot is filled.
    answer: Option<oneshot::Receiver<()>>,
    slot: Arc<Slot<T>>,
    has_ended: bool,
}

impl<T> Consumer<T> {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            requests: None,
            answer: None,
            slot: Arc::new(Slot(Mutex::new(None))),
            has_ended: false,
        }
    }
}

impl<T: DeserializeOwned + Send + 'static> Stream for Consumer<T> {
    type Item = Result<Delivery<T>, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        this.has_ended |= this.shared.closing.is_set();
        if this.has_ended {
            return Poll::Ready(None);
        }
        let requests = this.requests.get_or_insert_with(|| {
            let (requests, inbox) = mpsc::channel(1);
            let feeder = Feeder {
                _closing: this.shared.closing.watch(),
                shared: this.shared.clone(),
                subscription: None,
                failures: 0,
            };
            tokio::spawn(feeder.run(inbox, this.slot.clone()));
            requests
        });
        let answer = this.answer.get_or_insert_with(|| {
            let (request, answer) = oneshot::channel();
            // There is one request at a time, so this fails only if the feeder has ended.
            let _ = requests.try_send(request);
            answer
        });
        let filled = ready!(Pin::new(answer).poll(cx)).ok();
        let item = filled.and_then(|()| this.slot.replace(None));
        (this.answer, this.has_ended) = (None, item.is_none());
        Poll::Ready(item)
    }
}

impl<T: DeserializeOwned + Send + 'static> FusedStream for Consumer<T> {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}

impl<T> fmt::Debug for Consumer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("queue", &self.shared.topology.name)
            .finish_non_exhaustive()
    }
}

/// A task, so that `close` can end a subscription whose consumer is not being polled.
struct Feeder {
    shared: Arc<Shared>,
    subscription: Option<Subscription>,
    failures: u32,
    /// Makes `close` wait for this task.
    _closing: watch::Receiver<bool>,
}

impl Feeder {
    async fn run<T: DeserializeOwned>(
        mut self,
        mut inbox: mpsc::Receiver<oneshot::Sender<()>>,
        slot: Arc<Slot<T>>,
    ) {
        let closing = self.shared.closing.clone();
        let serving = async {
            while let Some(mut request) = inbox.recv().await {
                tokio::select! {
                    () = request.closed() => return,
                    item = self.next() => slot.replace(Some(item)),
                };
                let _ = request.send(());
            }
        };
        tokio::select! {
            () = closing.wait() => {}
            () = serving => {}
        }
        let unseen = slot.replace(None).and_then(Result::ok);
        let unseen = unseen.map(Delivery::into_receipt);
        if let Some(subscription) = self.subscription.take() {
            subscription.end(unseen).await;
        }
    }

    async fn next<T: DeserializeOwned>(&mut self) -> Item<T> {
        loop {
            let receipt = self.next_receipt().await?;
            let reason = match payload::decode(&receipt.body) {
                _ if receipt.attempt > self.shared.options.max_attempts => {
                    OUT_OF_ATTEMPTS.to_owned()
                }
                Ok(payload) => return Ok(Delivery::new(receipt, payload)),
                Err(error) => error.to_string(),
            };
            // If this fails, the message comes back and is buried then.
            if let Err(error) = receipt.bury(reason).await {
                tracing::warn!(queue = self.shared.topology.name, %error, "could not bury");
            }
        }
    }

    /// A subscription that ends is made again. Only a failure to do so is an error.
    async fn next_receipt(&mut self) -> Result<Receipt, Error> {
        let queue = &self.shared.topology.name;
        loop {
            if let Some(subscription) = &mut self.subscription {
                match subscription.next().await {
                    Ok(receipt) => return Ok(receipt),
                    Err(error) => tracing::warn!(queue, %error, "subscription lost"),
                }
                // Deliveries that are still out can be settled if only a queue was deleted.
                if let Some(lost) = self.subscription.take() {
                    tokio::spawn(lost.end(None));
                }
                self.failures = 1;
            }
            if self.failures > 0 {
                sleep(Backoff::OUTAGE.after(self.failures)).await;
            }
            // `open` has declared everything, so the first try takes that on trust.
            match Subscription::open(&self.shared, self.failures > 0).await {
                Ok(subscription) => self.subscription = Some(subscription),
                Err(_) if self.failures == 0 => self.failures = 1,
                Err(error) => {
                    tracing::warn!(queue, %error, "could not consume");
                    self.failures = self.failures.saturating_add(1);
                    return Err(error);
                }
            }
        }
    }
}
