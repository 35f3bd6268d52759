//! The arguments and results of the calls that concern a whole queue rather than one id.

use std::time::Duration;

use crate::error::Error;
use crate::tasks::model::Record;
use crate::tasks::{Filter, Page, State};

/// The queues of a store.
#[derive(Default)]
pub struct QueueNames {
    pub names: Vec<String>,
    /// One for each shard of a Redis Cluster that did not answer. Its queues are not in `names`.
    pub unreachable: Vec<Error>,
}

impl From<Vec<String>> for QueueNames {
    fn from(names: Vec<String>) -> Self {
        let unreachable = Vec::new();
        Self { names, unreachable }
    }
}

/// What a store keeps about a queue, beside its tasks.
#[derive(Default)]
pub struct QueueInfo {
    /// Whether [`Backend::queues`](super::Backend::queues) has it.
    pub is_listed: bool,
    pub is_paused: bool,
    /// The marker of an unfinished copy into this queue. The store does not read it.
    pub copy_marker: Option<String>,
    /// No task in the queue has a higher arrival, and every later add will.
    pub last_arrival: u64,
}

/// Each is safe to repeat. One that may let a claim succeed wakes the consumers of every instance.
#[derive(Clone)]
pub enum QueueChange {
    /// Lists the queue, and stops claims.
    Pause,
    /// Does not list the queue.
    Resume,
    /// Lists the queue, stops claims and changes, and makes later adds arrive after `last_arrival`.
    MarkCopy { marker: String, last_arrival: u64 },
    /// Drops the marker. A pause stays.
    EndCopy,
    /// The schedules have been rewound, so no [page](super::SchedulePage) asks for that any more.
    SchedulesRewound,
    /// Drops the pause and the marker. If no task or schedule is left, it drops all that the store has of
    /// the queue, and takes it off the list. Handles go on working, and the next add lists it again.
    Forget,
}

/// The stores on servers send a change by name.
#[cfg(any(feature = "redis", feature = "postgres"))]
impl QueueChange {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::MarkCopy { .. } => "mark copy",
            Self::EndCopy => "end copy",
            Self::SchedulesRewound => "rewound",
            Self::Forget => "forget",
        }
    }

    pub fn into_copy_mark(self) -> Option<(String, u64)> {
        match self {
            Self::MarkCopy {
                marker,
                last_arrival,
            } => Some((marker, last_arrival)),
            _ => None,
        }
    }
}

/// One page of a list.
#[derive(Default)]
pub struct Listed {
    pub page: Page,
    /// How many tasks in the state it read, chosen or not.
    pub scanned: u64,
}

/// A call on many tasks, made in bounded steps.
///
/// All but `Clear` reach a task only if it was in their state at the first step, and has not
/// left it since. They may pass over one that was edited meanwhile, but not for a renewal.
#[derive(Clone)]
pub enum Bulk {
    /// As [`Edit::Revive`](crate::tasks::model::Edit::Revive), on the dead tasks. It goes from the oldest on, so that
    /// they run in the order in which they died.
    Revive(Filter),
    /// As `remove`.
    Purge(State, Filter),
    /// Changes nothing.
    Count(State, Filter),
    /// As `remove`, in any state, unless the task or its successor arrived after `last_arrival`.
    /// A store that keeps no arrival for a done id counts it as 0.
    Clear { last_arrival: u64 },
}

impl Bulk {
    /// `None` for `Clear`.
    pub fn selection(&self) -> Option<(State, &Filter)> {
        match self {
            Self::Revive(filter) => Some((State::Dead, filter)),
            Self::Purge(state, filter) | Self::Count(state, filter) => Some((*state, filter)),
            Self::Clear { .. } => None,
        }
    }

    /// The stores on servers take it by name.
    #[cfg(any(feature = "redis", feature = "postgres"))]
    pub fn name(&self) -> &'static str {
        match self {
            Self::Revive(_) => "revive",
            Self::Purge(..) => "purge",
            Self::Count(..) => "count",
            Self::Clear { .. } => "clear",
        }
    }
}

/// `Clear` gives only `count` and `next`.
#[derive(Default)]
#[cfg_attr(not(feature = "admin"), allow(dead_code))]
pub struct BulkStep {
    /// How many ids this step reached, which may be none although more follow.
    pub count: u64,
    /// How many tasks in the state it read.
    pub scanned: u64,
    /// For the next step, or `None` after the last.
    pub next: Option<String>,
    /// A cursor that starts again, as of the same first step. So a purge can be held to what a count found.
    pub restart: String,
}

/// One step of removing a group.
pub struct Removed {
    pub count: u64,
    pub has_more: bool,
}

/// Some of a queue's records, as they are stored: a lease in them may have expired.
pub struct Exported {
    /// With their ids. They keep to the limits on one call, except that one record may be larger.
    pub records: Vec<(String, Record)>,
    /// The store's time, since 1970.
    pub now: Duration,
    /// For the next page, or `None` after the last.
    pub next: Option<String>,
}
