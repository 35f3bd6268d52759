//! Storing, changing, removing and listing schedules. `queue/schedules.rs` says what each call promises.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::definition::Definition;
use super::draft::{Draft, Room};
use super::rewind::next_occurrence;
use super::schedule::END_MS;
use super::whole_queue::{Pages, write_all};
use super::{Schedule, ScheduleStatus, Scheduled, keeper, runs};
use crate::error::{Error, Kind};
use crate::tasks::backend::{ScheduleQuery, ScheduleWrite, StoredSchedule};
use crate::tasks::handle::Handle;
use crate::tasks::model::time::floor_millis;

/// Leaves room in an id for the `@` and the time, and in a group's name for its prefix.
const MAX_NAME_BYTES: usize = 480;

pub async fn store(
    handle: &Arc<Handle>,
    name: &str,
    schedule: Schedule,
    payload: String,
) -> Result<Scheduled, Error> {
    check_name(name).and(schedule.check())?;
    let definition = Definition::new(&schedule, payload);
    // First, or the keeper could take this change for another instance's.
    (handle.shared.declared).forget_if(&handle.name, name, |old| old.version <= schedule.version);
    let mut began_ms = None;
    let outcome = loop {
        let (stored, now_ms) = read(handle, name).await?;
        let began_ms = *began_ms.get_or_insert(now_ms);
        let Some(stored) = stored else {
            let draft = Draft::new(name, definition.clone(), now_ms);
            match try_replace(handle, draft, &definition, began_ms).await? {
                true => break Scheduled::New,
                false => continue,
            }
        };
        let draft = Draft::of(&stored, now_ms)?;
        if draft.definition.version > definition.version {
            return Ok(Scheduled::Outdated);
        } else if draft.definition.is_same_as(&definition) {
            write_back(handle, &stored).await?;
            break Scheduled::Unchanged;
        } else if try_replace(handle, draft, &definition, began_ms).await? {
            break Scheduled::Replaced;
        }
    };
    if outcome != Scheduled::Unchanged {
        let queue = &handle.name;
        tracing::debug!(queue, schedule = name, ?outcome, "schedule stored");
    }
    keeper::declare(handle, name, &definition);
    Ok(outcome)
}

/// The old definition deals with what was due at `began_ms`, so that none is lost. It may leave what has fallen due
/// since to the new one, or the change might never catch up.
///
/// False if it must be tried again: someone else was first, or more were due than one call can add.
pub(super) async fn try_replace(
    handle: &Handle,
    mut draft: Draft,
    definition: &Definition,
    began_ms: u64,
) -> Result<bool, Error> {
    if draft.is_due() {
        draft.look_at_runs(handle).await?;
        match draft.definition.rule() {
            Ok(old) => draft.advance(&handle.name, &old, &mut Room::of_one_call()),
            Err(_) => {
                // This build knows only the occurrence whose time is stored.
                draft.admit(&handle.name, &[draft.next_ms], true);
                draft.next_ms = END_MS;
            }
        }
        if draft.is_due() && draft.next_ms <= began_ms {
            return draft.commit(handle).await.map(|_| false);
        }
    }
    let rule = definition.rule()?;
    let next_ms = match draft.next_ms <= draft.now_ms {
        // It is paused or behind, and the time since is still to be dealt with.
        true => rule.first_from(draft.next_ms).unwrap_or(END_MS),
        false => next_occurrence(&rule, draft.last_ms, draft.now_ms),
    };
    draft.definition = definition.clone();
    draft.set_next(&rule, next_ms);
    draft.commit(handle).await
}

pub async fn remove(handle: &Handle, name: &str) -> Result<bool, Error> {
    check_name(name)?;
    (handle.shared.declared).forget_if(&handle.name, name, |_| true);
    // Before, so that a call which fails halfway can be repeated while the runs are still listed.
    if let (Some(stored), _) = read(handle, name).await? {
        withdraw_runs(handle, &stored).await?;
    }
    while let (Some(stored), _) = read(handle, name).await? {
        if write_all(handle, vec![ScheduleWrite::removing(&stored)]).await? {
            tracing::debug!(queue = handle.name, schedule = name, "schedule removed");
            // And after, for a run that was added meanwhile.
            return withdraw_runs(handle, &stored).await.map(|()| true);
        }
    }
    Ok(false)
}

async fn withdraw_runs(handle: &Handle, stored: &StoredSchedule) -> Result<(), Error> {
    // A damaged schedule can be removed too.
    let times = match Draft::of(stored, 0) {
        Ok(draft) => draft.runs.times,
        Err(_) => Vec::from_iter(stored.last_ms),
    };
    let ids = Vec::from_iter(times.into_iter().map(|ms| runs::id(&stored.name, ms)));
    runs::withdraw(handle, ids).await
}

pub async fn retain(handle: &Handle, names: HashSet<String>) -> Result<Vec<String>, Error> {
    let (mut removed, mut pages) = (Vec::new(), Pages::of(handle));
    while let Some(page) = pages.next().await? {
        let mut others = Vec::from_iter(page.schedules.into_iter().map(|stored| stored.name));
        others.retain(|name| !names.contains(name));
        let found = try_join_all(others.iter().map(|name| remove(handle, name))).await?;
        let others = others.into_iter().zip(found);
        removed.extend(others.filter_map(|(name, was_found)| was_found.then_some(name)));
    }
    Ok(removed)
}

pub async fn set_paused(handle: &Handle, name: &str, is_paused: bool) -> Result<bool, Error> {
    check_name(name)?;
    while let (Some(stored), now_ms) = read(handle, name).await? {
        let mut draft = Draft::of(&stored, now_ms)?;
        draft.is_paused = is_paused;
        if draft.commit(handle).await? {
            match is_paused {
                true => tracing::warn!(queue = handle.name, schedule = name, "schedule paused"),
                false => tracing::debug!(queue = handle.name, schedule = name, "schedule resumed"),
            }
            return Ok(true);
        }
    }
    Ok(false)
}

pub async fn run_now(handle: &Handle, name: &str) -> Result<Option<String>, Error> {
    check_name(name)?;
    while let (Some(stored), now_ms) = read(handle, name).await? {
        let mut draft = Draft::of(&stored, now_ms)?;
        let latest_ms = draft.runs.times.last().copied().max(draft.last_ms);
        draft.look_at_runs(handle).await?;
        if draft.is_due()
            && let Ok(rule) = draft.definition.rule()
        {
            draft.advance(&handle.name, &rule, &mut Room::of_one_call());
        }
        let ms = (draft.runs.unstarted()).unwrap_or_else(|| draft.add_extra_run(latest_ms));
        if draft.commit(handle).await? {
            return Ok(Some(runs::id(name, ms)));
        }
    }
    Ok(None)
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

fn check_name(name: &str) -> Result<(), Error> {
    match (1..=MAX_NAME_BYTES).contains(&name.len()) {
        true => Ok(()),
        false => Err(Kind::InvalidInput.error(format!(
            "a schedule's name must be 1 to {MAX_NAME_BYTES} bytes"
        ))),
    }
}

/// With the store's time in milliseconds.
pub(super) async fn read(
    handle: &Handle,
    name: &str,
) -> Result<(Option<StoredSchedule>, u64), Error> {
    let query = ScheduleQuery::Named(name.to_owned());
    let mut page = handle.store.read_schedules(query).await?;
    Ok((page.schedules.pop(), floor_millis(page.now)))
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
