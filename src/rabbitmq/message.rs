//! Stored format 1: a message is JSON, with a count of its attempts in a header.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lapin::BasicProperties;
use lapin::types::{AMQPValue, ShortString};

use super::ladder;
use super::topology::{FinalQueue, Topology, table, text};

const ATTEMPTS: &str = "duewheel-attempts";
const REASON: &str = "duewheel-reason";
/// The broker's count of earlier deliveries of this copy.
const DELIVERY_COUNT: &str = "x-delivery-count";
const PERSISTENT: u8 = 2;

pub(super) struct Message {
    pub body: Arc<[u8]>,
    pub destination: Destination,
}

/// Where a published message is to end up.
pub(super) enum Destination {
    /// The ready queue, at the time `at`. `attempts` have been used up so far.
    Due { at: Instant, attempts: u32 },
    /// The dead queue. The message carries no count of attempts, so an operator who moves it to the
    /// ready queue starts it afresh.
    Dead { reason: String },
}

impl Destination {
    pub fn after(delay: Duration, attempts: u32) -> Self {
        let at = Instant::now() + delay;
        Self::Due { at, attempts }
    }
}

impl Message {
    /// The exchange and routing key. Time spent waiting for the broker counts toward the delay.
    pub fn address(&self, topology: &Topology) -> (ShortString, ShortString) {
        let Destination::Due { at, .. } = self.destination else {
            return (topology.final_queue(FinalQueue::Dead), "".into());
        };
        match ladder::route(at.saturating_duration_since(Instant::now())) {
            Some(route) => (topology.level(route.level), route.key.into()),
            None => (topology.final_queue(FinalQueue::Ready), "".into()),
        }
    }

    /// Properties are built anew, never copied from a delivery: the broker drops a message whose
    /// old `x-death` header looks like a dead-letter cycle.
    pub fn properties(&self) -> BasicProperties {
        let header = match &self.destination {
            Destination::Due { attempts, .. } => {
                (ATTEMPTS, AMQPValue::LongLongInt((*attempts).into()))
            }
            Destination::Dead { reason } => (REASON, text(reason)),
        };
        BasicProperties::default()
            .with_content_type("application/json".into())
            .with_delivery_mode(PERSISTENT)
            .with_headers(table([header]))
    }
}

/// How many attempts came before this delivery.
pub(super) fn earlier_attempts(properties: &BasicProperties) -> u32 {
    let count = |name| {
        let count = match properties.headers().as_ref()?.inner().get(name)? {
            AMQPValue::LongLongInt(count) => *count,
            AMQPValue::LongInt(count) => (*count).into(),
            _ => return None,
        };
        u32::try_from(count).ok()
    };
    let [retried, returned] = [ATTEMPTS, DELIVERY_COUNT].map(|name| count(name).unwrap_or(0));
    retried.saturating_add(returned)
}
