//! Everything that a queue knows about one id.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::time::system_time;
use super::{Failures, Headers, users_group};
use crate::tasks::{Filter, State, Status};

/// One version of a task.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Job {
    /// Dropped once it is done.
    pub payload: Option<Arc<str>>,
    /// Dropped with the payload.
    pub headers: Headers,
    pub group: Option<Arc<str>>,
    /// A handle with `ordered_groups` has claimed it, so it holds a place in its group until it is done or dead.
    pub keeps_turn: bool,
    pub version: u64,
    pub due_ms: u64,
    /// Counts up with each add, and breaks ties in the order of delivery.
    pub arrival: u64,
    pub attempts: u32,
    /// How many of its leases have expired in a row, as they do when the process crashes.
    pub expiries: u8,
    pub priority: u8,
    /// It has been claimed, or was due before its due time changed. Either makes it too late to
    /// cancel, whatever `due_ms` says.
    pub fell_due: bool,
    /// The last error. An `Arc<String>` is half as wide as an `Arc<str>`, and few jobs have one.
    pub error: Option<Arc<String>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub job: Job,
    pub phase: Phase,
    /// The done version that `job` followed, which comes back if `job` is cancelled or forgotten.
    pub earlier: Option<Box<Record>>,
    /// Of every version. `earlier` has none of its own.
    pub failures: Failures,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Phase {
    /// Waiting or due. Only the clock tells the two apart, so falling due changes no record.
    Waiting,
    Leased(Box<ActiveLease>),
    Done(Ended),
    Dead(Ended),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ended {
    pub at_ms: u64,
    /// When the record is forgotten.
    pub forget_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    pub instance: Arc<str>,
    pub claimed_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ActiveLease {
    pub token: u64,
    /// `None` if a release before 0.3.0 granted it.
    pub holder: Option<Holder>,
    /// When it was granted or last renewed.
    pub since_ms: u64,
    pub until_ms: u64,
    pub max_attempts: u32,
    pub remember_ms: u64,
    pub keep_dead_ms: u64,
    /// A higher version, which takes over when the lease ends.
    pub successor: Option<Job>,
}

/// Priority, due time and arrival. Among due jobs, the lowest rank is delivered first.
pub type Rank = (Reverse<u8>, u64, u64);

impl Ended {
    /// Later than any real time.
    pub const FOR_EVER_MS: u64 = 1 << 62;

    /// As `forget_ms`, but it also orders the tasks that are kept for ever by when they ended.
    pub fn order_ms(self) -> u64 {
        match self.forget_ms < Self::FOR_EVER_MS {
            true => self.forget_ms,
            false => Self::FOR_EVER_MS + self.at_ms,
        }
    }
}

impl Job {
    pub fn rank(&self) -> Rank {
        (Reverse(self.priority), self.due_ms, self.arrival)
    }

    pub fn has_fallen_due(&self, now_ms: u64) -> bool {
        self.fell_due || self.due_ms <= now_ms
    }

    /// Of the payload and the headers.
    pub fn bytes(&self) -> usize {
        self.payload.as_deref().map_or(0, str::len) + self.headers.bytes()
    }

    fn status(&self, id: &str, state: State, now_ms: u64) -> Status {
        let remaining_ms = match state {
            State::Waiting => self.due_ms.saturating_sub(now_ms),
            _ => 0,
        };
        Status {
            id: id.to_owned(),
            group: users_group(&self.group).map(str::to_owned),
            state,
            version: self.version,
            priority: self.priority,
            due: system_time(self.due_ms),
            remaining: Duration::from_millis(remaining_ms),
            attempts: self.attempts,
            payload: self.payload.as_deref().map(str::to_owned),
            headers: self.headers.to_map(),
            last_error: self.error.as_deref().cloned(),
            failures: Vec::new(),
            instance: None,
            started: None,
            leased_until: None,
            ended: None,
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
            failures: Failures::default(),
        }
    }

    /// What is left once its present version is dropped.
    pub fn into_earlier(self) -> Option<Self> {
        let failures = self.failures;
        self.earlier.map(|done| Self { failures, ..*done })
    }

    pub fn matches(&self, id: &str, filter: &Filter) -> bool {
        let error = self.job.error.as_deref().map_or("", String::as_str);
        (filter.group.is_none() || filter.group == self.job.group)
            && (filter.id_prefix.as_deref()).is_none_or(|prefix| id.starts_with(prefix))
            && (filter.error_contains.as_deref()).is_none_or(|text| error.contains(text))
    }

    /// The job that has yet to run: the waiting one, or a lease's successor.
    pub fn pending(&mut self) -> Option<&mut Job> {
        match &mut self.phase {
            Phase::Waiting => Some(&mut self.job),
            Phase::Leased(lease) => lease.successor.as_mut(),
            Phase::Done(_) | Phase::Dead(_) => None,
        }
    }

    pub fn successor(&self) -> Option<&Job> {
        match &self.phase {
            Phase::Leased(lease) => lease.successor.as_ref(),
            _ => None,
        }
    }

    pub fn last_arrival(&self) -> u64 {
        self.successor().unwrap_or(&self.job).arrival
    }

    /// Of its payloads, headers and failures.
    pub fn bytes(&self) -> usize {
        self.job.bytes() + self.successor().map_or(0, Job::bytes) + self.failures.bytes()
    }

    pub fn is_renewal_of(&self, before: &Self) -> bool {
        matches!((&before.phase, &self.phase), (Phase::Leased(old), Phase::Leased(new))
            if old.token == new.token && old.successor == new.successor)
    }

    pub fn ended(&self) -> Option<Ended> {
        match self.phase {
            Phase::Done(ended) | Phase::Dead(ended) => Some(ended),
            Phase::Waiting | Phase::Leased(_) => None,
        }
    }

    pub fn is_forgotten(&self, now_ms: u64) -> bool {
        self.ended().is_some_and(|ended| ended.forget_ms <= now_ms)
    }

    pub fn state(&self, now_ms: u64) -> State {
        match self.phase {
            Phase::Waiting if self.job.due_ms <= now_ms => State::Due,
            Phase::Waiting => State::Waiting,
            Phase::Leased(_) => State::Leased,
            Phase::Done(_) => State::Done,
            Phase::Dead(_) => State::Dead,
        }
    }

    pub fn status(&self, id: &str, now_ms: u64) -> Status {
        let mut status = self.job.status(id, self.state(now_ms), now_ms);
        status.ended = self.ended().map(|ended| system_time(ended.at_ms));
        status.failures = self.failures.as_slice().to_vec();
        if let Phase::Leased(lease) = &self.phase {
            let holder = lease.holder.as_ref();
            status.instance = holder.map(|holder| holder.instance.to_string());
            status.started = holder.map(|holder| system_time(holder.claimed_ms));
            status.leased_until = Some(system_time(lease.until_ms));
        }
        let waiting = |job: &Job| Box::new(job.status(id, State::Waiting, now_ms));
        status.successor = self.successor().map(waiting);
        status
    }
}
