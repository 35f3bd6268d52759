//! What is added to a queue, and what can come of it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

/// A payload, the id that it runs under, and when.
///
/// ```
/// use duewheel::tasks::{OnDuplicate, Task};
/// use std::time::Duration;
///
/// let task = Task::new("order-17", "2 books")
///     .after(Duration::from_secs(30 * 60))
///     .priority(9)
///     .on_duplicate(OnDuplicate::Replace);
/// ```
#[derive(Debug, Clone)]
#[must_use = "a task does nothing until it is added to a queue"]
pub struct Task<T> {
    pub(super) id: String,
    pub(super) payload: T,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) group: Option<String>,
    pub(super) time: Time,
    pub(super) priority: u8,
    pub(super) version: u64,
    pub(super) on_duplicate: OnDuplicate,
}

/// A due time that has not been checked against the limits.
#[derive(Debug, Clone, Copy)]
pub(super) enum Time {
    After(Duration),
    At(SystemTime),
}

impl<T> Task<T> {
    /// A task that is due at once, with priority 0 and version 0. The id is any text of 1 to 512
    /// bytes.
    pub fn new(id: impl Into<String>, payload: T) -> Self {
        Self {
            id: id.into(),
            payload,
            headers: BTreeMap::new(),
            group: None,
            time: Time::After(Duration::ZERO),
            priority: 0,
            version: 0,
            on_duplicate: OnDuplicate::default(),
        }
    }

    /// Makes it due this long after it is added, by the store's clock: at most 100 years.
    pub fn after(mut self, delay: Duration) -> Self {
        self.time = Time::After(delay);
        self
    }

    /// Makes it due at a time from 1970 to 100 years ahead. A past time keeps its place in the
    /// order.
    pub fn at(mut self, time: SystemTime) -> Self {
        self.time = Time::At(time);
        self
    }

    /// Among due tasks, a higher priority goes first. It never makes a task early.
    pub fn priority(mut self, priority: u8) -> Self {
        self.priority = priority;
        self
    }

    /// A higher version replaces a waiting one, and runs although the id has run before.
    pub fn version(mut self, version: u64) -> Self {
        self.version = version;
        self
    }

    /// Puts it in a group, such as its order, its user or its merchant. The name is any text of 1 to 512 bytes.
    ///
    /// By default a group runs one task at a time: see [`Options::group_concurrency`](super::Options::group_concurrency).
    /// Groups take turns. Within a priority, a group's next task goes behind all that is due already.
    pub fn group(mut self, name: impl Into<String>) -> Self {
        self.group = Some(name.into());
        self
    }

    /// Sets a header: text that travels beside the payload, such as a `traceparent`. The handler
    /// reads it with [`Lease::header`](super::Lease::header).
    ///
    /// A name is any text but the empty one, and its case counts. Setting it again replaces the
    /// value. `add` refuses more than 32 headers, or more than 8 KiB of names and values.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// What to do if the same id and version is already waiting or due.
    /// [`Supersede`](OnDuplicate::Supersede) applies in every state.
    pub fn on_duplicate(mut self, rule: OnDuplicate) -> Self {
        self.on_duplicate = rule;
        self
    }
}

/// Which to keep of two tasks with one id and version, the first of them waiting or due.
/// `Supersede` applies in any state, at any version.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnDuplicate {
    /// The one that is there.
    #[default]
    KeepFirst,
    /// The new one.
    Replace,
    /// The one with the higher priority, then the earlier due time, then the one that is there.
    KeepBest,
    /// The new one, as if its version were one above the stored one, unless it is higher still. So it runs whether the id
    /// is waiting, leased, done or dead, and can be cancelled until it is due. With a delay, that is debouncing.
    ///
    /// Each add is a new version, so one that is repeated after [`is_unavailable`](super::Error::is_unavailable) can run twice.
    Supersede,
}

/// What [`add`](super::TaskQueue::add) did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Added {
    /// It was stored, and no waiting task made way for it.
    New,
    /// It was stored in place of a waiting or due task.
    Replaced,
    /// It was not stored: the waiting or due task, or the successor, stays.
    Duplicate,
    /// It was not stored: this version or a higher one is leased, and has no successor.
    AlreadyRunning,
    /// It was not stored: this version or a higher one is done or dead.
    AlreadyDone,
}
