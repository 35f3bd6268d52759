//! What a case is, and what can be seen of it.

use duewheel::Cancel;
use duewheel::tasks::{Added, OnDuplicate, State};

#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub start: Start,
    pub first: Call,
    pub second: Call,
    /// Of both transactions. With `None`, the second call is an ordinary one.
    pub level: Option<Level>,
    pub overlap: Overlap,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Start {
    Absent,
    Waiting,
    /// Waiting at the first call, and due at the second.
    FallingDue,
    Due,
    Leased,
    Done,
    Dead,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Call {
    Add(OnDuplicate),
    AddHigherVersion,
    Cancel,
    Postpone,
    Reschedule,
    Remove,
    Ack,
    /// Never in a transaction.
    Claim,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Level {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

/// What follows the second transaction's snapshot and the first call.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Overlap {
    CallThenCommit,
    CallThenRollback,
    CommitThenCall,
}

/// Each step has its own, so that the task shows which steps made it.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub payload: u32,
    pub hours: u32,
}

pub const START: Arguments = Arguments {
    payload: 0,
    hours: 8,
};
pub const FIRST: Arguments = Arguments {
    payload: 1,
    hours: 3,
};
/// Under `KeepBest` it beats the waiting task, but not the first call's.
pub const SECOND: Arguments = Arguments {
    payload: 2,
    hours: 7,
};

#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Added(Added),
    Cancel(Cancel<u32>),
    /// For an acknowledgement, false means that the lease is lost.
    Applied(bool),
    Removed(Option<Summary>),
    Claimed(Option<u32>),
    Conflict,
    Failed(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Summary {
    pub state: State,
    pub version: u64,
    pub payload: Option<u32>,
    pub attempts: u32,
    /// To the nearest hour, from the start of the case.
    pub due_in_hours: u64,
    pub successor: Option<Box<Summary>>,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub first: Answer,
    pub second: Answer,
    pub left: Option<Summary>,
}

pub struct Seen {
    pub outcome: Outcome,
    /// The second call was seen to wait for a lock of the first transaction.
    pub waited: bool,
}

impl Case {
    pub fn all() -> Vec<Self> {
        use {Level::*, Overlap::*, Start::*};
        let mut cases = Vec::new();
        for start in [Absent, Waiting, FallingDue, Due, Leased, Done, Dead] {
            for level in [
                None,
                Some(ReadCommitted),
                Some(RepeatableRead),
                Some(Serializable),
            ] {
                let mut seconds = start.calls();
                seconds.extend(level.is_none().then_some(Call::Claim));
                for first in start.calls() {
                    for &second in &seconds {
                        let overlaps = [CallThenCommit, CallThenRollback, CommitThenCall];
                        cases.extend(overlaps.map(|overlap| Self {
                            start,
                            first,
                            second,
                            level,
                            overlap,
                        }));
                    }
                }
            }
        }
        cases
    }

    pub fn is_serializable(&self) -> bool {
        self.level == Some(Level::Serializable)
    }

    pub fn first_commits(&self) -> bool {
        self.overlap != Overlap::CallThenRollback
    }
}

impl Start {
    pub fn has_lease(self) -> bool {
        matches!(self, Self::Leased | Self::Done | Self::Dead)
    }

    fn calls(self) -> Vec<Call> {
        let rules = [
            OnDuplicate::KeepFirst,
            OnDuplicate::Replace,
            OnDuplicate::KeepBest,
        ];
        let mut calls = rules.map(Call::Add).to_vec();
        calls.extend([
            Call::AddHigherVersion,
            Call::Cancel,
            Call::Postpone,
            Call::Reschedule,
            Call::Remove,
        ]);
        calls.extend(self.has_lease().then_some(Call::Ack));
        calls
    }
}

impl Answer {
    /// Whether the call that gave it keeps the task until its transaction ends.
    pub fn holds_the_task(&self) -> bool {
        matches!(
            self,
            Self::Added(Added::New | Added::Replaced | Added::Duplicate)
                | Self::Cancel(Cancel::Cancelled(_))
                | Self::Applied(true)
                | Self::Removed(Some(_))
        )
    }
}
