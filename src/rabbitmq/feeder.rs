//! Fetches the messages of the ready queue for a [`Source`](super::source::Source).
//!
//! It runs as a task of its own because lapin reports a cancelled consumer only after that
//! consumer's last message. Reading every message as it arrives brings that news at once.

use std::sync::Arc;

use futures_util::StreamExt;
use lapin::Channel;
use lapin::types::ShortString;
use tokio::sync::{mpsc, oneshot};

use super::handle::{Cancellation, DeliveryHandle};
use super::shared::Shared;
use super::topology::FinalQueue;
use crate::error::{Error, Kind};

/// The broker's prefetch limit bounds what is sent here.
type Arrivals = mpsc::UnboundedSender<DeliveryHandle>;

#[derive(Clone)]
pub(super) struct Feeder {
    pub shared: Arc<Shared>,
    channel: Channel,
    queue: ShortString,
    cancellation: Cancellation,
}

impl Feeder {
    pub fn new(shared: &Arc<Shared>, channel: &Channel) -> Self {
        Self {
            shared: shared.clone(),
            channel: channel.clone(),
            queue: shared.topology.final_queue(FinalQueue::Ready),
            cancellation: Cancellation::default(),
        }
    }

    /// Fetches one message. Returns false if the queue is empty.
    pub async fn fetch_one(&self, arrivals: &Arrivals) -> Result<bool, Error> {
        let getting = (self.channel).basic_get(self.queue.clone(), Default::default());
        let Some(message) = self.shared.broker.request(getting).await? else {
            return Ok(false);
        };
        self.pass_on(message.delivery, arrivals);
        Ok(true)
    }

    /// Has the broker start sending messages, for `prefetch` to read.
    pub async fn consume(&self) -> Result<lapin::Consumer, Error> {
        let (queue, tag) = (self.queue.clone(), "".into());
        let consuming =
            (self.channel).basic_consume(queue, tag, Default::default(), Default::default());
        self.shared.broker.request(consuming).await
    }

    /// Passes on the consumer's messages until the sender of `stop` is dropped.
    pub async fn prefetch(
        &self,
        mut consumer: lapin::Consumer,
        arrivals: &Arrivals,
        mut stop: oneshot::Receiver<()>,
    ) -> Result<(), Error> {
        let mut is_stopping = false;
        loop {
            let next = tokio::select! {
                biased;
                next = consumer.next() => next,
                _ = &mut stop, if !is_stopping => {
                    // Once this is confirmed, the stream ends after its last message.
                    let cancelling = self.channel.basic_cancel(consumer.tag(), Default::default());
                    self.shared.broker.request(cancelling).await?;
                    is_stopping = true;
                    continue;
                }
            };
            match next {
                Some(Ok(raw)) => self.pass_on(raw, arrivals),
                Some(Err(error)) => {
                    return Err(Kind::Unavailable.because("consuming failed", error));
                }
                None if is_stopping => return Ok(()),
                None => {
                    self.cancellation.set();
                    return Err(Kind::Unavailable.error("the consumer was cancelled"));
                }
            }
        }
    }

    fn pass_on(&self, raw: lapin::message::Delivery, arrivals: &Arrivals) {
        let (shared, cancellation) = (self.shared.clone(), self.cancellation.clone());
        let handle = DeliveryHandle::new(shared, FinalQueue::Ready, raw, cancellation);
        // If the source has gone, dropping the handle requeues the message.
        let _ = arrivals.send(handle);
    }
}
