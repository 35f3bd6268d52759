//! Format 1: the exchanges, queues and bindings of one name. docs/reference/formats.md draws them.

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, ExchangeKind};

use super::broker::Broker;
use super::ladder::{self, LEVELS};
use crate::error::{Error, Kind};

const MAX_NAME_BYTES: usize = 128;
/// From 4.0 the default is 20, after which a message is dropped. We count attempts ourselves.
const DELIVERY_LIMIT: i64 = 1_000_000_000;

/// A queue outside the ladder, behind a fanout exchange of the same name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Ready,
    /// Takes what is due while the ready queue is missing, which would otherwise jam the ladder.
    Spare,
    Dead,
}

const ENDS: [End; 3] = [End::Spare, End::Ready, End::Dead];

pub(super) struct Topology {
    pub name: String,
}

impl Topology {
    pub fn of(name: &str) -> Result<Self, Error> {
        // The broker drops line breaks from names, which would make two names one.
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
            return Err(Kind::InvalidInput.error(format!(
                "a queue's name must be 1 to {MAX_NAME_BYTES} bytes, with no control character"
            )));
        }
        let name = name.to_owned();
        Ok(Self { name })
    }

    fn part(&self, part: &str) -> ShortString {
        format!("duewheel.v1.{}.{part}", self.name).into()
    }

    pub fn end(&self, end: End) -> ShortString {
        self.part(match end {
            End::Ready => "ready",
            End::Spare => "spare",
            End::Dead => "dead",
        })
    }

    pub fn level(&self, level: u32) -> ShortString {
        self.part(&format!("level-{level:02}"))
    }

    fn rung(&self, level: u32, digit: u64) -> ShortString {
        self.part(&format!("wait-{level:02}-{digit}"))
    }

    /// From the bottom up, so that whatever a message can enter already has a way out.
    pub async fn declare(&self, broker: &Broker, channel: &Channel) -> Result<(), Error> {
        let declare = Declare { broker, channel };
        for end in ENDS {
            let name = self.end(end);
            let spare =
                (end == End::Ready).then(|| ("alternate-exchange", text(self.end(End::Spare))));
            declare
                .exchange(&name, ExchangeKind::Fanout, table(spare))
                .await?;
            declare.queue(&name, [], &name, "").await?;
        }
        let mut below = self.end(End::Ready);
        for level in 0..LEVELS {
            let exchange = self.level(level);
            declare
                .exchange(&exchange, ExchangeKind::Topic, table([]))
                .await?;
            declare
                .shortcut(&exchange, &ladder::pattern(level, 0), &below)
                .await?;
            for (digit, wait_ms) in ladder::rungs(level) {
                let arguments = [
                    ("x-message-ttl", AMQPValue::LongLongInt(wait_ms as i64)),
                    ("x-dead-letter-exchange", text(&below)),
                    ("x-dead-letter-strategy", text("at-least-once")),
                ];
                let pattern = ladder::pattern(level, digit);
                declare
                    .queue(&self.rung(level, digit), arguments, &exchange, &pattern)
                    .await?;
            }
            below = exchange;
        }
        Ok(())
    }

    /// Deleting what is absent is no error.
    pub async fn remove(&self, broker: &Broker, channel: &Channel) -> Result<(), Error> {
        let levels = (0..LEVELS).rev();
        let rungs = (levels.clone())
            .flat_map(|level| ladder::rungs(level).map(move |(digit, _)| (level, digit)));
        let ends = ENDS.map(|end| self.end(end));
        let queues = rungs
            .map(|(level, digit)| self.rung(level, digit))
            .chain(ends.clone());
        for queue in queues.collect::<Vec<_>>() {
            broker
                .ask(channel.queue_delete(queue, Default::default()))
                .await?;
        }
        for exchange in levels.map(|level| self.level(level)).chain(ends) {
            broker
                .ask(channel.exchange_delete(exchange, Default::default()))
                .await?;
        }
        Ok(())
    }
}

struct Declare<'a> {
    broker: &'a Broker,
    channel: &'a Channel,
}

impl Declare<'_> {
    async fn exchange(
        &self,
        name: &ShortString,
        kind: ExchangeKind,
        arguments: FieldTable,
    ) -> Result<(), Error> {
        let durable = ExchangeDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let declaring = (self.channel).exchange_declare(name.clone(), kind, durable, arguments);
        self.broker.ask(declaring).await
    }

    async fn queue(
        &self,
        name: &ShortString,
        arguments: impl IntoIterator<Item = Argument>,
        exchange: &ShortString,
        pattern: &str,
    ) -> Result<(), Error> {
        let common = [
            ("x-queue-type", text("quorum")),
            ("x-delivery-limit", AMQPValue::LongLongInt(DELIVERY_LIMIT)),
            // Otherwise a policy that limits the length drops messages, and dead-lettering
            // silently falls back to at-most-once.
            ("x-overflow", text("reject-publish")),
        ];
        let arguments = table(common.into_iter().chain(arguments));
        let durable = QueueDeclareOptions::durable();
        let declaring = self.channel.queue_declare(name.clone(), durable, arguments);
        self.broker.ask(declaring).await?;
        let (name, exchange, options) = (name.clone(), exchange.clone(), Default::default());
        let binding = (self.channel).queue_bind(name, exchange, pattern.into(), options, table([]));
        self.broker.ask(binding).await
    }

    /// A zero digit goes straight on to the next exchange.
    async fn shortcut(
        &self,
        from: &ShortString,
        pattern: &str,
        to: &ShortString,
    ) -> Result<(), Error> {
        let (to, from, options) = (to.clone(), from.clone(), Default::default());
        let binding = (self.channel).exchange_bind(to, from, pattern.into(), options, table([]));
        self.broker.ask(binding).await
    }
}

type Argument = (&'static str, AMQPValue);

pub(super) fn table(arguments: impl IntoIterator<Item = Argument>) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in arguments {
        table.insert(name.into(), value);
    }
    table
}

pub(super) fn text(value: impl ToString) -> AMQPValue {
    AMQPValue::LongString(value.to_string().into())
}
