//! Storing, removing and listing schedules. `queue/schedules.rs` says what each call promises.

use super::advance::{Batch, occurrence};
use super::definition::Definition;
use super::occurrences::runs_alone;
use super::rewind::next_occurrence;
use super::whole_queue::Pages;
use super::{Schedule, ScheduleStatus, Scheduled};
use crate::error::{Error, Kind};
use crate::tasks::backend::next_token;
use crate::tasks::backend::{ScheduleQuery, ScheduleWrite, StoredSchedule};
use crate::tasks::handle::Handle;
use crate::tasks::model::time::floor_millis;

/// Leaves room in an id for the `@` and the time.
const MAX_NAME_BYTES: usize = 480;

pub async fn store(
    handle: &Handle,
    name: &str,
    schedule: Schedule,
    payload: String,
) -> Result<Scheduled, Error> {
    check_name(name).and(schedule.check())?;
    let mut definition = Definition::new(&schedule, payload);
    loop {
        let (stored, now_ms) = read(handle, name).await?;
        let outcome = match stored
            .as_ref()
            .map(|stored| Definition::decode(&stored.definition))
            .transpose()?
        {
            None => Scheduled::New,
            Some(old) if old.version > definition.version => return Ok(Scheduled::Outdated),
            Some(old) if old.is_same_as(&definition) => Scheduled::Unchanged,
            Some(_) => Scheduled::Replaced,
        };
        if let (Scheduled::Unchanged, Some(stored)) = (outcome, &stored) {
            return write_back(handle, stored).await.map(|()| outcome);
        }
        let replace = |write: &mut ScheduleWrite| {
            let last_ms = write.new.as_ref().and_then(|old| old.last_ms);
            let next_ms = next_occurrence(&schedule.rule, last_ms, now_ms);
            definition.utc_offset_s = schedule.rule.utc_offset_s(next_ms);
            write.new = Some(StoredSchedule {
                name: name.to_owned(),
                revision: next_token(),
                next_ms,
                last_ms,
                definition: definition.encode(),
            });
        };
        if try_change(handle, name, stored, now_ms, replace).await? {
            tracing::debug!(
                queue = handle.name,
                schedule = name,
                ?outcome,
                "schedule stored"
            );
            return Ok(outcome);
        }
    }
}

pub async fn remove(handle: &Handle, name: &str) -> Result<bool, Error> {
    check_name(name)?;
    while let (stored @ Some(_), now_ms) = read(handle, name).await? {
        if try_change(handle, name, stored, now_ms, |write| write.new = None).await? {
            tracing::debug!(queue = handle.name, schedule = name, "schedule removed");
            return Ok(true);
        }
    }
    Ok(false)
}

pub async fn list(handle: &Handle) -> Result<Vec<ScheduleStatus>, Error> {
    let (mut all, mut pages) = (Vec::new(), Pages::of(handle));
    while let Some(page) = pages.next().await? {
        for stored in page.schedules {
            all.push(ScheduleStatus::of(stored)?);
        }
    }
    Ok(all)
}

#[cfg(feature = "admin")]
pub async fn page(handle: &Handle, after: String) -> Result<(Vec<ScheduleStatus>, bool), Error> {
    let query = ScheduleQuery::After(after);
    let page = handle.store.read_schedules(query).await?;
    let statuses = page.schedules.into_iter().map(ScheduleStatus::of);
    Ok((statuses.collect::<Result<_, _>>()?, page.has_more))
}

