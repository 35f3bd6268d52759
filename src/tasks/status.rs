//! What inspection shows.

use std::time::SystemTime;

/// Where a task is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// Its due time has not come.
    Waiting,
    /// It can be claimed.
    Due,
    /// A consumer has it.
    Leased,
    /// It was acknowledged, and its id is still remembered.
    Done,
    /// It was buried or ran out of attempts, and stays until it is revived or removed.
    Dead,
}

/// The names that the stores on servers give the states.
#[cfg(any(feature = "redis", feature = "postgres"))]
impl State {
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
        let all = [
            Self::Waiting,
            Self::Due,
            Self::Leased,
            Self::Done,
            Self::Dead,
        ];
        all.into_iter().find(|state| state.name() == name)
    }
}

/// One task, as it was when the store answered.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Its id.
    pub id: String,
    /// Where it is in its life.
    pub state: State,
    /// Its version.
    pub version: u64,
    /// Its priority.
    pub priority: u8,
    /// When it is or last was due.
    pub due: SystemTime,
    /// How often this version has been claimed.
    pub attempts: u32,
    /// The raw JSON. A done task keeps none.
    pub payload: Option<String>,
    /// Why it is dead, or why an attempt last failed if that is known.
    pub last_error: Option<String>,
    /// When the lease ends, if it is leased.
    pub leased_until: Option<SystemTime>,
    /// A higher version that is held until the lease ends. Its state is always `Waiting`.
    pub successor: Option<Box<Status>>,
}

/// How many ids are in each state. An id with a successor counts once, as leased.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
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
    /// Buried or out of attempts.
    pub dead: u64,
}

impl Counts {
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

/// One page of [`TaskQueue::list`](super::TaskQueue::list).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// As many as were asked for, unless this is the last page, which may be empty.
    pub tasks: Vec<Status>,
    /// The cursor of the next page, or `None` after the last. It is opaque, and safe in a URL.
    pub next: Option<String>,
}
