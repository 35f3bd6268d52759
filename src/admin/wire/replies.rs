//! What the calls answer. A list is generic, so that the program can keep each item's JSON beside it.

use serde::{Deserialize, Serialize};

use super::Failure;
use crate::tasks::{Backlog, ScheduleStatus, State, Stats, Status, WorkerStatus};

#[derive(Debug, Serialize, Deserialize)]
pub struct Access {
    pub allows_changes: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listing<T = String> {
    pub queues: Vec<T>,
    /// The shards of a Redis Cluster that did not answer, and whose queues are missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreachable: Vec<Failure>,
}

impl<T> Listing<T> {
    pub fn of_one(queue: T) -> Self {
        Self {
            queues: vec![queue],
            unreachable: Vec::new(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overview<T = QueueStats> {
    pub now_ms: u64,
    #[serde(flatten)]
    pub listing: Listing<T>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a queue's name, with stats or an error"
)]
pub enum QueueStats {
    /// One queue in another format must not hide the others.
    Unreadable { name: String, error: Failure },
    Read {
        name: String,
        #[serde(flatten)]
        stats: Stats,
        /// `None` if the store could not say.
        #[serde(default)]
        workers: Option<usize>,
    },
}

impl QueueStats {
    pub fn count(&self, state: State) -> Option<u64> {
        let Self::Read { stats, .. } = self else {
            return None;
        };
        Some(stats.counts.of(state))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TaskPage<T = Status> {
    pub tasks: Vec<T>,
    pub next: Option<String>,
    /// How many tasks were read to find them.
    #[serde(default)]
    pub scanned: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Found<T = FoundTask> {
    pub tasks: Vec<T>,
    /// For each shard or queue that could not be searched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreachable: Vec<Failure>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FoundTask {
    pub queue: String,
    #[serde(flatten)]
    pub task: Status,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Workers<T = WorkerStatus> {
    pub now_ms: u64,
    pub workers: Vec<T>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Backlogs<T = Backlog> {
    pub now_ms: u64,
    pub groups: Vec<T>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SchedulePage<T = ScheduleStatus> {
    pub schedules: Vec<T>,
    pub next: Option<String>,
}

/// What every change answers. The replies below add a field to it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Changed<T = String> {
    pub outcome: T,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AddOutcome {
    New,
    Replaced,
    Duplicate,
    AlreadyRunning,
    AlreadyDone,
    /// From a later release.
    #[serde(untagged)]
    Unknown(String),
}

/// What one call of `count`, `purge` or `revive-all` did.
#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    pub outcome: String,
    pub count: u64,
    #[serde(default)]
    pub scanned: u64,
    /// The cursor of the next call, if there is more to do.
    #[serde(default)]
    pub next: Option<String>,
    /// From `count`: the cursor with which a change reaches no task but those that were counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_counted: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Cancelled {
    pub outcome: String,
    /// JSON in a string, so that no reader rounds a number in it.
    pub payload: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Removed {
    pub outcome: String,
    pub task: Status,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ScheduleRun {
    pub outcome: String,
    /// Of the new task.
    pub id: String,
}
