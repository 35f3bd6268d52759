//! The arguments and results of the calls that concern a whole queue rather than one id.

use std::time::Duration;

use crate::error::Error;
use crate::tasks::State;
use crate::tasks::model::Record;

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

/// A change to many tasks, made in bounded steps.
///
/// `Revive` and `Purge` reach a task only if it was in their state at the first step, and has not
/// left it since. They may pass over one that was edited meanwhile, but not for a renewal.
#[derive(Clone, Copy)]
pub enum Bulk {
    /// As [`Edit::Revive`](crate::tasks::model::Edit::Revive), on the dead tasks.
    Revive,
    /// As `remove`, on the tasks in this state.
    Purge(State),
    /// As `remove`, in any state, unless the task or its successor arrived after `last_arrival`.
    /// A store that keeps no arrival for a done id counts it as 0.
    Clear { last_arrival: u64 },
}

pub struct BulkStep {
    /// How many ids this step changed, which may be none although more follow.
    pub count: u64,
    /// For the next step, or `None` after the last.
    pub next: Option<String>,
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
