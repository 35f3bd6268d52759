//! The usual design: one queue with a TTL on each message, as durable as the ladder.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{Stream, StreamExt};
use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection};

use super::contender::Contender;

const WAITING: &str = "single.waiting";
const READY: &str = "single.ready";
/// The default of `RabbitQueue`.
const PREFETCH: u16 = 64;
const PERSISTENT: u8 = 2;

pub struct SingleQueue {
    publishing: Channel,
    consuming: Channel,
    _connections: [Connection; 2],
}

impl SingleQueue {
    pub async fn open(url: &str) -> Result<Self> {
        let connect = || Connection::connect(url, Default::default());
        let connections = [connect().await?, connect().await?];
        let publishing = connections[0].create_channel().await?;
        let consuming = connections[1].create_channel().await?;
        publishing.confirm_select(Default::default()).await?;
        consuming.basic_qos(PREFETCH, Default::default()).await?;
        declare_quorum(&publishing, READY, &[]).await?;
        let dead_lettering = [
            ("x-dead-letter-exchange", ""),
            ("x-dead-letter-routing-key", READY),
            ("x-dead-letter-strategy", "at-least-once"),
            ("x-overflow", "reject-publish"),
        ];
        declare_quorum(&publishing, WAITING, &dead_lettering).await?;
        Ok(Self {
            publishing,
            consuming,
            _connections: connections,
        })
    }
}

async fn declare_quorum(channel: &Channel, name: &str, settings: &[(&str, &str)]) -> Result<()> {
    let mut arguments = FieldTable::default();
    for &(key, value) in [("x-queue-type", "quorum")].iter().chain(settings) {
        arguments.insert(key.into(), AMQPValue::LongString(value.into()));
    }
    let durable = QueueDeclareOptions::durable();
    (channel.queue_declare(name.into(), durable, arguments)).await?;
    Ok(())
}

impl Contender for SingleQueue {
    async fn send(&self, number: u64, delay: Duration) -> Result<()> {
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_expiration(delay.as_millis().to_string().into());
        let mandatory = BasicPublishOptions {
            mandatory: true,
            ..Default::default()
        };
        let body = serde_json::to_vec(&number)?;
        let sending = (self.publishing).basic_publish(
            "".into(),
            WAITING.into(),
            mandatory,
            &body,
            properties,
        );
        let answer = sending.await?.await?;
        ensure!(matches!(answer, Confirmation::Ack(None)), "{answer:?}");
        Ok(())
    }

    async fn arrivals(&self) -> Result<impl Stream<Item = Result<u64>>> {
        let (options, arguments) = Default::default();
        let consuming = (self.consuming).basic_consume(READY.into(), "".into(), options, arguments);
        Ok(consuming.await?.then(async |delivery| {
            let delivery = delivery?;
            delivery.ack(Default::default()).await?;
            Ok(serde_json::from_slice(&delivery.data)?)
        }))
    }
}
