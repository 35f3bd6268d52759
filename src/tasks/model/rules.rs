//! Every change that one id can go through.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use super::record::{ActiveLease, Ended, Holder, Job, Phase, Record};
use super::request::{Cancelling, Edit, Edited, Ending, NewTask, Policy};
use super::time::{MAX_DELAY, When, floor_millis, is_set_back, system_time};
use super::{GroupPolicy, Headers};
use crate::Cancel;
use crate::tasks::{Added, Failure, OnDuplicate, Status};

const LEASE_EXPIRED: &str = "the lease expired";
const OUT_OF_ATTEMPTS: &str = "out of attempts";
/// A task is dead once this many of its leases have expired in a row.
const FATAL_EXPIRIES: u8 = 5;
/// After one crash the tasks run side by side again, so that a restart is not slowed. Suspecting them
/// after two leaves three more crashes before a bystander could die.
const SUSPECT_EXPIRIES: u8 = 2;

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
    /// It failed with an error, and a higher version took over, which keeps that error as its last.
    FailedAndSuperseded,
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
            "failed_and_superseded" => Self::FailedAndSuperseded,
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
        entry.rewind_lease();
        entry.expire_lease();
        entry.forget();
        entry
    }

    /// Drops a done or dead task whose retention is over.
    pub fn forget(&mut self) {
        let now_ms = self.now_ms();
        while let Some(forgotten) = self.record.take_if(|record| record.is_forgotten(now_ms)) {
            self.record = forgotten.into_earlier();
        }
    }

    fn now_ms(&self) -> u64 {
        floor_millis(self.now)
    }

    /// A lease from a clock that has since been set back has its length from now.
    fn rewind_lease(&mut self) {
        let now_ms = self.now_ms();
        if let Some(Phase::Leased(lease)) = self.record.as_mut().map(|record| &mut record.phase)
            && is_set_back(lease.since_ms, now_ms)
        {
            lease.until_ms -= lease.since_ms - now_ms;
            lease.since_ms = now_ms;
        }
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
        let expiries = job.expiries.saturating_add(1);
        self.transitions.push(Transition::Expired);
        self.end_lease_at(retry, expiry, expiries);
    }

    pub fn status(&self, id: &str) -> Option<Status> {
        Some(self.record.as_ref()?.status(id, self.now_ms()))
    }

    /// `arrival` must be higher than any before it in the queue.
    pub fn add(&mut self, task: &NewTask, arrival: u64, policy: Policy) -> Added {
        let now_ms = self.now_ms();
        let mut new = Job {
            payload: Some(task.payload.clone()),
            headers: task.headers.clone(),
            group: task.group.clone(),
            keeps_turn: false,
            version: task.version,
            due_ms: task.when.due_ms(self.now),
            arrival,
            attempts: 0,
            expiries: 0,
            priority: task.priority,
            fell_due: false,
            error: None,
        };
        let Some(record) = &mut self.record else {
            self.record = Some(Record::new(new, Phase::Waiting));
            return Added::New;
        };
        if task.on_duplicate == OnDuplicate::Supersede {
            let stored = record.successor().unwrap_or(&record.job).version;
            new.version = new.version.max(stored.saturating_add(1));
        }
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
    pub fn claim(
        &mut self,
        token: u64,
        instance: Arc<str>,
        policy: Policy,
        groups: GroupPolicy,
    ) -> Option<&Job> {
        let record = self.record.as_mut()?;
        record.job.attempts = record.job.attempts.saturating_add(1);
        record.job.fell_due = true;
        record.job.keeps_turn =
            (record.job.group.as_ref()).is_some_and(|group| groups.of(group).is_ordered);
        record.phase = Phase::Leased(Box::new(ActiveLease {
            token,
            holder: Some(Holder {
                instance,
                claimed_ms: floor_millis(self.now),
            }),
            since_ms: floor_millis(self.now),
            until_ms: lease_end(self.now, policy),
            max_attempts: policy.max_attempts,
            remember_ms: policy.remember_ms,
            keep_dead_ms: policy.keep_dead_ms,
            successor: None,
        }));
        Some(&record.job)
    }

    /// The caller is to get the payload, so a task stays unless that `decodes`.
    pub fn cancel(&mut self, decodes: impl Fn(&str) -> bool) -> Cancelling {
        let now_ms = self.now_ms();
        let Some(record) = &mut self.record else {
            return Cancelling::Answered(Cancel::NotFound);
        };
        let Some(job) = record.pending().filter(|job| !job.has_fallen_due(now_ms)) else {
            return Cancelling::Answered(Cancel::TooLate);
        };
        let payload = job.payload.clone().unwrap_or_default();
        if !decodes(&payload) {
            return Cancelling::Kept(payload);
        }
        match &mut record.phase {
            Phase::Leased(lease) => lease.successor = None,
            _ => self.record = self.record.take().and_then(Record::into_earlier),
        }
        Cancelling::Answered(Cancel::Cancelled(payload))
    }

    /// Frees the id in any state, and gives what was there.
    pub fn remove(&mut self, id: &str) -> Option<Status> {
        let status = self.status(id);
        self.record = None;
        status
    }

    /// Frees the id if its present version is in this group, whatever its successor's.
    pub fn remove_if_in(&mut self, group: &str) -> bool {
        let is_member = |record: &mut Record| record.job.group.as_deref() == Some(group);
        self.record.take_if(is_member).is_some()
    }

    pub fn edit(&mut self, edit: Edit) -> Edited {
        let (now, now_ms) = (self.now, self.now_ms());
        let Some(record) = &mut self.record else {
            return Edited::WrongState;
        };
        if matches!(edit, Edit::Withdraw)
            && record.phase == Phase::Waiting
            && record.job.attempts == 0
        {
            self.record = self.record.take().and_then(Record::into_earlier);
            return Edited::Changed;
        }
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
        if let Phase::Leased(lease) = &self.record.as_ref()?.phase {
            self.end_lease(lease.token, Ending::Release);
        }
        self.record
    }

    /// Whether the lease with this token is in force.
    pub fn holds(&mut self, token: u64) -> bool {
        self.lease(token).is_some()
    }

    /// False if the lease with this token has ended.
    pub fn renew(&mut self, token: u64, policy: Policy) -> bool {
        let span = (self.now_ms(), lease_end(self.now, policy));
        let lease = self.lease(token);
        (lease.map(|lease| (lease.since_ms, lease.until_ms) = span)).is_some()
    }

    /// False if the lease with this token has ended already.
    pub fn end_lease(&mut self, token: u64, ending: Ending) -> bool {
        let is_held = self.holds(token);
        if is_held {
            // A task whose handler came to an end did not crash the process.
            let expiries = match (&ending, &self.record) {
                (Ending::Release, Some(record)) => record.job.expiries,
                _ => 0,
            };
            self.end_lease_at(ending, self.now, expiries);
        }
        is_held
    }

    fn lease(&mut self, token: u64) -> Option<&mut ActiveLease> {
        match &mut self.record.as_mut()?.phase {
            Phase::Leased(lease) if lease.token == token => Some(lease),
            _ => None,
        }
    }

    fn end_lease_at(&mut self, ending: Ending, time: Duration, expiries: u8) {
        let record = self.record.as_mut().expect("the caller found a lease");
        let Phase::Leased(lease) = std::mem::replace(&mut record.phase, Phase::Waiting) else {
            unreachable!("the caller found a lease");
        };
        let kept_for = |length_ms| Ended {
            at_ms: floor_millis(time),
            forget_ms: floor_millis(time).saturating_add(length_ms),
        };
        let error = ending.error();
        if let Some(error) = error {
            record.failures.push(Failure {
                attempt: record.job.attempts,
                at: system_time(floor_millis(time)),
                instance: (lease.holder.as_ref())
                    .map_or("", |holder| &holder.instance)
                    .to_owned(),
                error: error.to_owned(),
            });
        }
        if let Some(mut successor) = lease.successor {
            // An expiry has a transition of its own.
            let failure = error.filter(|_| expiries == 0).map(str::to_owned);
            self.transitions.push(match failure {
                Some(_) => Transition::FailedAndSuperseded,
                None => Transition::Superseded,
            });
            successor.error = failure.map(Arc::new);
            return supersede(record, successor, kept_for(lease.remember_ms));
        }
        let job = &mut record.job;
        job.expiries = expiries;
        match ending {
            Ending::Ack => return finish(record, kept_for(lease.remember_ms)),
            Ending::Retry { when, error } => {
                let error = error.map(Arc::new);
                if job.attempts < lease.max_attempts && expiries < FATAL_EXPIRIES {
                    job.error = error.or(job.error.take());
                    job.due_ms = when.due_ms(time);
                    return self.transitions.push(Transition::Retried);
                }
                // An earlier expiry is not what it died of.
                let earlier = job.error.take().filter(|error| **error != LEASE_EXPIRED);
                let unknown = || Arc::new(OUT_OF_ATTEMPTS.to_owned());
                job.error = Some(error.or(earlier).unwrap_or_else(unknown));
            }
            Ending::Snooze { when } => return give_back(job, when.due_ms(time)),
            Ending::Release => return give_back(job, job.due_ms),
            Ending::Bury { reason } => job.error = Some(Arc::new(reason)),
        }
        job.keeps_turn = false;
        record.phase = Phase::Dead(kept_for(lease.keep_dead_ms));
        self.transitions.push(Transition::Dead);
    }
}

