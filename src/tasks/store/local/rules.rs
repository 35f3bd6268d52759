//! Every transition of one id. `held` is its record, or `None` while the id is free.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use super::record::{Hold, Job, Phase, Record};
use crate::Cancel;
use crate::tasks::store::command::{Action, Edit, Reply, Terms, When, floor_millis};
use crate::tasks::{Added, OnDuplicate};

const EXPIRED: &str = "the lease expired";
const OUT_OF_ATTEMPTS: &str = "out of attempts";

/// Applies what time alone does. This comes before any other rule. True if a lease expired.
pub(super) fn lapse(held: &mut Option<Record>, now_ms: u64) -> bool {
    let Some(record) = held else { return false };
    match record.phase {
        Phase::Done { forget_ms } if forget_ms <= now_ms => *held = None,
        Phase::Leased(ref hold) if hold.until_ms <= now_ms => {
            // Dated from the expiry, so the result is the same however late this runs.
            let expiry = Duration::from_millis(hold.until_ms);
            let same_time = When::At(Duration::from_millis(record.job.due_ms));
            let retry = Action::Retry(same_time, Some(EXPIRED.to_owned()));
            end_lease(record, retry, expiry);
            return true;
        }
        _ => {}
    }
    false
}

pub(super) fn add(
    held: &mut Option<Record>,
    new: Job,
    rule: OnDuplicate,
    terms: Terms,
    now: Duration,
) -> Added {
    let Some(record) = held else {
        *held = Some(Record::new(new, Phase::Waiting));
        return Added::New;
    };
    if let Some(old) = record.pending() {
        return replace_or_keep(old, new, rule, floor_millis(now));
    }
    let is_higher = new.version > record.job.version;
    match record.phase {
        Phase::Leased(ref mut hold) if is_higher => hold.successor = Some(new),
        Phase::Leased(_) => return Added::AlreadyRunning,
        _ if !is_higher => return Added::AlreadyDone,
        Phase::Done { forget_ms } => supersede(record, new, forget_ms),
        _ => supersede(record, new, forget_time(now, terms.remember_ms)),
    }
    Added::New
}

fn replace_or_keep(old: &mut Job, mut new: Job, rule: OnDuplicate, now_ms: u64) -> Added {
    match (new.version.cmp(&old.version), rule) {
        (Ordering::Less, _) | (Ordering::Equal, OnDuplicate::KeepFirst) => return Added::Duplicate,
        (Ordering::Equal, OnDuplicate::KeepBest) if new.rank() > old.rank() => {
            return Added::Duplicate;
        }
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

pub(super) fn claim(record: &mut Record, token: u64, terms: Terms, now: Duration) {
    record.job.attempts = record.job.attempts.saturating_add(1);
    record.job.fell_due = true;
    record.phase = Phase::Leased(Box::new(Hold {
        token,
        until_ms: lease_end(now, terms),
        max_attempts: terms.max_attempts,
        remember_ms: terms.remember_ms,
        successor: None,
    }));
}

pub(super) fn edit(held: &mut Option<Record>, id: &str, edit: Edit, now: Duration) -> Reply {
    let now_ms = floor_millis(now);
    let status = |record: &Record| record.status(id, now_ms);
    let accepted = match edit {
        Edit::Status => return Reply::Status(held.as_ref().map(status)),
        Edit::Remove => return Reply::Status(held.take().as_ref().map(status)),
        Edit::Cancel => return Reply::Cancel(cancel(held, now_ms)),
        Edit::Reschedule(when) => held.as_mut().and_then(Record::pending).map(|job| {
            job.fell_due = job.has_fallen_due(now_ms);
            job.due_ms = when.due_ms(now);
        }),
        Edit::SetPriority(priority) => {
            let job = held.as_mut().and_then(Record::pending);
            job.map(|job| job.priority = priority)
        }
        Edit::Revive => {
            let dead = held.as_mut().filter(|record| record.phase == Phase::Dead);
            dead.map(|record| {
                record.phase = Phase::Waiting;
                record.job.attempts = 0;
                record.job.error = None;
                record.job.due_ms = now_ms;
            })
        }
        Edit::Lease(token, action, terms) => held
            .as_mut()
            .and_then(|record| act(record, token, action, terms, now)),
    };
    Reply::Accepted(accepted.is_some())
}

fn cancel(held: &mut Option<Record>, now_ms: u64) -> Cancel<Arc<str>> {
    let Some(record) = held else {
        return Cancel::NotFound;
    };
    let Some(job) = record.pending().filter(|job| !job.has_fallen_due(now_ms)) else {
        return Cancel::TooLate;
    };
    let payload = job.payload.take().unwrap_or_default();
    match &mut record.phase {
        Phase::Leased(hold) => hold.successor = None,
        _ => *held = record.earlier.take().map(|done| *done),
    }
    Cancel::Cancelled(payload)
}

/// `None` if the token is stale.
fn act(record: &mut Record, token: u64, action: Action, terms: Terms, now: Duration) -> Option<()> {
    match (&mut record.phase, action) {
        (Phase::Leased(hold), _) if hold.token != token => return None,
        (Phase::Leased(hold), Action::Renew) => hold.until_ms = lease_end(now, terms),
        (Phase::Leased(_), ending) => end_lease(record, ending, now),
        _ => return None,
    }
    Some(())
}

fn end_lease(record: &mut Record, ending: Action, now: Duration) {
    let Phase::Leased(hold) = std::mem::replace(&mut record.phase, Phase::Dead) else {
        unreachable!("both callers have matched a lease");
    };
    let forget_ms = forget_time(now, hold.remember_ms);
    if let Some(successor) = hold.successor {
        return supersede(record, successor, forget_ms);
    }
    let job = &mut record.job;
    match ending {
        Action::Retry(when, error) if job.attempts < hold.max_attempts => {
            job.due_ms = when.due_ms(now);
            job.error = error.map(Arc::new).or(job.error.take());
            record.phase = Phase::Waiting;
        }
        Action::Retry(_, error) => {
            let error = error.map(Arc::new).or(job.error.take());
            job.error = error.or_else(|| Some(Arc::new(OUT_OF_ATTEMPTS.to_owned())));
        }
        Action::Bury(reason) => job.error = Some(Arc::new(reason)),
        Action::Ack | Action::Renew => finish(record, forget_ms),
    }
}

fn finish(record: &mut Record, forget_ms: u64) {
    record.job.payload = None;
    record.job.error = None;
    record.phase = Phase::Done { forget_ms };
    record.earlier = None;
}

/// However the old version ended, it counts as done from now on, so it never runs again.
fn supersede(record: &mut Record, new: Job, forget_ms: u64) {
    finish(record, forget_ms);
    let done = std::mem::replace(record, Record::new(new, Phase::Waiting));
    record.earlier = Some(Box::new(done));
}

fn lease_end(now: Duration, terms: Terms) -> u64 {
    When::After(Duration::from_millis(terms.lease_ms)).due_ms(now)
}

fn forget_time(now: Duration, remember_ms: u64) -> u64 {
    floor_millis(now).saturating_add(remember_ms)
}
