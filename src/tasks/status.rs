//! What inspection shows.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::millis;
use crate::error::{Error, Kind};

/// Where a task is in its life. As text it is its name in lower case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// Its due time has not come.
    Waiting,
    /// It can be claimed, once its group allows that.
    Due,
    /// A consumer has it.
    Leased,
    /// It was acknowledged, and its id is still remembered.
    Done,
    /// It was buried, ran out of attempts or kept crashing. It stays until it is revived or
    /// removed, or for [`keep_dead`](super::Options::keep_dead).
    Dead,
}

impl State {
    const ALL: [Self; 5] = [
        Self::Waiting,
        Self::Due,
        Self::Leased,
        Self::Done,
        Self::Dead,
    ];

    /// The stores on servers use these names too.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Due => "due",
            Self::Leased => "leased",
            Self::Done => "done",
            Self::Dead => "dead",
        }
    }

    pub(super) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|state| state.name() == name)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for State {
    type Err = Error;

    /// Reads a state's name in any case, with or without spaces around it.
    fn from_str(text: &str) -> Result<Self, Error> {
        Self::from_name(&text.trim().to_ascii_lowercase()).ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            Kind::InvalidInput.error(format!("unknown state {text:?}: expected one of {known}"))
        })
    }
}

/// One task, as it was when the store answered.
///
/// Serialized, each time or duration is whole milliseconds, and its name ends in `_ms`. A time
/// counts from 1970.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// Its id.
    pub id: String,
    /// Its [group](super::Task::group).
    #[serde(default)]
    pub group: Option<String>,
    /// Where it is in its life.
    pub state: State,
    /// Its version.
    pub version: u64,
    /// Its priority.
    pub priority: u8,
    /// When it is or last was due.
    #[serde(rename = "due_ms", with = "millis::time")]
    pub due: SystemTime,
    /// How long it has yet to wait, on the store's clock. It is zero in any state but `Waiting`.
    #[serde(rename = "remaining_ms", with = "millis::duration")]
    pub remaining: Duration,
    /// How often this version has been claimed.
    pub attempts: u32,
    /// The raw JSON. A done task keeps none.
    pub payload: Option<String>,
    /// Its [headers](super::Task::header). A done task keeps none.
    pub headers: BTreeMap<String, String>,
    /// Why it is dead, or why an attempt last failed if that is known.
    pub last_error: Option<String>,
    /// The last ten attempts of this id that failed, oldest first. They stay through revivals, success and higher
    /// versions, until the id is free. [`retry_after`](super::Lease::retry_after) has no error, and is not listed.
    #[serde(default)]
    pub failures: Vec<Failure>,
    /// The [instance](super::Store::instance) that holds the lease, if it is leased.
    #[serde(default)]
    pub instance: Option<String>,
    /// When that instance claimed it.
    #[serde(rename = "started_ms", default, with = "millis::optional_time")]
    pub started: Option<SystemTime>,
    /// When the lease ends, if it is leased.
    #[serde(rename = "leased_until_ms", default, with = "millis::optional_time")]
    pub leased_until: Option<SystemTime>,
    /// When it became done or dead. For a task that ended under release 0.1.0, it is the time at
    /// which its store was upgraded.
    #[serde(rename = "ended_ms", default, with = "millis::optional_time")]
    pub ended: Option<SystemTime>,
    /// A higher version that is held until the lease ends. Its state is always `Waiting`.
    pub successor: Option<Box<Status>>,
}

impl Status {
    /// Of the parts that can be large.
    pub(crate) fn bytes(&self) -> usize {
        let headers = self.headers.iter().flat_map(|(name, value)| [name, value]);
        let texts = headers.chain(&self.payload).chain(&self.last_error);
        let texts = texts.chain(self.failures.iter().map(|failure| &failure.error));
        texts.map(String::len).sum::<usize>() + self.successor.as_deref().map_or(0, Self::bytes)
    }
}

