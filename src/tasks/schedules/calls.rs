//! Storing, listing, removing and copying schedules.

use serde::Serialize;

use super::advance::Batch;
use super::definition::Definition;
use super::schedule::END_MS;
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
/// Marks a schedule that a copy wrote and nothing has changed since. No other revision is so low.
const COPIED: u64 = 1;

impl<T> TaskQueue<T> {
    /// Stores a schedule under `name`, which is any text of 1 to 480 bytes. Each of its occurrences
    /// becomes one ordinary task with this payload, the id `NAME@UNIX_MS`, and that time as its due time.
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
        let definition = Definition::new(&schedule, payload::encode(&payload, handle.max_payload)?);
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
                Some(old) if old.is_same_as(&definition) => return Ok(Scheduled::Unchanged),
                Some(_) => Scheduled::Replaced,
            };
            let replace = |write: &mut ScheduleWrite| {
                let last_ms = write.new.as_ref().and_then(|old| old.last_ms);
                // After the last occurrence too, in case the clock was set back.
                let next_ms = schedule
                    .rule
                    .first_from(now_ms.max(last_ms.unwrap_or(0)) + 1);
                write.new = Some(StoredSchedule {
                    name: name.to_owned(),
                    revision: next_token(),
                    next_ms: next_ms.unwrap_or(END_MS),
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
    /// that are due already still do.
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

    /// The queue's schedules, sorted by name.
    pub async fn schedules(&self) -> Result<Vec<ScheduleStatus>, Error> {
        let (mut all, mut pages) = (Vec::new(), Pages::of(self.handle()));
        while let Some(page) = pages.next().await? {
            for stored in page {
                all.push(ScheduleStatus::of(stored)?);
            }
        }
        Ok(all)
    }

    /// Adds an extra occurrence that is due now, and gives its id. `None` if there is no such schedule.
    #[cfg(feature = "admin")]
    pub(crate) async fn run_schedule(&self, name: &str) -> Result<Option<String>, Error> {
        check_name(name)?;
        while let (Some(stored), now_ms) = read(self.handle(), name).await? {
            let payload = Definition::decode(&stored.definition)?.payload.into();
            let task = super::advance::occurrence(name, now_ms, &payload);
            let id = task.id.clone();
            let add = |write: &mut ScheduleWrite| {
                // Otherwise it has an occurrence at this very millisecond.
                if let Some(new) = write.new.as_mut().filter(|new| new.last_ms != Some(now_ms)) {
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
            new: stored,
            tasks: Vec::new(),
        });
    }
    if is_caught_up {
        change(&mut batch.writes[0]);
    }
    Ok(batch.commit(handle, Caller::User).await? && is_caught_up)
}

/// A queue's schedules in order of name, a page at a time.
struct Pages<'a> {
    handle: &'a Handle,
    /// `None` after the last page.
    after: Option<String>,
}

impl<'a> Pages<'a> {
    fn of(handle: &'a Handle) -> Self {
        Self {
            handle,
            after: Some(String::new()),
        }
    }

    async fn next(&mut self) -> Result<Option<Vec<StoredSchedule>>, Error> {
        let Some(after) = self.after.take() else {
            return Ok(None);
        };
        let page = self
            .handle
            .store
            .read_schedules(ScheduleQuery::After(after), Caller::User)
            .await?;
        self.after = page
            .schedules
            .last()
            .filter(|_| page.has_more)
            .map(|last| last.name.clone());
        Ok(Some(page.schedules))
    }
}

/// For deleting a queue. Unlike `unschedule`, it adds no task.
pub async fn remove_all(handle: &Handle) -> Result<(), Error> {
    remove_if(handle, |_| true).await
}

async fn remove_if(
    handle: &Handle,
    is_chosen: impl Fn(&StoredSchedule) -> bool,
) -> Result<(), Error> {
    let mut pages = Pages::of(handle);
    while let Some(page) = pages.next().await? {
        let mut batch = Batch::default();
        let chosen = page.iter().filter(|stored| is_chosen(stored));
        batch
            .writes
            .extend(chosen.map(|stored| ScheduleWrite::over(stored, None)));
        if !batch.commit(handle, Caller::User).await? {
            // A consumer has advanced one of them meanwhile.
            pages.after = Some(String::new());
        }
    }
    Ok(())
}

/// First drops what an interrupted copy wrote. A schedule of the target's own stays only if its version
/// is higher, as it would if the source's instances had called `schedule` there.
pub async fn copy_all(from: &Handle, to: &Handle) -> Result<(), Error> {
    remove_if(to, |stored| stored.revision == COPIED).await?;
    let version = |stored: &StoredSchedule| {
        Definition::decode(&stored.definition)
            .map(|it| it.version)
            .ok()
    };
    let mut pages = Pages::of(from);
    while let Some(page) = pages.next().await? {
        let write = |stored: &StoredSchedule, own: Option<StoredSchedule>| ScheduleWrite {
            expected: own.map(|own| own.revision),
            ..ScheduleWrite::over(
                stored,
                Some(StoredSchedule {
                    revision: COPIED,
                    ..stored.clone()
                }),
            )
        };
        let put = |writes| to.store.write_schedules(writes, to.policy, Caller::User);
        if page.is_empty() {
            break;
        }
        let accepted = put(Vec::from_iter(
            page.iter().map(|stored| write(stored, None)),
        ))
        .await?;
        for (stored, mut is_settled) in page.iter().zip(accepted) {
            while !is_settled {
                let (own, _) = read(to, &stored.name).await?;
                is_settled = own.as_ref().and_then(version) > version(stored)
                    || put(vec![write(stored, own)]).await?[0];
            }
        }
    }
    Ok(())
}
