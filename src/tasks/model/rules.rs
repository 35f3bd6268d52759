//! Every change that one id can go through.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use super::Headers;
use super::record::{ActiveLease, Ended, Job, Phase, Record};
use super::request::{Edit, Edited, Ending, NewTask, Policy};
use super::time::{MAX_DELAY, When, floor_millis};
use crate::Cancel;
use crate::tasks::{Added, OnDuplicate, Status};

const LEASE_EXPIRED: &str = "the lease expired";
const OUT_OF_ATTEMPTS: &str = "out of attempts";

/// Something that happened to a task and that the result of the call does not show.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transition {
    /// Its lease ran out. One of the other transitions follows.
    Expired,
    /// An attempt failed, and it waits for another.
    Retried,
    /// It was buried, or its last attempt failed.
    Dead,
    /// A higher version took over from it, at the end of its lease or while it was dead.
    Superseded,
}

impl Transition {
    /// By the name that the stores on servers give it.
    #[cfg(any(feature = "redis", feature = "postgres"))]
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name {
            "expired" => Self::Expired,
            "retried" => Self::Retried,
            "dead" => Self::Dead,
            "superseded" => Self::Superseded,
            _ => return None,
        })
    }
}

/// One id at one moment. A store loads the record, calls a rule, and saves the record.
pub struct Entry {
    /// `None` while the id is free.
    pub record: Option<Record>,
    /// In the order in which they happened.
    pub transitions: Vec<Transition>,
    /// Since 1970.
    now: Duration,
}

impl Entry {
    /// Applies what time alone does: a lease expires, and a done or dead task is forgotten. So no
    /// rule ever sees a record that is out of date, and a store needs no background work to be correct.
    pub fn new(record: Option<Record>, now: Duration) -> Self {
        let mut entry = Self {
            record,
            transitions: Vec::new(),
            now,
        };
        entry.expire_lease();
        let now_ms = entry.now_ms();
        while let Some(forgotten) = entry.record.take_if(|record| record.is_forgotten(now_ms)) {
            entry.record = forgotten.earlier.map(|done| *done);
        }
        entry
    }

    fn now_ms(&self) -> u64 {
        floor_millis(self.now)
    }

    fn expire_lease(&mut self) {
        let Some(Record {
            job,
            phase: Phase::Leased(lease),
            ..
        }) = &self.record
        else {
            return;
        };
        if lease.until_ms > self.now_ms() {
            return;
        }
        let retry = Ending::Retry {
            // Keeping its due time keeps its place in the order.
            when: When::At(Duration::from_millis(job.due_ms)),
            error: Some(LEASE_EXPIRED.to_owned()),
        };
        // Dated from the expiry, so that the result is the same however late this runs.
        let expiry = Duration::from_millis(lease.until_ms);
        self.transitions.push(Transition::Expired);
        self.end_lease_at(retry, expiry);
    }

    pub fn status(&self, id: &str) -> Option<Status> {
        Some(self.record.as_ref()?.status(id, self.now_ms()))
    }

    /// `arrival` must be higher than any before it in the queue.
    pub fn add(&mut self, task: &NewTask, arrival: u64, policy: Policy) -> Added {
        let now_ms = self.now_ms();
        let new = Job {
            payload: Some(task.payload.clone()),
            headers: task.headers.clone(),
            version: task.version,
            due_ms: task.when.due_ms(self.now),
            arrival,
            attempts: 0,
            priority: task.priority,
            fell_due: false,
            error: None,
        };
        let Some(record) = &mut self.record else {
            self.record = Some(Record::new(new, Phase::Waiting));
            return Added::New;
        };
        if let Some(old) = record.pending() {
            return replace_or_keep(old, new, task.on_duplicate, now_ms);
        }
        let is_higher = new.version > record.job.version;
        match record.phase {
            Phase::Leased(ref mut lease) if is_higher => lease.successor = Some(new),
            Phase::Leased(_) => return Added::AlreadyRunning,
            _ if !is_higher => return Added::AlreadyDone,
            Phase::Done(ended) => supersede(record, new, ended),
            Phase::Dead(Ended { at_ms, .. }) => {
                let forget_ms = now_ms.saturating_add(policy.remember_ms);
                supersede(record, new, Ended { at_ms, forget_ms });
                self.transitions.push(Transition::Superseded);
            }
            Phase::Waiting => unreachable!("a waiting job is pending"),
        }
        Added::New
    }