/// A *suspect* is a task whose last two leases expired, or whose last one did and which has one attempt
/// left. Either it or a neighbour may have crashed the process, and running it alone shows which.
pub fn is_suspect(job: &Job, policy: Policy) -> bool {
    let is_last = job.attempts.saturating_add(1) >= policy.max_attempts;
    job.expiries >= SUSPECT_EXPIRIES || (job.expiries > 0 && is_last)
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
            new.expiries = old.expiries;
            new.keeps_turn = old.keeps_turn && new.group == old.group;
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
    record.job.expiries = 0;
    record.job.error = None;
    record.job.due_ms = now_ms;
}

fn finish(record: &mut Record, ended: Ended) {
    record.job.payload = None;
    record.job.headers = Headers::default();
    record.job.error = None;
    record.job.keeps_turn = false;
    record.phase = Phase::Done(ended);
    record.earlier = None;
}

/// However the old version ended, it counts as done from now on, so that it never runs again.
fn supersede(record: &mut Record, new: Job, ended: Ended) {
    finish(record, ended);
    let mut done = std::mem::replace(record, Record::new(new, Phase::Waiting));
    record.failures = std::mem::take(&mut done.failures);
    record.earlier = Some(Box::new(done));
}

fn lease_end(now: Duration, policy: Policy) -> u64 {
    When::After(Duration::from_millis(policy.lease_ms)).due_ms(now)
}
