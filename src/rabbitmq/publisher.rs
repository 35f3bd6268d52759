//! The task that publishes one queue's messages, all those that are waiting with one wait for
//! the broker's confirmations.
//!
//! A message is sent again only if the broker gave it back. After a timeout or a broken
//! connection its outcome is unknown, and its caller is told so.

use std::sync::Arc;

use super::broker::Broker;
use super::line::{Line, Outcome};
use super::message::Message;
use super::topology::Topology;
use crate::client::batcher::{Batcher, ServerCall, fail};
use crate::error::{Error, Kind};

pub(super) type Call = ServerCall<Message, ()>;

/// A message that finds a queue missing is sent again as soon as that queue is declared.
pub(super) const RETRIES_WITHOUT_PAUSE: u32 = 2;

/// Messages that are sent together share one time limit, which many large ones would all miss.
const BATCH_BYTES: usize = 4 << 20;

pub(super) struct Publisher {
    pub batcher: Batcher<Message, ()>,
    pub broker: Arc<Broker>,
    pub topology: Arc<Topology>,
    pub line: Option<Line>,
    /// A blocked line is kept only to learn when the block ends.
    pub is_spoilt: bool,
}

/// Connects, and declares whatever is missing.
pub(super) async fn connect(broker: &Broker, topology: &Topology) -> Result<Line, Error> {
    let line = Line::open(broker, format!("publisher of {}", topology.name)).await?;
    topology.declare(broker, &line.channel).await?;
    Ok(line)
}

impl Publisher {
    pub async fn run(mut self) {
        while let Some(mut unsent) = self.batcher.next_batch(|waiting| waiting).await {
            while !unsent.is_empty() {
                let batch = unsent.drain(..batch_len(&unsent)).collect();
                self.send(batch).await;
            }
        }
        if let Some(line) = self.line.take() {
            line.close().await;
        }
    }

    async fn send(&mut self, mut calls: Vec<Call>) {
        let line = match self.connected().await {
            Ok(line) => line,
            Err(error) => return self.batcher.could_not_connect(calls, error),
        };
        calls.retain(|call| !call.responder.is_abandoned());
        let messages: Vec<_> = calls.iter().map(|call| &call.request).collect();
        let outcomes = match line.send(&self.broker, &self.topology, &messages).await {
            Ok(outcomes) => outcomes,
            Err(error) => {
                (self.line, self.is_spoilt) = (Some(line), true);
                self.batcher.report_outage(error.clone());
                return fail_round(calls, &error);
            }
        };
        if outcomes.contains(&Outcome::Unroutable) {
            let message = format!("{} lacks one of the queues", self.broker);
            self.batcher.report_outage(Kind::Unavailable.error(message));
            line.close().await;
        } else {
            self.batcher.report_success();
            self.line = Some(line);
        }
        for (call, outcome) in calls.into_iter().zip(outcomes) {
            match outcome {
                Outcome::Stored => call.responder.answer(Ok(())),
                Outcome::Unroutable => self.batcher.retry([call]),
                Outcome::Rejected => {
                    let message = format!(
                        "{} rejected the message: a queue is full or down",
                        self.broker
                    );
                    call.responder.answer(Err(Kind::Unavailable.error(message)));
                }
            }
        }
    }

    async fn connected(&mut self) -> Result<Line, Error> {
        let is_spoilt = std::mem::take(&mut self.is_spoilt);
        match self.line.take() {
            Some(line) if line.is_blocked() || line.is_open() && !is_spoilt => Ok(line),
            _ => connect(&self.broker, &self.topology).await,
        }
    }
}

fn batch_len(calls: &[Call]) -> usize {
    let mut bytes = 0;
    let fitting = calls.iter().take_while(|call| {
        bytes += call.request.body.len();
        bytes <= BATCH_BYTES
    });
    fitting.count().max(1)
}

/// The broker closes the channel over a message that is too large. The largest was one such, and
/// the others' outcomes are unknown.
fn fail_round(mut calls: Vec<Call>, error: &Error) {
    if !error.is_incompatible() {
        return fail(calls, error);
    }
    calls.sort_by_key(|call| call.request.body.len());
    if let Some(largest) = calls.pop() {
        largest.responder.answer(Err(
            Kind::InvalidInput.because("the payload is too large", error.clone())
        ));
    }
    fail(
        calls,
        &Kind::Unavailable.because("another message was refused", error.clone()),
    )
}
