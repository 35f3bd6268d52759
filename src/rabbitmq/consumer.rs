//! The stream of deliveries, and the task that keeps its subscription alive.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use futures_core::{FusedStream, Stream};
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::delivery::Delivery;
use super::handle::{DeliveryHandle, OUT_OF_ATTEMPTS};
use super::message::{Destination, FATAL_CRASHES};
use super::shared::Shared;
use super::source::is_stale;
use super::subscription::{CHECK_INTERVAL, Subscription};
use super::supervisor::{self, Slot};
use crate::client::backoff::Backoff;
use crate::client::payload;
use crate::error::Error;

/// The makings of a `Delivery`, or an outage.
type Item<T> = Result<(DeliveryHandle, Slot, T), Error>;

/// Passes one item from the `ConsumerTask` to the `Consumer`. Unlike a channel, it lets the task
/// take back, and requeue, an item that the consumer never collects.
struct NextItem<T>(Mutex<Option<Item<T>>>);

impl<T> NextItem<T> {
    fn put(&self, item: Item<T>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(item);
    }

    /// Takes an error, or a delivery that is not lost.
    fn collect(&self) -> Option<Item<T>> {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        held.take_if(|item| !matches!(item, Ok((handle, ..)) if handle.is_lost()))
    }

    fn take_back_if(&self, test: fn(&DeliveryHandle) -> bool) -> Option<DeliveryHandle> {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let item = held.take_if(|item| matches!(item, Ok((handle, ..)) if test(handle)));
        drop(held);
        Some(item?.ok()?.0)
    }
}

/// Yields a [`Delivery`] for each message as it falls due. It waits while there is none, and ends
/// only when the queue is closed, or the runtime that first polled it ends.
///
/// It makes a connection of its own when it is first polled, and from then on holds up to
/// [`prefetch`](super::Options::prefetch) messages. It reports
/// a broker that it cannot reach as an `Err`, waits a little longer each time, and carries on.
/// A message that does not decode, or makes `T`'s `Deserialize` panic, is not yielded: see
/// [`retry_undecodable`](super::Options::retry_undecodable).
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
    /// Completes when the task has filled `next_item`.
    answer: Option<oneshot::Receiver<()>>,
    next_item: Arc<NextItem<T>>,
    has_ended: bool,
}

impl<T> Consumer<T> {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            requests: None,
            answer: None,
            next_item: Arc::new(NextItem(Mutex::new(None))),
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
            let task = ConsumerTask {
                _closing: this.shared.closing.watch(),
                shared: this.shared.clone(),
                subscription: None,
                failures: 0,
            };
            tokio::spawn(task.run(inbox, this.next_item.clone()));
            requests
        });
        loop {
            let answer = this.answer.get_or_insert_with(|| {
                let (request, answer) = oneshot::channel();
                // There is one request at a time, so this fails only if the task has ended.
                let _ = requests.try_send(request);
                answer
            });
            this.has_ended = ready!(Pin::new(answer).poll(cx)).is_err();
            this.answer = None;
            if this.has_ended {
                return Poll::Ready(None);
            }
            // If the item was lost or handed back since the answer, ask for another.
            if let Some(item) = this.next_item.collect() {
                let item = item.map(|(handle, slot, payload)| Delivery::new(handle, slot, payload));
                return Poll::Ready(Some(item));
            }
        }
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

/// Owns the subscription, and fetches one item for each request of the `Consumer`. It is a separate
/// task so that `close` can end a subscription whose consumer is not being polled.
struct ConsumerTask {
    shared: Arc<Shared>,
    subscription: Option<Subscription>,
    failures: u32,
    /// Makes `close` wait for this task.
    _closing: watch::Receiver<bool>,
}

impl ConsumerTask {
    async fn run<T: DeserializeOwned>(
        mut self,
        mut inbox: mpsc::Receiver<oneshot::Sender<()>>,
        next_item: Arc<NextItem<T>>,
    ) {
        let closing = self.shared.closing.clone();
        let serving = async {
            loop {
                self.take_back(&next_item, is_stale);
                if let Some(subscription) = &mut self.subscription {
                    subscription.ready.hand_back_stale().await;
                }
                let mut request = match timeout(CHECK_INTERVAL, inbox.recv()).await {
                    Ok(Some(request)) => request,
                    Ok(None) => return,
                    Err(_) => continue,
                };
                self.take_back(&next_item, |_| true);
                tokio::select! {
                    () = request.closed() => return,
                    item = self.next() => next_item.put(item),
                };
                let _ = request.send(());
            }
        };
        tokio::select! {
            () = closing.wait() => {}
            () = serving => {}
        }
        self.take_back(&next_item, |_| true);
        if let Some(subscription) = self.subscription.take() {
            subscription.end().await;
        }
    }

    /// Returns an uncollected delivery to the subscription, if it passes `test`.
    fn take_back<T>(&mut self, next_item: &NextItem<T>, test: fn(&DeliveryHandle) -> bool) {
        if let Some(subscription) = &mut self.subscription
            && let Some(handle) = next_item.take_back_if(test)
        {
            subscription.ready.put_back(handle);
        }
    }

    async fn next<T: DeserializeOwned>(&mut self) -> Item<T> {
        loop {
            let (handle, slot) = self.next_handle().await?;
            match self.admit(&handle) {
                Ok(payload) => return Ok((handle, slot, payload)),
                Err(destination) => supervisor::dispose(handle, slot, destination),
            }
        }
    }

    /// The payload to yield, or else where the message must go.
    fn admit<T: DeserializeOwned>(&self, handle: &DeliveryHandle) -> Result<T, Destination> {
        let (queue, options) = (&self.shared.topology.name, &self.shared.options);
        // Before decoding, which may be what crashes.
        if handle.history.crashes >= FATAL_CRASHES {
            return Err(Destination::dead(format!(
                "its process crashed or lost its connection {FATAL_CRASHES} times"
            )));
        }
        if handle.attempt() > options.max_attempts {
            return Err(Destination::dead(OUT_OF_ATTEMPTS));
        }
        payload::decode(&handle.body).map_err(|error| {
            // The error may quote the payload, so it is not logged.
            tracing::warn!(queue, attempt = handle.attempt(), "message does not decode");
            match options.retry_undecodable {
                true => handle.next_attempt(handle.backoff(), &error.to_string()),
                false => Destination::dead(error.to_string()),
            }
        })
    }

    /// Waits for the next message, and subscribes again if the subscription is lost. Only a failure
    /// to subscribe is an error.
    async fn next_handle(&mut self) -> Result<(DeliveryHandle, Slot), Error> {
        let queue = &self.shared.topology.name;
        loop {
            if let Some(subscription) = &mut self.subscription {
                match subscription.next().await {
                    Ok(next) => return Ok(next),
                    Err(error) => tracing::warn!(queue, %error, "subscription lost"),
                }
                // End it rather than drop it: if only one queue was deleted, the connection still
                // works and the other's deliveries can be settled.
                if let Some(lost) = self.subscription.take() {
                    tokio::spawn(lost.end());
                }
                self.failures = 1;
            }
            if self.failures > 0 {
                sleep(Backoff::OUTAGE.after(self.failures)).await;
            }
            // `RabbitQueue::open` has declared the topology, so declare it again only after a
            // failure.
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
