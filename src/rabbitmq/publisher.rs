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
use crate::error::{Error, Kind};
use crate::mailbox::Desk;

type Call = crate::mailbox::Call<Message, ()>;

/// Messages that are sent together share one time limit, which many large ones would all miss.
const BATCH_BYTES: usize = 4 << 20;

pub(super) struct Publisher {
    pub desk: Desk<Message, ()>,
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
        let mut calls = Vec::new();
        while self.desk.next_round(&mut calls, |waiting| waiting).await {
            let mut unsent = std::mem::take(&mut calls);
            while !unsent.is_empty() {
                let batch = unsent.drain(..batch_len(&unsent)).collect();
                calls.extend(self.try_once(batch).await);
            }
        }
        if let Some(line) = self.line.take() {
            line.close().await;
        }
    }

    /// Returns the calls whose messages are known not to be stored.
    async fn try_once(&mut self, mut calls: Vec<Call>) -> Vec<Call> {
        let line = match self.connected().await {
            Ok(line) => line,
            Err(error) if error.is_unavailable() => {
                self.desk.report(error);
                return calls;
            }
            Err(error) => return fail(calls, &error),
        };
        calls.retain(|call| !call.responder.is_closed());
        let messages: Vec<_> = calls.iter().map(|call| &call.command).collect();
        let outcomes = match line.send(&self.broker, &self.topology, &messages).await {
            Ok(outcomes) => outcomes,
            Err(error) => {
                (self.line, self.is_spoilt) = (Some(line), true);
                self.desk.report(error.clone());
                return fail_round(calls, &error);
            }
        };
        if outcomes.contains(&Outcome::Unroutable) {
            let message = format!("{} lacks one of the queues", self.broker);
            self.desk.report(Kind::Unavailable.error(message));
            line.close().await;
        } else {
            self.desk.report_success();
            self.line = Some(line);
        }
        let mut unroutable = Vec::new();
        for (call, outcome) in calls.into_iter().zip(outcomes) {
            match outcome {
                Outcome::Stored => call.answer(Ok(())),
                Outcome::Unroutable => unroutable.push(call),
                Outcome::Rejected => {
                    let message = format!(
                        "{} rejected the message: a queue is full or down",
                        self.broker
                    );
                    call.answer(Err(Kind::Unavailable.error(message)));
                }
            }
        }
        unroutable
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
        bytes += call.command.body.len();
        bytes <= BATCH_BYTES
    });
    fitting.count().max(1)
}

/// The broker closes the channel over a message that is too large. The largest was one such, and
/// the others' outcomes are unknown.
fn fail_round(mut calls: Vec<Call>, error: &Error) -> Vec<Call> {
    if !error.is_incompatible() {
        return fail(calls, error);
    }
    calls.sort_by_key(|call| call.command.body.len());
    if let Some(largest) = calls.pop() {
        largest.answer(Err(
            Kind::InvalidInput.because("the payload is too large", error.clone())
        ));
    }
    fail(
        calls,
        &Kind::Unavailable.because("another message was refused", error.clone()),
    )
}

fn fail(calls: Vec<Call>, error: &Error) -> Vec<Call> {
    calls
        .into_iter()
        .for_each(|call| call.answer(Err(error.clone())));
    Vec::new()
}
