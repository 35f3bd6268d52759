//! What the calls on schedules give back.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::definition::Definition;
use super::schedule::{END_MS, Missed};
use crate::error::Error;
use crate::tasks::backend::StoredSchedule;
use crate::tasks::millis;
use crate::tasks::model::time::system_time;

/// What [`schedule`](crate::tasks::TaskQueue::schedule) did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scheduled {
    /// No schedule had this name, and it was stored.
    New,
    /// The same schedule and payload were stored already.
    Unchanged,
    /// It was stored in place of a different one.
    Replaced,
    /// It was not stored, because one with a higher version is.
    Outdated,
}

/// One stored schedule. Its times are serialized as those of [`Status`](crate::tasks::Status) are.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScheduleStatus {
    /// Its name.
    pub name: String,
    /// Its period, if it has one.
    #[serde(rename = "every_ms", default, with = "millis::optional_duration")]
    pub every: Option<Duration>,
    /// Its cron expression, if it has one, in capitals and without stray spaces.
    pub cron: Option<String>,
    /// The time zone of that expression.
    pub zone: Option<String>,
    /// Its version.
    pub version: u64,
    /// What it does about missed occurrences.
    pub missed: Missed,
    /// Whether its runs may go side by side.
    #[serde(default)]
    pub overlap: bool,
    /// Whether it is [paused](crate::tasks::TaskQueue::pause_schedule).
    #[serde(default)]
    pub paused: bool,
    /// The raw JSON that each of its tasks gets.
    pub payload: String,
    /// The first occurrence that is not yet a task. It stays in the past while the queue is paused or
    /// has no consumer. `None` if the schedule is paused or has ended.
    #[serde(rename = "next_ms", default, with = "millis::optional_time")]
    pub next: Option<SystemTime>,
    /// The latest occurrence that became a task.
    #[serde(rename = "last_ms", default, with = "millis::optional_time")]
    pub last: Option<SystemTime>,
}

impl ScheduleStatus {
    pub(super) fn of(stored: StoredSchedule) -> Result<Self, Error> {
        let Definition {
            every_ms,
            cron,
            zone,
            version,
            missed,
            overlap,
            payload,
            paused_next_ms,
            ..
        } = Definition::decode(&stored.definition)?;
        Ok(Self {
            name: stored.name,
            every: every_ms.map(Duration::from_millis),
            cron,
            zone,
            version,
            missed,
            overlap,
            paused: paused_next_ms.is_some(),
            payload,
            next: (stored.next_ms < END_MS).then(|| system_time(stored.next_ms)),
            last: stored.last_ms.map(system_time),
        })
    }
}
