//! Listing, deleting and copying all of a queue's schedules.

use crate::error::Error;
use crate::tasks::backend::{SchedulePage, ScheduleQuery, ScheduleWrite, StoredSchedule};
use crate::tasks::handle::Handle;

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

    pub async fn next(&mut self) -> Result<Option<SchedulePage>, Error> {
        let Some(after) = self.after.take() else {
            return Ok(None);
        };
        let query = ScheduleQuery::After(after);
        let page = self.handle.store.read_schedules(query).await?;
        let last = page.schedules.last().filter(|_| page.has_more);
        self.after = last.map(|last| last.name.clone());
        Ok(Some(page))
    }
}

/// For deleting a queue. Unlike `unschedule`, it leaves their runs.
pub async fn remove_all(handle: &Handle) -> Result<(), Error> {
    let mut pages = Pages::of(handle);
    while let Some(page) = pages.next().await? {
        let writes = Vec::from_iter(page.schedules.iter().map(ScheduleWrite::removing));
        if !write_all(handle, writes).await? {
            // A consumer has advanced one of them meanwhile.
            pages.after = Some(String::new());
        }
    }
    Ok(())
}

/// Into a queue that has none.
pub async fn copy_all(from: &Handle, to: &Handle) -> Result<(), Error> {
    let mut pages = Pages::of(from);
    while let Some(page) = pages.next().await? {
        let create = |stored: &StoredSchedule| ScheduleWrite {
            expected: None,
            ..ScheduleWrite::over(stored, Some(stored.clone()), page.written_ms)
        };
        let writes = Vec::from_iter(page.schedules.iter().map(create));
        write_all(to, writes).await?;
    }
    Ok(())
}

/// False if a write was refused because someone else had changed its schedule first.
pub(super) async fn write_all(handle: &Handle, writes: Vec<ScheduleWrite>) -> Result<bool, Error> {
    if writes.is_empty() {
        return Ok(true);
    }
    let accepted = handle.store.write_schedules(writes, handle.policy).await?;
    Ok(!accepted.contains(&false))
}
