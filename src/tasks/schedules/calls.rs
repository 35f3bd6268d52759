//! `TaskQueue`'s calls on schedules.

use serde::Serialize;

use super::advance::{Batch, occurrence};
use super::definition::Definition;
use super::occurrences::runs_alone;
use super::rewind::next_occurrence;
use super::whole_queue::Pages;
use super::{Schedule, ScheduleStatus, Scheduled};
use crate::client::payload;
use crate::error::{Error, Kind};
use crate::tasks::TaskQueue;
use crate::tasks::backend::{Caller, ScheduleQuery, ScheduleWrite, StoredSchedule};
use crate::tasks::claims::next_token;
use crate::tasks::handle::Handle;
use crate::tasks::model::time::floor_millis;

/// Leaves room in an id for the `@` and the time.
const MAX_NAME_BYTES: usize = 480;

impl<T> TaskQueue<T> {
    /// Stores a schedule under `name`, which is any text of 1 to 480 bytes. Each of its occurrences
    /// becomes one ordinary task with this payload, the id `NAME@UNIX_MS`, and that time as its due time.
    /// A retry moves the due time, so read the occurrence's own time from the id.
    ///
    /// Call it at start-up in every instance. The same schedule and payload change nothing. Different
    /// ones take effect from the next occurrence, unless their [version](Schedule::version) is lower.
    /// Any consumer or worker of the queue keeps its schedules going, and so does [`claim`](Self::claim).
    ///
    /// ```
    /// use duewheel::tasks::{Options, Schedule, Scheduled, Store};
    /// use futures::StreamExt;
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), duewheel::tasks::Error> {
    /// let queue = Store::open("memory:").await?.queue("reports", Options::default()).await?;
    /// let hourly = Schedule::every(Duration::from_secs(3600));
    /// assert_eq!(queue.schedule("sales", hourly, ()).await?, Scheduled::New);
    ///
    /// let lease = queue.consumer().next().await.unwrap()?;
    /// assert!(lease.id().starts_with("sales@"));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::is_invalid_input`] for a name, a period or a payload that is outside the limits.
    /// [`Error::is_incompatible`] if what is stored under the name is damaged: `unschedule` it first.
    pub async fn schedule(
        &self,
        name: &str,
        schedule: Schedule,
        payload: T,
    ) -> Result<Scheduled, Error>
    where
        T: Serialize,
    {
        check_name(name).and(schedule.check())?;
        let handle = self.handle();
        let mut definition =
            Definition::new(&schedule, payload::encode(&payload, handle.max_payload)?);
        drop(payload);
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
                    queue = self.name(),
                    schedule = name,
                    ?outcome,
                    "schedule stored"
                );
                return Ok(outcome);
            }
        }
    }

    /// Removes a schedule, and returns `false` if there was none. No later occurrence runs, but those
    /// that are due already become tasks, even while the queue is paused.
    ///
    /// An instance that calls [`schedule`](Self::schedule) afterwards stores it again.
    pub async fn unschedule(&self, name: &str) -> Result<bool, Error> {
        check_name(name)?;
        while let (stored @ Some(_), now_ms) = read(self.handle(), name).await? {
            if try_change(self.handle(), name, stored, now_ms, |write| {
                write.new = None
            })
            .await?
            {
                tracing::debug!(queue = self.name(), schedule = name, "schedule removed");
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The queue's schedules, sorted by name. It fails with [`Error::is_incompatible`] if one is damaged.
    pub async fn schedules(&self) -> Result<Vec<ScheduleStatus>, Error> {
        let (mut all, mut pages) = (Vec::new(), Pages::of(self.handle()));
        while let Some(page) = pages.next().await? {
            for stored in page.schedules {
                all.push(ScheduleStatus::of(stored)?);
            }
        }
        Ok(all)
    }

    /// One page of the schedules whose names follow `after`, and whether more may follow those.
    #[cfg(feature = "admin")]
    pub(crate) async fn schedules_after(
        &self,
        after: String,
    ) -> Result<(Vec<ScheduleStatus>, bool), Error> {
        let query = ScheduleQuery::After(after);
        let page = (self.handle().store.read_schedules(query, Caller::User)).await?;
        let statuses = page.schedules.into_iter().map(ScheduleStatus::of);
        Ok((statuses.collect::<Result<_, _>>()?, page.has_more))
    }

    /// Adds an extra occurrence that is due now, and gives its id. If one was overdue, that is added instead.
    /// `None` if there is no such schedule.
    #[cfg(feature = "admin")]
    pub(crate) async fn run_schedule(&self, name: &str) -> Result<Option<String>, Error> {
        check_name(name)?;
        while let (Some(stored), now_ms) = read(self.handle(), name).await? {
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
            if try_change(self.handle(), name, Some(stored), now_ms, add).await? {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }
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
    let mut page = handle.store.read_schedules(query, Caller::User).await?;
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
    Ok(batch.commit(handle, Caller::User).await? && is_caught_up)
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
    let writing = handle
        .store
        .write_schedules(writes, handle.policy, Caller::User);
    match writing.await {
        // A service must be able to start on a full store, to drain it.
        Err(error) if !error.is_full() => Err(error),
        _ => Ok(()),
    }
}
