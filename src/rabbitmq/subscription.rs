//! A consumer's connection, and the messages that it has prefetched.
//!
//! This connection never publishes, so consuming goes on while the broker blocks publishers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::task::coop::unconstrained;
use tokio::time::timeout;

use super::connection::{Connection, PublishOutcome};
use super::delivery::DeliveryHandle;
use super::message::{Destination, Message};
use super::shared::Shared;
use super::topology::FinalQueue;
use crate::error::{Error, Kind};

pub(super) struct Subscription {
    shared: Arc<Shared>,
    connection: Connection,
    ready: lapin::Consumer,
    spare: lapin::Consumer,
    /// Counts the deliveries that still need this connection: each holds a receiver, and `end`
    /// waits until all are dropped.
    keep_open: watch::Sender<()>,
}

impl Subscription {
    pub async fn open(shared: &Arc<Shared>, redeclare: bool) -> Result<Self, Error> {
        let Shared {
            broker, topology, ..
        } = &**shared;
        let connection = Connection::open(broker, format!("consumer of {}", topology.name)).await?;
        let channel = &connection.channel;
        if redeclare {
            topology.declare(broker, channel).await?;
        }
        let consume = async |end| {
            channel
                .basic_qos(shared.options.prefetch, Default::default())
                .await?;
            let (queue, tag) = (topology.final_queue(end), "".into());
            channel
                .basic_consume(queue, tag, Default::default(), Default::default())
                .await
        };
        Ok(Self {
            shared: shared.clone(),
            ready: broker.request(consume(FinalQueue::Ready)).await?,
            spare: broker.request(consume(FinalQueue::Spare)).await?,
            connection,
            keep_open: watch::Sender::new(()),
        })
    }

    /// An error ends the subscription. Cancel-safe.
    pub async fn next(&mut self) -> Result<DeliveryHandle, Error> {
        let next = tokio::select! {
            biased;
            next = self.spare.next() => next,
            next = self.ready.next() => next,
        };
        let broker = &self.shared.broker;
        match next {
            Some(Ok(raw)) if raw.acker.usable() => Ok(self.wrap(raw)),
            // Not `Broker::classify`: the broker reports a `consumer_timeout` as
            // `PRECONDITION_FAILED`, which that would read as conflicting settings.
            Some(Err(error)) => Err(Kind::Unavailable.because(broker, error)),
            _ => Err(Kind::Unavailable.error(format!("{broker} ended the subscription"))),
        }
    }

    fn wrap(&self, raw: lapin::message::Delivery) -> DeliveryHandle {
        DeliveryHandle::new(self.shared.clone(), raw, self.keep_open.subscribe())
    }

    /// Requeues the messages that were never yielded, waits for the yielded ones to be settled
    /// unless the queue is closed, and disconnects.
    pub async fn end(mut self, unyielded: Option<DeliveryHandle>) {
        let limit = self.shared.options.timeout;
        // If this fails, the broker still requeues the messages on disconnect, at the cost of an
        // attempt each.
        let _ = timeout(limit, self.requeue_prefetched(unyielded)).await;
        tokio::select! {
            () = self.keep_open.closed() => {}
            () = self.shared.closing.wait() => {}
        }
        self.connection.close().await;
    }

    /// Publishes a copy of each message that was never yielded, and acknowledges the original. The
    /// broker would count a plain requeue as an attempt.
    async fn requeue_prefetched(&mut self, unyielded: Option<DeliveryHandle>) -> Result<(), Error> {
        let Shared {
            broker, topology, ..
        } = &*self.shared;
        let mut raws = Vec::new();
        for consumer in [&mut self.ready, &mut self.spare] {
            let cancelling = self
                .connection
                .channel
                .basic_cancel(consumer.tag(), Default::default());
            broker.request(cancelling).await?;
            // Once the cancel is confirmed, every prefetched message has arrived. Take them without
            // waiting, since a stream that had already ended would stay pending.
            while let Some(Some(Ok(raw))) = unconstrained(consumer.next()).now_or_never() {
                raws.push(raw);
            }
        }
        let handles = raws.into_iter().map(|raw| self.wrap(raw));
        let handles: Vec<_> = unyielded.into_iter().chain(handles).collect();
        if handles.is_empty() {
            return Ok(());
        }
        let copies: Vec<_> = (handles.iter())
            .map(|handle| Message {
                body: handle.body.clone(),
                destination: Destination::after(Duration::ZERO, handle.attempt - 1),
            })
            .collect();
        let copies: Vec<_> = copies.iter().collect();
        // Publish on a separate connection. If the broker blocked the consumer's own, it would stop
        // reading its acknowledgements too.
        let connection = Connection::open(broker, format!("returner of {}", topology.name)).await?;
        let outcomes = connection.send(broker, topology, &copies).await?;
        let stored = handles
            .iter()
            .zip(outcomes)
            .filter(|pair| pair.1 == PublishOutcome::Stored);
        let acks = stored.map(|(handle, _)| handle.acker.ack(Default::default()));
        join_all(acks.collect::<Vec<_>>()).await;
        connection.close().await;
        Ok(())
    }
}
