//! Stored format 1: a message is JSON, with its history in headers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lapin::BasicProperties;
use lapin::types::{AMQPValue, ShortString};

use super::ladder;
use super::topology::{FinalQueue, Topology, table, text};
use crate::client::payload;

const ATTEMPTS: &str = "duewheel-attempts";
const CRASHES: &str = "duewheel-crashes";
const REASON: &str = "duewheel-reason";
/// The broker's count of earlier deliveries of this copy.
const DELIVERY_COUNT: &str = "x-delivery-count";
const PERSISTENT: u8 = 2;

/// One crash proves little: a process that is killed, or a lost connection, looks the same.
const CRASHES_OF_A_SUSPECT: u32 = 2;
pub(super) const FATAL_CRASHES: u32 = 5;

/// What has happened to a message before this delivery.
#[derive(Clone, Copy, Default)]
pub(super) struct History {
    /// The attempts that are used up.
    pub attempts: u32,
    /// How often the broker has had to take it back since the last of those.
    pub crashes: u32,
}

impl History {
    pub fn read(properties: &BasicProperties, from: FinalQueue) -> Self {
        let count = |name| {
            let count = match properties.headers().as_ref()?.inner().get(name)? {
                AMQPValue::LongLongInt(count) => *count,
                AMQPValue::LongInt(count) => (*count).into(),
                _ => return None,
            };
            u32::try_from(count).ok()
        };
        let [attempts, earlier, returned] =
            [ATTEMPTS, CRASHES, DELIVERY_COUNT].map(|name| count(name).unwrap_or(0));
        let mut crashes = earlier.saturating_add(returned);
        // Any of those may have been a neighbour's doing, so they can make a suspect and no more.
        if from == FinalQueue::Ready {
            crashes = crashes.min(CRASHES_OF_A_SUSPECT);
        }
        Self { attempts, crashes }
    }

    pub fn is_suspect(self) -> bool {
        self.crashes >= CRASHES_OF_A_SUSPECT
    }
}

pub(super) struct Message {
    pub body: Arc<[u8]>,
    pub destination: Destination,
}

/// Where a published message is to end up.
#[derive(Clone)]
pub(super) enum Destination {
    /// The ready queue, at the time `at`.
    Due { at: Instant, history: History },
    /// The spare queue, to be run alone.
    Spare(History),
    /// The dead queue. The message carries no history, so an operator who moves it to the ready
    /// queue starts it afresh.
    Dead { reason: String },
}

impl Destination {
    pub fn after(delay: Duration, history: History) -> Self {
        let at = Instant::now() + delay;
        Self::Due { at, history }
    }

    pub fn dead(reason: impl Into<String>) -> Self {
        let reason = payload::shorten(reason.into());
        Self::Dead { reason }
    }
}

impl Message {
    /// The exchange and routing key. Time spent waiting for the broker counts toward the delay.
    pub fn address(&self, topology: &Topology) -> (ShortString, ShortString) {
        let queue = match self.destination {
            Destination::Due { at, .. } => {
                match ladder::route(at.saturating_duration_since(Instant::now())) {
                    Some(route) => return (topology.level(route.level), route.key.into()),
                    None => FinalQueue::Ready,
                }
            }
            Destination::Spare(_) => FinalQueue::Spare,
            Destination::Dead { .. } => FinalQueue::Dead,
        };
        (topology.final_queue(queue), "".into())
    }

    /// Properties are built anew, never copied from a delivery: the broker drops a message whose
    /// old `x-death` header looks like a dead-letter cycle.
    pub fn properties(&self) -> BasicProperties {
        let number = |name, count: u32| (name, AMQPValue::LongLongInt(count.into()));
        let headers = match &self.destination {
            Destination::Due { history, .. } | Destination::Spare(history) => {
                let crashes = (history.crashes > 0).then(|| number(CRASHES, history.crashes));
                table(
                    crashes
                        .into_iter()
                        .chain([number(ATTEMPTS, history.attempts)]),
                )
            }
            Destination::Dead { reason } => table([(REASON, text(reason))]),
        };
        BasicProperties::default()
            .with_content_type("application/json".into())
            .with_delivery_mode(PERSISTENT)
            .with_headers(headers)
    }
}