    /// Leases a task that the store has found to be first among the due ones.
    pub fn claim(&mut self, token: u64, policy: Policy) -> Option<&Job> {
        let record = self.record.as_mut()?;
        record.job.attempts = record.job.attempts.saturating_add(1);
        record.job.fell_due = true;
        record.phase = Phase::Leased(Box::new(ActiveLease {
            token,
            until_ms: lease_end(self.now, policy),
            max_attempts: policy.max_attempts,
            remember_ms: policy.remember_ms,
            keep_dead_ms: policy.keep_dead_ms,
            successor: None,
        }));
        Some(&record.job)
    }

    /// Gives the payload if the task was cancelled.
    pub fn cancel(&mut self) -> Cancel<Arc<str>> {
        let now_ms = self.now_ms();
        let Some(record) = &mut self.record else {
            return Cancel::NotFound;
        };
        let Some(job) = record.pending().filter(|job| !job.has_fallen_due(now_ms)) else {
            return Cancel::TooLate;
        };
        let payload = job.payload.take().unwrap_or_default();
        match &mut record.phase {
            Phase::Leased(lease) => lease.successor = None,
            _ => self.record = record.earlier.take().map(|done| *done),
        }
        Cancel::Cancelled(payload)
    }

    /// Frees the id in any state, and gives what was there.
    pub fn remove(&mut self, id: &str) -> Option<Status> {
        let status = self.status(id);
        self.record = None;
        status
    }

    pub fn edit(&mut self, edit: Edit) -> Edited {
        let (now, now_ms) = (self.now, self.now_ms());
        let Some(record) = &mut self.record else {
            return Edited::WrongState;
        };
        let is_dead = matches!(record.phase, Phase::Dead(_));
        match (edit, record.pending()) {
            (Edit::Reschedule(when), Some(job)) => {
                job.fell_due = job.has_fallen_due(now_ms);
                job.due_ms = when.due_ms(now);
            }
            (Edit::SetPriority(priority), Some(job)) => job.priority = priority,
            (Edit::Postpone { by_ms }, Some(job)) if job.due_ms > now_ms => {
                if job.due_ms + by_ms > now_ms + floor_millis(MAX_DELAY) {
                    return Edited::TooFar;
                }
                job.due_ms += by_ms;
            }
            (Edit::Revive, None) if is_dead => revive(record, now_ms),
            _ => return Edited::WrongState,
        }
        Edited::Changed
    }

    /// The record as another store is to receive it. No lease can move, so one is given back.
    pub fn export(mut self) -> Option<Record> {
        if let Phase::Leased(_) = self.record.as_ref()?.phase {
            self.end_lease_at(Ending::Release, self.now);
        }
        self.record
    }

    /// Takes an exported record in place of this one, unless this one's version is higher.
    pub fn import(&mut self, record: Record) {
        let is_higher = |own: &Record| own.job.version > record.job.version;
        if !self.record.as_ref().is_some_and(is_higher) {
            self.record = Some(record);
        }
    }

    /// Whether the lease with this token is in force.
    pub fn holds(&mut self, token: u64) -> bool {
        self.lease(token).is_some()
    }

    /// False if the lease with this token has ended.
    pub fn renew(&mut self, token: u64, policy: Policy) -> bool {
        let until_ms = lease_end(self.now, policy);
        let lease = self.lease(token);
        lease.map(|lease| lease.until_ms = until_ms).is_some()
    }

    /// False if the lease with this token has ended already.
    pub fn end_lease(&mut self, token: u64, ending: Ending) -> bool {
        let is_held = self.holds(token);
        if is_held {
            self.end_lease_at(ending, self.now);
        }
        is_held
    }