#[cfg(feature = "admin")]
pub async fn run_now(handle: &Handle, name: &str) -> Result<Option<String>, Error> {
    check_name(name)?;
    while let (Some(stored), now_ms) = read(handle, name).await? {
        let payload = Definition::decode(&stored.definition)?.payload.into();
        let task = occurrence(name, now_ms, &payload);
        let mut id = task.id.clone();
        let add = |write: &mut ScheduleWrite| {
            if let Some(overdue) = write.tasks.last() {
                id.clone_from(&overdue.id);
            } else if let Some(new) = &mut write.new
                    // It may have an occurrence at this very millisecond.
                    && new.last_ms != Some(now_ms)
            {
                (new.revision, new.last_ms) = (next_token(), Some(now_ms));
                write.tasks.push(task);
            }
        };
        if try_change(handle, name, Some(stored), now_ms, add).await? {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

fn check_name(name: &str) -> Result<(), Error> {
    match (1..=MAX_NAME_BYTES).contains(&name.len()) {
        true => Ok(()),
        false => Err(Kind::InvalidInput.error(format!(
            "a schedule's name must be 1 to {MAX_NAME_BYTES} bytes"
        ))),
    }
}

/// With the store's time in milliseconds.
async fn read(handle: &Handle, name: &str) -> Result<(Option<StoredSchedule>, u64), Error> {
    let query = ScheduleQuery::Named(name.to_owned());
    let mut page = handle.store.read_schedules(query).await?;
    Ok((page.schedules.pop(), floor_millis(page.now)))
}

/// Makes a change, together with adding the occurrences that were due before it, so that none is lost.
/// False if it must be tried again: someone else was first, or more were due than one call can add.
async fn try_change(
    handle: &Handle,
    name: &str,
    stored: Option<StoredSchedule>,
    now_ms: u64,
    change: impl FnOnce(&mut ScheduleWrite),
) -> Result<bool, Error> {
    let mut batch = Batch::default();
    let next_ms = stored
        .as_ref()
        .and_then(|stored| batch.advance(&handle.name, stored, now_ms).ok());
    let is_caught_up = next_ms.is_none_or(|next_ms| next_ms > now_ms);
    if batch.writes.is_empty() {
        batch.writes.push(ScheduleWrite {
            name: name.to_owned(),
            expected: stored.as_ref().map(|stored| stored.revision),
            new: stored.clone(),
            tasks: Vec::new(),
            as_of_ms: now_ms,
            is_allowed_when_full: false,
        });
    }
    let write = &mut batch.writes[0];
    // The schedule may be what filled the store, and the deploy that changes it must be able to start.
    write.is_allowed_when_full = stored.is_some();
    if is_caught_up {
        change(write);
    }
    if let Some(old) = stored.filter(|old| next_ms.is_none() && old.next_ms <= now_ms) {
        keep_stored_occurrence(&handle.name, &old, write, now_ms);
    }
    Ok(batch.commit(handle).await? && is_caught_up)
}

/// For an overdue schedule whose times this build cannot work out. If the write replaces or removes it,
/// the one occurrence whose time is stored can still run.
fn keep_stored_occurrence(
    queue: &str,
    old: &StoredSchedule,
    write: &mut ScheduleWrite,
    now_ms: u64,
) {
    let (schedule, mut from_ms) = (&old.name, old.next_ms);
    if write.new.as_ref().is_some_and(|new| new.next_ms == from_ms) {
        return;
    }
    if let Ok(definition) = Definition::decode(&old.definition)
        && runs_alone(definition.missed, from_ms, now_ms)
    {
        write
            .tasks
            .push(occurrence(schedule, from_ms, &definition.payload.into()));
        if let Some(new) = &mut write.new {
            new.last_ms = Some(from_ms);
        }
        from_ms += 1;
    }
    tracing::warn!(queue, schedule, from_ms, "missed occurrences will not run");
}

/// Stores a schedule again as it is. On Redis that waits for the replicas, which an earlier call may have
/// failed to do, and mends an index that was lost.
async fn write_back(handle: &Handle, stored: &StoredSchedule) -> Result<(), Error> {
    let writes = vec![ScheduleWrite::over(stored, Some(stored.clone()), 0)];
    let writing = handle.store.write_schedules(writes, handle.policy);
    match writing.await {
        // A service must be able to start on a full store, to drain it.
        Err(error) if !error.is_full() => Err(error),
        _ => Ok(()),
    }
}
