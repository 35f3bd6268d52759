//! The arguments of the rules. They have been checked against the limits already.

use std::sync::Arc;

use super::Headers;
use super::time::When;
use crate::Cancel;
use crate::tasks::OnDuplicate;

/// A task to add, with its payload as JSON.
pub struct NewTask {
    pub id: String,
    pub payload: Arc<str>,
    pub headers: Headers,
    pub group: Option<Arc<str>>,
    pub when: When,
    pub priority: u8,
    pub version: u64,
    pub on_duplicate: OnDuplicate,
}

/// The part of a handle's `Options` that the rules need. A lease keeps the policy of its claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Policy {
    pub lease_ms: u64,
    pub max_attempts: u32,
    /// How long a done id is remembered.
    pub remember_ms: u64,
    /// How long a dead task is kept.
    pub keep_dead_ms: u64,
}

/// A change to a task that the task's state may rule out.
#[derive(Clone, Copy)]
pub enum Edit {
    Reschedule(When),
    Postpone {
        by_ms: u64,
    },
    SetPriority(u8),
    Revive,
    /// Drops a waiting or due task that has used no attempt, as `cancel` would.
    Withdraw,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edited {
    Changed,
    /// The task is absent, or its state rules the edit out.
    WrongState,
    /// The due time would be further ahead than the limit.
    TooFar,
}

/// What came of asking to cancel a task on condition that its payload decodes.
pub enum Cancelling {
    /// With the payload, if it was cancelled.
    Answered(Cancel<Arc<str>>),
    /// It was in time, but it stays, because this payload is not known to decode.
    Kept(Arc<str>),
}

/// What a claim does on reaching a [suspect](super::is_suspect).
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Suspects {
    /// It claims it like any other task.
    Claim,
    /// It stops, so that the worker can make room to run the suspect alone.
    StopBefore,
    /// It goes on to the next task, since another suspect is running.
    PassOver,
}

/// How the holder of a lease ends it.
#[derive(Clone)]
pub enum Ending {
    Ack,
    /// Without an error, the task keeps its last one.
    Retry {
        when: When,
        error: Option<String>,
    },
    Bury {
        reason: String,
    },
    /// The task waits again, and this attempt does not count.
    Snooze {
        when: When,
    },
    /// As `Snooze`, but the task keeps its due time, and so its place in the order.
    Release,
}

impl Edit {
    /// For logs.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Reschedule(_) => "reschedule",
            Self::Postpone { .. } => "postpone",
            Self::SetPriority(_) => "set_priority",
            Self::Revive => "revive",
            Self::Withdraw => "withdraw",
        }
    }
}

/// The stores on servers send it by name.
#[cfg(any(feature = "redis", feature = "postgres"))]
impl Suspects {
    pub fn name(self) -> &'static str {
        match self {
            Self::Claim => "claim",
            Self::StopBefore => "stop",
            Self::PassOver => "pass",
        }
    }
}

impl Ending {
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Retry { error, .. } => error.as_deref(),
            Self::Bury { reason } => Some(reason),
            Self::Ack | Self::Snooze { .. } | Self::Release => None,
        }
    }

    /// For logs, and to recognise a repeated call.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ack => "ack",
            Self::Retry { .. } => "retry",
            Self::Bury { .. } => "bury",
            Self::Snooze { .. } => "snooze",
            Self::Release => "release",
        }
    }
}
