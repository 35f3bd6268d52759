//! The task that publishes one queue's messages. It sends all waiting messages as a batch, so that
//! they share one wait for the broker's confirmations.
//!
//! A message is sent again only if the broker returned it as unroutable. After a timeout or a
//! broken connection its outcome is unknown, and its caller is told so.

use std::sync::Arc;

use super::broker::Broker;
use super::connection::{Connection, PublishOutcome};
use super::message::Message;
use super::topology::Topology;
use crate::client::batcher::{Batcher, Request, ServerCall, fail};
use crate::error::{Error, Kind};

pub(super) type Call = ServerCall<Message, ()>;

/// A message that finds a queue missing is sent again as soon as that queue is declared.
pub(super) const RETRIES_WITHOUT_PAUSE: u32 = 2;

/// The most payload in one batch. A batch shares one time limit, so too large a batch would time
/// out as a whole.
const BATCH_BYTES: usize = 4 << 20;

impl Request for Message {}

pub(super) struct Publisher {
    pub batcher: Batcher<Message, ()>,
    pub broker: Arc<Broker>,
    pub topology: Arc<Topology>,
    pub connection: Option<Connection>,
    /// The last send failed, so `connection` must not publish again. It is kept while the broker
    /// blocks it, only to learn when the block ends.
    pub must_reconnect: bool,
}

/// The purpose that a publisher's connection shows to operators.
pub(super) fn purpose(topology: &Topology) -> String {
    format!("publisher of {}", topology.name)
}

impl Publisher {
    pub async fn run(mut self) {
        while let Some(mut unsent) = self.batcher.next_batch(|waiting| waiting).await {
            while !unsent.is_empty() {
                let batch = unsent.drain(..batch_len(&unsent)).collect();
                self.send(batch).await;
            }
        }
        if let Some(connection) = self.connection.take() {
            connection.close().await;
        }
    }

    /// Publishes one batch. Each call is answered, or is tried again if its message is known not to
    /// be stored.
    async fn send(&mut self, mut calls: Vec<Call>) {
        let connection = match self.connected().await {
            Ok(connection) => connection,
            Err(error) => return self.batcher.could_not_connect(calls, error),
        };
        calls.retain(|call| !call.responder.is_abandoned());
        let messages: Vec<_> = calls.iter().map(|call| &call.request).collect();
        let outcomes = match connection
            .send(&self.broker, &self.topology, &messages)
            .await
        {
            Ok(outcomes) => outcomes,
            Err(error) => {
                (self.connection, self.must_reconnect) = (Some(connection), true);
                self.batcher.report_outage(error.clone());
                return fail_batch(calls, &error, &self.topology);
            }
        };
        if outcomes.contains(&PublishOutcome::Unroutable) {
            let message = format!("{} lacks one of the queues", self.broker);
            self.batcher.report_outage(Kind::Unavailable.error(message));
            connection.close().await;
        } else {
            self.batcher.report_success();
            self.connection = Some(connection);
        }
        for (call, outcome) in calls.into_iter().zip(outcomes) {
            match outcome {
                PublishOutcome::Stored => call.responder.answer(Ok(())),
                PublishOutcome::Unroutable => self.batcher.retry([call]),
                PublishOutcome::Rejected => {
                    let message = format!(
                        "{} rejected the message: a queue is full or down",
                        self.broker
                    );
                    call.responder.answer(Err(Kind::Unavailable.error(message)));
                }
            }
        }
    }

    async fn connected(&mut self) -> Result<Connection, Error> {
        let must_reconnect = std::mem::take(&mut self.must_reconnect);
        match self.connection.take() {
            Some(connection)
                if connection.is_blocked() || connection.is_open() && !must_reconnect =>
            {
                Ok(connection)
            }
            _ => {
                let connection = Connection::open(&self.broker, purpose(&self.topology)).await?;
                (self.topology.declare(&self.broker, &connection.channel)).await?;
                Ok(connection)
            }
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

/// Fails every call of a batch. The broker refuses a message by closing the channel, without saying
/// which. Only those that it cannot have stored get its error: the outcomes of the rest are unknown.
fn fail_batch(mut calls: Vec<Call>, error: &Error, topology: &Topology) {
    if error.is_unavailable() {
        return fail(calls, error);
    }
    if error.is_incompatible() {
        // A message is over the broker's limit, so the largest must be.
        calls.sort_by_key(|call| call.request.body.len());
        let too_large = Kind::InvalidInput.because("the payload is too large", error.clone());
        fail(calls.pop(), &too_large);
    } else {
        // A permission is missing, and the broker names the exchange.
        let (words, is_only_call) = (error.to_string(), calls.len() == 1);
        let is_refused = |call: &mut Call| {
            is_only_call || words.contains(call.request.address(topology).0.as_str())
        };
        fail(calls.extract_if(.., is_refused), error);
    }
    let unknown = Kind::Unavailable.because("another message was refused", error.clone());
    fail(calls, &unknown);
}
