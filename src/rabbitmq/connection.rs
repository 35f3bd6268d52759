//! One connection, with a channel on which every publish is confirmed.
//!
//! lapin's automatic recovery is left off. After a failure the caller opens a new `Connection`, so
//! that no state of the old one carries over.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::options::BasicPublishOptions;
use lapin::{Channel, ConnectionProperties, Event};
use tokio::time::{Instant, sleep, timeout};

use super::broker::Broker;
use super::message::Message;
use super::topology::Topology;
use crate::client::backoff::Backoff;
use crate::error::{Error, Kind};

const REPLY_SUCCESS: u16 = 200;
const CLOSE_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    inner: lapin::Connection,
    pub channel: Channel,
    second_channel: Option<Channel>,
}

/// What the broker did with one published message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PublishOutcome {
    Stored,
    /// No queue took it, so part of the topology is missing.
    Unroutable,
    /// A queue would not take it, as when a policy limits its length.
    Rejected,
}

impl Connection {
    /// `purpose` becomes part of the connection's name, which the broker shows to operators.
    pub async fn open(broker: &Broker, purpose: String) -> Result<Self, Error> {
        let opening = async {
            let properties = ConnectionProperties::default()
                .with_connection_name(format!("duewheel {purpose}").into());
            let (uri, runtime) = (broker.uri.clone(), lapin::runtime::default_runtime()?);
            let inner =
                lapin::Connection::connect_uri_with_config(uri, properties, broker.tls(), runtime)
                    .await?;
            let channel = inner.create_channel().await?;
            channel.confirm_select(Default::default()).await?;
            Ok(Self {
                inner,
                channel,
                second_channel: None,
            })
        };
        broker.connect(opening).await
    }

    /// As `open`, but at the broker's limit on connections it waits, up to the time limit, for
    /// another to end. During a deploy one soon does.
    pub async fn open_when_free(broker: &Broker, purpose: String) -> Result<Self, Error> {
        let (deadline, mut failures) = (Instant::now() + broker.timeout, 0);
        loop {
            failures += 1;
            let pause = Backoff::OUTAGE.after(failures);
            match Self::open(broker, purpose.clone()).await {
                Err(error) if error.is_full() && Instant::now() + pause < deadline => {
                    sleep(pause).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// A channel for calls that the broker may answer by closing it.
    pub async fn second_channel(&mut self, broker: &Broker) -> Result<Channel, Error> {
        let channel = broker.request(self.inner.create_channel()).await?;
        Ok(self.second_channel.insert(channel).clone())
    }

    pub fn is_open(&self) -> bool {
        self.inner.status().connected() && self.channel.status().connected()
    }

    /// Whether the broker has stopped reading from this connection, for lack of memory or disk.
    pub fn is_blocked(&self) -> bool {
        self.is_open() && self.inner.status().blocked()
    }

    /// Publishes every message, then waits for every confirmation. After an error the outcomes are
    /// unknown, and this connection must not send again: late confirmations would be mistaken for
    /// those of later messages.
    pub async fn send(
        &self,
        broker: &Broker,
        topology: &Topology,
        messages: &[&Message],
    ) -> Result<Vec<PublishOutcome>, Error> {
        let mut events = self.inner.events_listener();
        let blocked = async {
            while !self.is_blocked() {
                match events.next().await {
                    Some(Event::ConnectionBlocked(reason)) => return reason,
                    Some(_) => {}
                    None => std::future::pending().await,
                }
            }
            "low on memory or disk".to_owned()
        };
        tokio::select! {
            biased;
            reason = blocked => Err(Kind::Full.error(format!("{broker} is blocking publishers: {reason}"))),
            outcomes = broker.request(self.publish(topology, messages)) => outcomes,
        }
    }

    async fn publish(
        &self,
        topology: &Topology,
        messages: &[&Message],
    ) -> lapin::Result<Vec<PublishOutcome>> {
        let mandatory = BasicPublishOptions {
            mandatory: true,
            immediate: false,
        };
        let confirmations = messages
            .iter()
            .enumerate()
            .map(|(index, message)| async move {
                let (exchange, key) = message.address(topology);
                let properties =
                    (message.properties()).with_correlation_id(index.to_string().into());
                let publishing = (self.channel).basic_publish(
                    exchange,
                    key,
                    mandatory,
                    &message.body,
                    properties,
                );
                publishing.await?.await
            });
        let confirmations = try_join_all(confirmations.collect::<Vec<_>>()).await?;
        let mut outcomes: Vec<_> = (confirmations.iter())
            .map(|confirmation| match confirmation.is_ack() {
                true => PublishOutcome::Stored,
                false => PublishOutcome::Rejected,
            })
            .collect();
        // lapin attaches a returned (unroutable) message to whichever confirmation comes next, so
        // the correlation id is what tells which message it was.
        for returned in confirmations
            .into_iter()
            .filter_map(|one| one.take_message())
        {
            let id = returned.properties.correlation_id().as_ref();
            let index = id.and_then(|id| id.as_str().parse::<usize>().ok());
            if let Some(outcome) = index.and_then(|index| outcomes.get_mut(index)) {
                *outcome = PublishOutcome::Unroutable;
            }
        }
        Ok(outcomes)
    }

    /// Waits for the broker to confirm the close, which shows that it has read every
    /// acknowledgement sent before.
    pub async fn close(self) {
        let closing = async {
            for channel in self.second_channel.iter().chain([&self.channel]) {
                let _ = channel.close(REPLY_SUCCESS, "".into()).await;
            }
            let _ = self.inner.close(REPLY_SUCCESS, "".into()).await;
        };
        let _ = timeout(CLOSE_LIMIT, closing).await;
    }
}
