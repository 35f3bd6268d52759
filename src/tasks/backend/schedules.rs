//! The arguments and results of the two calls on schedules.

use std::sync::Arc;
use std::time::Duration;

use super::MAX_CALL_BYTES;
use crate::tasks::model::NewTask;

/// A page holds at most this many schedules, and about [`MAX_CALL_BYTES`].
pub const MAX_PAGE_SCHEDULES: usize = 128;
/// The writes of one call add about this many tasks at most.
pub const MAX_SCHEDULE_TASKS: usize = 128;

#[derive(Clone, PartialEq, Eq)]
pub struct StoredSchedule {
    pub name: String,
    /// Differs after each change. It is from 1 to 2⁵³.
    pub revision: u64,
    /// The first occurrence that is not yet a task.
    pub next_ms: u64,
    pub last_ms: Option<u64>,
    /// JSON, which the store does not read.
    pub definition: Arc<str>,
}

pub enum ScheduleQuery {
    Named(String),
    /// A page of those whose names are greater, in the order of their bytes.
    After(String),
    /// A page of those whose `next_ms` is after `after_ms` and has come, in order of that time and then of
    /// name, without the first `skip`. There are none during a pause or a copy.
    ///
    /// If none has come, `memory:` gives the one that comes first.
    Due {
        after_ms: u64,
        skip: usize,
    },
}

pub struct SchedulePage {
    pub schedules: Vec<StoredSchedule>,
    /// It may be true although the next page is empty.
    pub has_more: bool,
    /// The store's time, since 1970.
    pub now: Duration,
    /// The latest `as_of_ms` that the queue's schedules were written with.
    pub written_ms: u64,
}

impl SchedulePage {
    pub fn empty(now: Duration, written_ms: u64) -> Self {
        Self {
            schedules: Vec::new(),
            has_more: false,
            now,
            written_ms,
        }
    }

    /// False if the page was full.
    pub fn push(&mut self, stored: StoredSchedule) -> bool {
        let bytes: usize = (self.schedules.iter().map(|stored| stored.definition.len())).sum();
        self.has_more = self.schedules.len() == MAX_PAGE_SCHEDULES || bytes >= MAX_CALL_BYTES;
        self.schedules.extend((!self.has_more).then_some(stored));
        !self.has_more
    }
}

/// It takes effect wholly, or not at all if the schedule's revision is not the expected one.
pub struct ScheduleWrite {
    pub name: String,
    /// `None` if there must be no schedule of this name.
    pub expected: Option<u64>,
    /// `None` removes it.
    pub new: Option<StoredSchedule>,
    /// To add, as `add` does. They have only an id, a payload, a time and perhaps a group.
    pub tasks: Vec<NewTask>,
    /// The time from which `new` was worked out.
    pub as_of_ms: u64,
    /// Whether Redis takes it past `maxmemory`.
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub is_allowed_when_full: bool,
}

impl ScheduleWrite {
    pub fn removing(old: &StoredSchedule) -> Self {
        Self::over(old, None, 0)
    }

    pub fn over(old: &StoredSchedule, new: Option<StoredSchedule>, as_of_ms: u64) -> Self {
        Self {
            as_of_ms,
            name: old.name.clone(),
            expected: Some(old.revision),
            is_allowed_when_full: new.is_none(),
            new,
            tasks: Vec::new(),
        }
    }
}
