//! Everything that a queue knows about one id.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::tasks::store::command::system_time;
use crate::tasks::{State, Status};

/// One version of a task.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Job {
    /// Dropped once it is done.
    pub payload: Option<Arc<str>>,
    pub version: u64,
    pub due_ms: u64,
    pub arrival: u64,
    pub attempts: u32,
    pub priority: u8,
    /// It fell due at an earlier due time. Whether this one has come is for the clock to say.
    pub fell_due: bool,
    /// One pointer wide, since few jobs have one.
    pub error: Option<Arc<String>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Record {
    pub job: Job,
    pub phase: Phase,
    /// The done version that `job` followed, which comes back if `job` is cancelled.
    pub earlier: Option<Box<Record>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Phase {
    /// Or due.
    Waiting,
    Leased(Box<Hold>),
    Done {
        forget_ms: u64,
    },
    Dead,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Hold {
    pub token: u64,
    pub until_ms: u64,
    pub max_attempts: u32,
    pub remember_ms: u64,
    pub successor: Option<Job>,
}

/// Due jobs are delivered from the lowest.
pub(super) type Rank = (Reverse<u8>, u64, u64);

impl Job {
    pub fn rank(&self) -> Rank {
        (Reverse(self.priority), self.due_ms, self.arrival)
    }

    pub fn has_fallen_due(&self, now_ms: u64) -> bool {
        self.fell_due || self.due_ms <= now_ms
    }

    fn status(&self, id: &str, state: State) -> Status {
        Status {
            id: id.to_owned(),
            state,
            version: self.version,
            priority: self.priority,
            due: system_time(self.due_ms),
            attempts: self.attempts,
            payload: self.payload.as_deref().map(str::to_owned),
            last_error: self.error.as_deref().cloned(),
            leased_until: None,
            successor: None,
        }
    }
}

impl Record {
    pub fn new(job: Job, phase: Phase) -> Self {
        Self {
            job,
            phase,
            earlier: None,
        }
    }

    /// The job that has yet to run: the waiting one, or a lease's successor.
    pub fn pending(&mut self) -> Option<&mut Job> {
        match &mut self.phase {
            Phase::Waiting => Some(&mut self.job),
            Phase::Leased(hold) => hold.successor.as_mut(),
            Phase::Done { .. } | Phase::Dead => None,
        }
    }

    pub fn state(&self, now_ms: u64) -> State {
        match self.phase {
            Phase::Waiting if self.job.due_ms <= now_ms => State::Due,
            Phase::Waiting => State::Waiting,
            Phase::Leased(_) => State::Leased,
            Phase::Done { .. } => State::Done,
            Phase::Dead => State::Dead,
        }
    }

    pub fn status(&self, id: &str, now_ms: u64) -> Status {
        let mut status = self.job.status(id, self.state(now_ms));
        if let Phase::Leased(hold) = &self.phase {
            status.leased_until = Some(system_time(hold.until_ms));
            let successor = hold.successor.as_ref();
            status.successor = successor.map(|job| Box::new(job.status(id, State::Waiting)));
        }
        status
    }
}