    fn lease(&mut self, token: u64) -> Option<&mut ActiveLease> {
        match &mut self.record.as_mut()?.phase {
            Phase::Leased(lease) if lease.token == token => Some(lease),
            _ => None,
        }
    }

    fn end_lease_at(&mut self, ending: Ending, time: Duration) {
        let record = self.record.as_mut().expect("the caller found a lease");
        let Phase::Leased(lease) = std::mem::replace(&mut record.phase, Phase::Waiting) else {
            unreachable!("the caller found a lease");
        };
        let kept_for = |length_ms| Ended {
            at_ms: floor_millis(time),
            forget_ms: floor_millis(time).saturating_add(length_ms),
        };
        if let Some(successor) = lease.successor {
            supersede(record, successor, kept_for(lease.remember_ms));
            return self.transitions.push(Transition::Superseded);
        }
        let job = &mut record.job;
        match ending {
            Ending::Ack => return finish(record, kept_for(lease.remember_ms)),
            Ending::Retry { when, error } => {
                job.error = error.map(Arc::new).or(job.error.take());
                if job.attempts < lease.max_attempts {
                    job.due_ms = when.due_ms(time);
                    return self.transitions.push(Transition::Retried);
                }
                (job.error).get_or_insert_with(|| Arc::new(OUT_OF_ATTEMPTS.to_owned()));
            }
            Ending::Snooze { when } => return give_back(job, when.due_ms(time)),
            Ending::Release => return give_back(job, job.due_ms),
            Ending::Bury { reason } => job.error = Some(Arc::new(reason)),
        }
        record.phase = Phase::Dead(kept_for(lease.keep_dead_ms));
        self.transitions.push(Transition::Dead);
    }
}

/// A *suspect* is a task whose next attempt is its last, and whose latest failure was an expired
/// lease. Either it or a neighbour may have crashed the process, and running it alone shows which.
pub fn is_suspect(job: &Job, policy: Policy) -> bool {
    job.attempts.saturating_add(1) >= policy.max_attempts
        && job
            .error
            .as_deref()
            .is_some_and(|error| error == LEASE_EXPIRED)
}

fn give_back(job: &mut Job, due_ms: u64) {
    job.attempts = job.attempts.saturating_sub(1);
    job.due_ms = due_ms;
}

/// Decides between a new job and the one that is waiting under the same id.
fn replace_or_keep(old: &mut Job, mut new: Job, rule: OnDuplicate, now_ms: u64) -> Added {
    match (new.version.cmp(&old.version), rule) {
        (Ordering::Less, _) | (Ordering::Equal, OnDuplicate::KeepFirst) => return Added::Duplicate,
        (Ordering::Equal, OnDuplicate::KeepBest) if new.rank() > old.rank() => {
            return Added::Duplicate;
        }
        // The same version is the same work, so it gains no attempts and no new chance to cancel.
        (Ordering::Equal, _) => {
            new.attempts = old.attempts;
            new.fell_due = old.has_fallen_due(now_ms);
            new.error = old.error.take();
        }
        (Ordering::Greater, _) => {}
    }
    *old = new;
    Added::Replaced
}

fn revive(record: &mut Record, now_ms: u64) {
    record.phase = Phase::Waiting;
    record.job.attempts = 0;
    record.job.error = None;
    record.job.due_ms = now_ms;
}

fn finish(record: &mut Record, ended: Ended) {
    record.job.payload = None;
    record.job.headers = Headers::default();
    record.job.error = None;
    record.phase = Phase::Done(ended);
    record.earlier = None;
}

/// However the old version ended, it counts as done from now on, so that it never runs again.
fn supersede(record: &mut Record, new: Job, ended: Ended) {
    finish(record, ended);
    let done = std::mem::replace(record, Record::new(new, Phase::Waiting));
    record.earlier = Some(Box::new(done));
}

fn lease_end(now: Duration, policy: Policy) -> u64 {
    When::After(Duration::from_millis(policy.lease_ms)).due_ms(now)
}
