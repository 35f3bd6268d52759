//! Stored format 1: the exchanges, queues and bindings of one name. docs/reference/formats.md lists
//! them.

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, ExchangeKind};

use super::broker::Broker;
use super::ladder::{self, LEVELS};
use crate::error::{Error, Kind};

const MAX_NAME_BYTES: usize = 128;
/// From RabbitMQ 4.0 a quorum queue drops a message after 20 deliveries by default. This crate
/// counts attempts itself, so the limit is set out of reach.
const DELIVERY_LIMIT: i64 = 1_000_000_000;

/// A queue that messages stay in, unlike the ladder's wait queues. Each is behind a fanout exchange
/// of the same name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FinalQueue {
    Ready,
    /// Receives due messages while the ready queue is missing. With nowhere to go, they would block
    /// the wait queues. Suspects wait here too: see `spare.rs`.
    Spare,
    Dead,
}

const FINAL_QUEUES: [FinalQueue; 3] = [FinalQueue::Spare, FinalQueue::Ready, FinalQueue::Dead];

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

    fn qualified(&self, part: &str) -> ShortString {
        format!("duewheel.v1.{}.{part}", self.name).into()
    }

    pub fn final_queue(&self, final_queue: FinalQueue) -> ShortString {
        self.qualified(match final_queue {
            FinalQueue::Ready => "ready",
            FinalQueue::Spare => "spare",
            FinalQueue::Dead => "dead",
        })
    }

    pub fn level(&self, level: u32) -> ShortString {
        self.qualified(&format!("level-{level:02}"))
    }

    fn wait_queue(&self, level: u32, digit: u64) -> ShortString {
        self.qualified(&format!("wait-{level:02}-{digit}"))
    }

    /// Declares the final queues first and then the levels from the lowest, so that a message never
    /// enters a queue whose dead-letter exchange does not exist yet.
    pub async fn declare(&self, broker: &Broker, channel: &Channel) -> Result<(), Error> {
        // What was declared before a limit is left in place: another process may be using it.
        match self.declare_all(broker, channel).await {
            Err(error) if error.is_full() => {
                let queues = FINAL_QUEUES.len() + (0..LEVELS).flat_map(ladder::wait_queues).count();
                let context = format!(
                    "{:?} needs {queues} queues (remove_topology deletes those declared so far)",
                    self.name
                );
                Err(Kind::Full.because(context, error))
            }
            outcome => outcome,
        }
    }

    async fn declare_all(&self, broker: &Broker, channel: &Channel) -> Result<(), Error> {
        let declare = Declarer { broker, channel };
        for final_queue in FINAL_QUEUES {
            let name = self.final_queue(final_queue);
            let spare = (final_queue == FinalQueue::Ready).then(|| {
                (
                    "alternate-exchange",
                    text(self.final_queue(FinalQueue::Spare)),
                )
            });
            declare
                .exchange(&name, ExchangeKind::Fanout, table(spare))
                .await?;
            declare.queue(&name, [], &name, "").await?;
        }
        let mut below = self.final_queue(FinalQueue::Ready);
        for level in 0..LEVELS {
            let exchange = self.level(level);
            declare
                .exchange(&exchange, ExchangeKind::Topic, table([]))
                .await?;
            declare
                .bind_exchange(&exchange, &ladder::pattern(level, 0), &below)
                .await?;
            for (digit, wait_ms) in ladder::wait_queues(level) {
                let arguments = [
                    ("x-message-ttl", AMQPValue::LongLongInt(wait_ms as i64)),
                    ("x-dead-letter-exchange", text(&below)),
                    ("x-dead-letter-strategy", text("at-least-once")),
                ];
                let pattern = ladder::pattern(level, digit);
                declare
                    .queue(
                        &self.wait_queue(level, digit),
                        arguments,
                        &exchange,
                        &pattern,
                    )
                    .await?;
            }
            below = exchange;
        }
        Ok(())
    }

    /// Deletes every queue and exchange. One that does not exist is no error.
    pub async fn remove(&self, broker: &Broker, channel: &Channel) -> Result<(), Error> {
        let levels = (0..LEVELS).rev();
        let wait_queues = (levels.clone())
            .flat_map(|level| ladder::wait_queues(level).map(move |(digit, _)| (level, digit)));
        let final_queues = FINAL_QUEUES.map(|final_queue| self.final_queue(final_queue));
        let queues = wait_queues
            .map(|(level, digit)| self.wait_queue(level, digit))
            .chain(final_queues.clone());
        for queue in queues.collect::<Vec<_>>() {
            broker
                .request(channel.queue_delete(queue, Default::default()))
                .await?;
        }
        for exchange in levels.map(|level| self.level(level)).chain(final_queues) {
            broker
                .request(channel.exchange_delete(exchange, Default::default()))
                .await?;
        }
        Ok(())
    }
}

struct Declarer<'a> {
    broker: &'a Broker,
    channel: &'a Channel,
}

impl Declarer<'_> {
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
        self.broker.request(declaring).await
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
        self.broker.request(declaring).await?;
        let (name, exchange, options) = (name.clone(), exchange.clone(), Default::default());
        let binding = (self.channel).queue_bind(name, exchange, pattern.into(), options, table([]));
        self.broker.request(binding).await
    }

    /// Binds one exchange to another, which lets a message skip a level where its digit is zero.
    async fn bind_exchange(
        &self,
        from: &ShortString,
        pattern: &str,
        to: &ShortString,
    ) -> Result<(), Error> {
        let (to, from, options) = (to.clone(), from.clone(), Default::default());
        let binding = (self.channel).exchange_bind(to, from, pattern.into(), options, table([]));
        self.broker.request(binding).await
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
