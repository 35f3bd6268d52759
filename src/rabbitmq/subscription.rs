//! A consumer's connection, and the messages that the broker has sent ahead on it.
//!
//! It publishes nothing, so a broker that blocks publishers can still be drained.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::task::coop::unconstrained;
use tokio::time::timeout;

use super::delivery::Receipt;
use super::line::{Line, Outcome};
use super::message::{Fate, Message};
use super::queue::Shared;
use super::topology::End;
use crate::error::{Error, Kind};

pub(super) struct Subscription {
    shared: Arc<Shared>,
    line: Line,
    ready: lapin::Consumer,
    spare: lapin::Consumer,
    /// Each receipt holds a receiver.
    tethers: watch::Sender<()>,
}

impl Subscription {
    pub async fn open(shared: &Arc<Shared>, declares: bool) -> Result<Self, Error> {
        let Shared {
            broker, topology, ..
        } = &**shared;
        let line = Line::open(broker, format!("consumer of {}", topology.name)).await?;
        let channel = &line.channel;
        if declares {
            topology.declare(broker, channel).await?;
        }
        let consume = async |end| {
            channel
                .basic_qos(shared.options.prefetch, Default::default())
                .await?;
            let (queue, tag) = (topology.end(end), "".into());
            channel
                .basic_consume(queue, tag, Default::default(), Default::default())
                .await
        };
        Ok(Self {
            shared: shared.clone(),
            ready: broker.ask(consume(End::Ready)).await?,
            spare: broker.ask(consume(End::Spare)).await?,
            line,
            tethers: watch::Sender::new(()),
        })
    }

    /// An error ends the subscription. Cancel-safe.
    pub async fn next(&mut self) -> Result<Receipt, Error> {
        let next = tokio::select! {
            biased;
            next = self.spare.next() => next,
            next = self.ready.next() => next,
        };
        let broker = &self.shared.broker;
        match next {
            Some(Ok(raw)) if raw.acker.usable() => Ok(self.receipt(raw)),
            // Not `failure`, which would take a `consumer_timeout` for conflicting settings.
            Some(Err(error)) => Err(Kind::Unavailable.because(broker, error)),
            _ => Err(Kind::Unavailable.error(format!("{broker} ended the subscription"))),
        }
    }

    fn receipt(&self, raw: lapin::message::Delivery) -> Receipt {
        Receipt::new(self.shared.clone(), raw, self.tethers.subscribe())
    }

    /// Hands back what was never yielded, waits for the rest to be settled unless the queue is
    /// closed, and disconnects.
    pub async fn end(mut self, unseen: Option<Receipt>) {
        let limit = self.shared.options.timeout;
        // If this fails, disconnecting returns the messages all the same.
        let _ = timeout(limit, self.hand_back(unseen)).await;
        tokio::select! {
            () = self.tethers.closed() => {}
            () = self.shared.closing.wait() => {}
        }
        self.line.close().await;
    }

    /// As new copies, since the broker would count returning them as an attempt.
    async fn hand_back(&mut self, unseen: Option<Receipt>) -> Result<(), Error> {
        let Shared {
            broker, topology, ..
        } = &*self.shared;
        let mut raws = Vec::new();
        for consumer in [&mut self.ready, &mut self.spare] {
            let cancelling = self
                .line
                .channel
                .basic_cancel(consumer.tag(), Default::default());
            broker.ask(cancelling).await?;
            // All have arrived by now. A stream that had already ended would not say so again.
            while let Some(Some(Ok(raw))) = unconstrained(consumer.next()).now_or_never() {
                raws.push(raw);
            }
        }
        let receipts = raws.into_iter().map(|raw| self.receipt(raw));
        let receipts: Vec<_> = unseen.into_iter().chain(receipts).collect();
        if receipts.is_empty() {
            return Ok(());
        }
        let copies: Vec<_> = (receipts.iter())
            .map(|receipt| Message {
                body: receipt.body.clone(),
                fate: Fate::after(Duration::ZERO, receipt.attempt - 1),
            })
            .collect();
        let copies: Vec<_> = copies.iter().collect();
        // Not on our own line: a broker that blocked it would hear no more acknowledgements.
        let line = Line::open(broker, format!("returner of {}", topology.name)).await?;
        let outcomes = line.send(broker, topology, &copies).await?;
        let stored = receipts
            .iter()
            .zip(outcomes)
            .filter(|pair| pair.1 == Outcome::Stored);
        let acks = stored.map(|(receipt, _)| receipt.acker.ack(Default::default()));
        join_all(acks.collect::<Vec<_>>()).await;
        line.close().await;
        Ok(())
    }
}
