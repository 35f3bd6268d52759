//! A consumer's connection, and the two queues that it reads.
//!
//! This connection never publishes, so consuming goes on while the broker blocks publishers.

use std::sync::Arc;

use futures_util::future::join_all;
use lapin::options::QueueDeclareOptions;
use tokio::sync::watch;
use tokio::time::timeout;

use super::connection::{Connection, PublishOutcome};
use super::delivery::DeliveryHandle;
use super::feeder::Feeder;
use super::message::Message;
use super::shared::Shared;
use super::source::Source;
use super::topology::FinalQueue;
use crate::error::{Error, Kind};

pub(super) struct Subscription {
    shared: Arc<Shared>,
    connection: Connection,
    ready: Source,
    spare: Source,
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
        } else {
            // Consuming from a missing `spare` would close the channel, which costs an attempt to
            // every message that `ready` had sent by then.
            let passive = QueueDeclareOptions {
                passive: true,
                ..Default::default()
            };
            let spare = topology.final_queue(FinalQueue::Spare);
            let checking = channel.queue_declare(spare, passive, Default::default());
            broker.request(checking).await?;
        }
        // The limit applies separately to each consumer that the channel starts from now on.
        let limiting = channel.basic_qos(shared.options.prefetch, Default::default());
        broker.request(limiting).await?;
        let keep_open = watch::Sender::new(());
        let source = |queue| Source::open(Feeder::new(shared, channel, queue, &keep_open));
        let ready = source(FinalQueue::Ready).await?;
        let spare = source(FinalQueue::Spare).await?;
        Ok(Self {
            shared: shared.clone(),
            connection,
            ready,
            spare,
            keep_open,
        })
    }

    /// An error ends the subscription. Cancel-safe.
    pub async fn next(&mut self) -> Result<DeliveryHandle, Error> {
        let next = tokio::select! {
            biased;
            next = self.spare.next() => next,
            next = self.ready.next() => next,
            // A source that is not prefetching hears nothing of a lost connection.
            () = std::future::ready(()), if !self.connection.is_open() => {
                Err(Kind::Unavailable.error("the connection was lost"))
            }
        };
        // Whatever the cause, it is an outage. The broker reports even a `consumer_timeout` as
        // `PRECONDITION_FAILED`, which elsewhere means conflicting settings.
        next.map_err(|error| Kind::Unavailable.because(&self.shared.broker, error))
    }

    /// Takes back a message from `next` that was never yielded.
    pub fn put_back(&mut self, handle: DeliveryHandle) {
        self.ready.put_back(handle);
    }

    /// See [`Source::hand_back_stale`].
    pub async fn hand_back_stale(&mut self) {
        self.ready.hand_back_stale().await;
        self.spare.hand_back_stale().await;
    }

    /// Hands back the messages that were never yielded, waits for the yielded ones to be settled
    /// unless the queue is closed, and disconnects.
    pub async fn end(self) {
        let (shared, ready, spare) = (self.shared, self.ready, self.spare);
        let handing_back = async {
            let (mut left, spare) = tokio::join!(ready.close(), spare.close());
            left.extend(spare);
            if shared.closing.is_set() && !left.is_empty() {
                let _ = hand_back_while_closing(&shared, &left).await;
            }
        };
        // If this fails, the broker still requeues the messages, at the cost of an attempt each.
        let _ = timeout(shared.options.timeout, handing_back).await;
        tokio::select! {
            () = self.keep_open.closed() => {}
            () = shared.closing.wait() => {}
        }
        self.connection.close().await;
    }
}

/// Does the work of [`DeliveryHandle::hand_back`] once the queue's publisher takes no more calls.
async fn hand_back_while_closing(shared: &Shared, handles: &[DeliveryHandle]) -> Result<(), Error> {
    let Shared {
        broker, topology, ..
    } = shared;
    let copies: Vec<_> = (handles.iter())
        .map(|handle| Message {
            body: handle.body.clone(),
            destination: handle.same_attempt(),
        })
        .collect();
    let copies: Vec<_> = copies.iter().collect();
    // Publish on a separate connection. If the broker blocked the consumer's own, it would stop
    // reading its acknowledgements too.
    let purpose = format!("returner of {}", topology.name);
    let connection = Connection::open_when_free(broker, purpose).await?;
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
