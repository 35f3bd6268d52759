//! The arguments of the rules. They have been checked against the limits already.

use std::sync::Arc;

use super::time::When;
use crate::tasks::OnDuplicate;

/// A task to add, with its payload as JSON.
pub struct NewTask {
    pub id: String,
    pub payload: Arc<str>,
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
}

/// A change to a task that the task's state may rule out.
#[derive(Clone, Copy)]
pub enum Edit {
    Reschedule(When),
    SetPriority(u8),
    Revive,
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
}

impl Edit {
    /// For logs.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Reschedule(_) => "reschedule",
            Self::SetPriority(_) => "set_priority",
            Self::Revive => "revive",
        }
    }
}

impl Ending {
    /// For logs, and to recognise a repeated call.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ack => "ack",
            Self::Retry { .. } => "retry",
            Self::Bury { .. } => "bury",
        }
    }
}
