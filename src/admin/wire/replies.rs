//! What the calls answer. A list is generic, so that the program can keep each item's JSON beside it.

use serde::{Deserialize, Serialize};

use super::Failure;
use crate::tasks::{ScheduleStatus, State, Stats, Status};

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
    },
}

impl QueueStats {
    pub fn count(&self, state: State) -> Option<u64> {
        let Self::Read { stats, .. } = self else {
            return None;
        };
        Some(match state {
            State::Waiting => stats.counts.waiting,
            State::Due => stats.counts.due,
            State::Leased => stats.counts.leased,
            State::Done => stats.counts.done,
            State::Dead => stats.counts.dead,
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TaskPage<T = Status> {
    pub tasks: Vec<T>,
    pub next: Option<String>,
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

#[derive(Debug, Serialize, Deserialize)]
pub struct ChangedMany {
    pub outcome: String,
    pub count: u64,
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
