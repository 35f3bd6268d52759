//! One connection with one channel, on which every publish is confirmed.
//!
//! lapin's own recovery is left off. A new line is simpler to reason about: nothing of the old
//! one's state carries over.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::options::BasicPublishOptions;
use lapin::{Channel, Connection, ConnectionProperties, Event};
use tokio::time::timeout;

use super::broker::Broker;
use super::message::Message;
use super::topology::Topology;
use crate::error::{Error, Kind};

const REPLY_SUCCESS: u16 = 200;
const CLOSE_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Line {
    connection: Connection,
    pub channel: Channel,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Stored,
    /// No queue took it, so part of the topology is missing.
    Unroutable,
    /// A queue would not take it, as when a policy limits its length.
    Rejected,
}

impl Line {
    /// `purpose` names the connection for operators.
    pub async fn open(broker: &Broker, purpose: String) -> Result<Self, Error> {
        let opening = async {
            let properties = ConnectionProperties::default()
                .with_connection_name(format!("duewheel {purpose}").into());
            let (uri, runtime) = (broker.uri.clone(), lapin::runtime::default_runtime()?);
            let connection =
                Connection::connect_uri_with_config(uri, properties, broker.tls(), runtime).await?;
            let channel = connection.create_channel().await?;
            channel.confirm_select(Default::default()).await?;
            Ok(Self {
                connection,
                channel,
            })
        };
        broker.ask(opening).await
    }

    pub fn is_open(&self) -> bool {
        self.connection.status().connected() && self.channel.status().connected()
    }

    /// Whether the broker has stopped reading from it, for lack of memory or disk.
    pub fn is_blocked(&self) -> bool {
        self.is_open() && self.connection.status().blocked()
    }

    /// Publishes all, then waits for all. After an error their outcomes are unknown, and the line
    /// must not send again: late confirmations would be taken for those of later messages.
    pub async fn send(
        &self,
        broker: &Broker,
        topology: &Topology,
        messages: &[&Message],
    ) -> Result<Vec<Outcome>, Error> {
        let mut events = self.connection.events_listener();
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
            outcomes = broker.ask(self.publish(topology, messages)) => outcomes,
        }
    }

    async fn publish(
        &self,
        topology: &Topology,
        messages: &[&Message],
    ) -> lapin::Result<Vec<Outcome>> {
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
                true => Outcome::Stored,
                false => Outcome::Rejected,
            })
            .collect();
        // lapin hands a returned message to whichever confirmation comes next.
        for returned in confirmations
            .into_iter()
            .filter_map(|one| one.take_message())
        {
            let id = returned.properties.correlation_id().as_ref();
            let index = id.and_then(|id| id.as_str().parse::<usize>().ok());
            if let Some(outcome) = index.and_then(|index| outcomes.get_mut(index)) {
                *outcome = Outcome::Unroutable;
            }
        }
        Ok(outcomes)
    }

    /// The broker's answer shows that it has read every acknowledgement before it.
    pub async fn close(self) {
        let closing = async {
            let _ = self.channel.close(REPLY_SUCCESS, "".into()).await;
            let _ = self.connection.close(REPLY_SUCCESS, "".into()).await;
        };
        let _ = timeout(CLOSE_LIMIT, closing).await;
    }
}