/// An attempt that ended in an error, was buried, or outlasted its lease. Its time is serialized as those of [`Status`] are.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// Which [attempt](super::Lease::attempt) it was. A revived task and a higher version count from 1 again.
    pub attempt: u32,
    /// When it ended, on the store's clock.
    #[serde(rename = "at_ms", with = "millis::time")]
    pub at: SystemTime,
    /// The [instance](super::Store::instance) that made it. It is empty if that was of a release before 0.3.0.
    pub instance: String,
    /// The first 1 KiB of its error.
    pub error: String,
}

/// One running [`Worker`](super::Worker), from [`Store::workers`](super::Store::workers). Its time is serialized as
/// those of [`Status`] are.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerStatus {
    /// The name of its queue.
    pub queue: String,
    /// The [instance](super::Store::instance) that runs it.
    pub instance: String,
    /// How many handlers it may run at once.
    pub concurrency: usize,
    /// How many were running at `last_seen`.
    pub running: usize,
    /// When its instance last reported, on the store's clock.
    #[serde(rename = "last_seen_ms", with = "millis::time")]
    pub last_seen: SystemTime,
}

/// A group's due tasks, from [`TaskQueue::backlogs`](super::TaskQueue::backlogs).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backlog {
    /// The group's name.
    pub group: String,
    /// How many of its tasks are due.
    pub due: u64,
}

/// How many ids are in each state. An id with a successor counts once, as leased.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Not yet due.
    pub waiting: u64,
    /// Ready to be claimed.
    pub due: u64,
    /// With a consumer.
    pub leased: u64,
    /// Acknowledged and still remembered.
    pub done: u64,
    /// Buried, out of attempts, or kept crashing.
    pub dead: u64,
}

impl Counts {
    #[cfg(feature = "admin")]
    pub(crate) fn of(&self, state: State) -> u64 {
        match state {
            State::Waiting => self.waiting,
            State::Due => self.due,
            State::Leased => self.leased,
            State::Done => self.done,
            State::Dead => self.dead,
        }
    }

    pub(crate) fn total(&self) -> u64 {
        self.waiting + self.due + self.leased + self.done + self.dead
    }

    /// In the order of the fields, as the stores on servers give them.
    #[cfg(any(feature = "redis", feature = "postgres"))]
    pub(crate) fn from_array([waiting, due, leased, done, dead]: [u64; 5]) -> Self {
        Self {
            waiting,
            due,
            leased,
            done,
            dead,
        }
    }
}

/// How a queue is doing, from [`TaskQueue::stats`](super::TaskQueue::stats). Its times are
/// serialized as those of [`Status`] are.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// How many ids are in each state.
    pub counts: Counts,
    /// Whether a count above 10,000 is an estimate. That happens only on PostgreSQL.
    pub estimated: bool,
    /// Whether it is [paused](super::TaskQueue::pause).
    pub paused: bool,
    /// Whether a [copy](super::Store::copy_to) into it is unfinished, which stops claims and changes.
    pub copying: bool,
    /// How long ago the oldest due task fell due, whatever its priority. An occurrence of a schedule
    /// counts too, until it has become a task. Zero if nothing is due.
    #[serde(rename = "lag_ms", with = "millis::duration")]
    pub lag: Duration,
    /// When the next waiting task falls due. Tasks that are due already do not count.
    #[serde(rename = "next_due_ms", default, with = "millis::optional_time")]
    pub next_due: Option<SystemTime>,
}

impl Stats {
    #[cfg(feature = "admin")]
    pub(crate) fn exact_count(&self, state: State) -> Option<u64> {
        Some(self.counts.of(state)).filter(|&count| !self.estimated || count <= 10_000)
    }
}

/// One page of [`TaskQueue::list`](super::TaskQueue::list).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Page {
    /// As many as were asked for, unless this is the last page, which may be empty.
    pub tasks: Vec<Status>,
    /// The cursor of the next page, or `None` after the last. It is opaque, and safe in a URL.
    pub next: Option<String>,
}
