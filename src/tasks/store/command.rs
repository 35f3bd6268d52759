//! What a store is asked, and what it answers. Times are milliseconds since 1970.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::tasks::{Added, Counts, OnDuplicate, Page, State, Status};
use crate::{Cancel, payload};

/// A hundred years, leap days included.
pub(crate) const FURTHEST: Duration = Duration::from_secs(36_525 * 24 * 60 * 60);
/// As a time or a length: for ever.
pub(crate) const NEVER: u64 = u64::MAX;
/// One command carries at most this many tasks, so that it never holds a store for long.
pub(crate) const STEP_TASKS: usize = 256;
/// An add of several tasks carries at most this many bytes of payload.
pub(crate) const STEP_BYTES: usize = 1 << 20;

pub(crate) enum Command {
    Add(Vec<NewTask>, Terms),
    /// At most this many.
    Claim(usize, Terms),
    Edit(String, Edit),
    Counts,
    List {
        state: State,
        cursor: Option<String>,
        limit: usize,
    },
}

/// A command about one id.
pub(crate) enum Edit {
    Status,
    Cancel,
    Remove,
    Reschedule(When),
    SetPriority(u8),
    Revive,
    /// With the lease's token.
    Lease(u64, Action, Terms),
}

#[derive(Clone)]
pub(crate) enum Action {
    Renew,
    Ack,
    /// With the error, if there is one to record.
    Retry(When, Option<String>),
    Bury(String),
}

pub(crate) enum Reply {
    Added(Vec<Added>),
    Claimed(Vec<Claim>),
    /// Nothing is due. Ask again after this long, or when the bell rings.
    Idle(Duration),
    Cancel(Cancel<Arc<str>>),
    Accepted(bool),
    Status(Option<Status>),
    Counts(Counts),
    /// It may be short although more follow.
    Page(Page),
    /// The store spent its step on catching up with the clock: send the command again.
    Behind(Command),
}

pub(crate) struct NewTask {
    pub id: String,
    pub payload: Arc<str>,
    pub when: When,
    pub priority: u8,
    pub version: u64,
    pub on_duplicate: OnDuplicate,
}

/// The options that a store needs. A lease keeps those of its claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Terms {
    pub lease_ms: u64,
    pub max_attempts: u32,
    pub remember_ms: u64,
}

pub(crate) struct Claim {
    pub id: Arc<str>,
    pub token: u64,
    pub payload: Arc<str>,
    pub version: u64,
    pub priority: u8,
    pub attempt: u32,
    pub due_ms: u64,
    /// The lease began no later than this. `None` if the reply cannot have waited to be read.
    pub granted: Option<Instant>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum When {
    After(Duration),
    /// Since 1970.
    At(Duration),
}

impl When {
    /// A future time rounds up, so that it is never early. Any other is due at once.
    pub fn due_ms(self, now: Duration) -> u64 {
        let time = match self {
            Self::After(delay) => now + delay,
            Self::At(time) => time,
        };
        if time > now {
            ceil_millis(time)
        } else {
            floor_millis(time)
        }
    }
}

impl Action {
    pub fn bury(reason: String) -> Self {
        Self::Bury(payload::shorten(reason))
    }
}

impl Edit {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Cancel => "cancel",
            Self::Remove => "remove",
            Self::Reschedule(_) => "reschedule",
            Self::SetPriority(_) => "set_priority",
            Self::Revive => "revive",
            Self::Lease(_, Action::Renew, _) => "renew",
            Self::Lease(_, Action::Ack, _) => "ack",
            Self::Lease(_, Action::Retry(..), _) => "retry",
            Self::Lease(_, Action::Bury(_), _) => "bury",
        }
    }
}

pub(crate) fn floor_millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

pub(crate) fn ceil_millis(time: Duration) -> u64 {
    floor_millis(time + Duration::from_nanos(999_999))
}

pub(crate) fn system_time(millis: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis)
}

/// The system clock, since 1970.
pub(crate) fn system_now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}
