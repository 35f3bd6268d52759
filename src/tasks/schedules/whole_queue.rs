//! Listing, deleting and copying all of a queue's schedules.

use super::advance::Batch;
use super::calls::read;
use super::definition::Definition;
use crate::error::Error;
use crate::tasks::backend::{Caller, ScheduleQuery, ScheduleWrite, StoredSchedule};
use crate::tasks::handle::Handle;

/// Marks a schedule that a copy wrote and nothing has changed since. No other revision is so low.
const COPIED: u64 = 1;

/// A queue's schedules in order of name, a page at a time.
pub(super) struct Pages<'a> {
    handle: &'a Handle,
    /// `None` after the last page.
    after: Option<String>,
}

impl<'a> Pages<'a> {
    pub fn of(handle: &'a Handle) -> Self {
        Self {
            handle,
            after: Some(String::new()),
        }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<StoredSchedule>>, Error> {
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

/// First drops what an interrupted copy wrote. A schedule of the target's own stays if its version is
/// higher, as it would if the source's instances had called `schedule` there. So does one of the same version
/// that has run more recently, or a copy that was repeated by mistake would run its occurrences again.
pub async fn copy_all(from: &Handle, to: &Handle) -> Result<(), Error> {
    remove_if(to, |stored| stored.revision == COPIED).await?;
    let rank = |stored: &StoredSchedule| {
        let definition = Definition::decode(&stored.definition).ok()?;
        Some((definition.version, stored.last_ms))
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
                is_settled = own.as_ref().and_then(rank) > rank(stored)
                    || put(vec![write(stored, own)]).await?[0];
            }
        }
    }
    Ok(())
}
