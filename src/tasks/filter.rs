//! Choosing some of the tasks in a state.

use std::sync::Arc;

/// Chooses tasks for [`list_where`](super::TaskQueue::list_where), [`count_where`](super::TaskQueue::count_where),
/// [`revive_where`](super::TaskQueue::revive_where) and [`purge_where`](super::TaskQueue::purge_where).
///
/// A task must meet every condition that is set, so the default chooses all. Text is compared exactly, case included, and is
/// never a pattern. Empty text is refused, since it would choose every task by mistake.
///
/// ```
/// use duewheel::tasks::{Error, Filter, TaskQueue};
///
/// async fn after_the_new_certificate(queue: &TaskQueue<String>) -> Result<u64, Error> {
///     queue.revive_where(Filter::default().group("merchant-7").error_contains("TLS")).await
/// }
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Filter {
    pub(super) group: Option<Arc<str>>,
    pub(super) id_prefix: Option<Arc<str>>,
    pub(super) error_contains: Option<Arc<str>>,
}

impl Filter {
    /// Only the tasks of this [group](super::Task::group).
    pub fn group(mut self, name: impl Into<String>) -> Self {
        self.group = Some(name.into().into());
        self
    }

    /// Only the tasks whose ids start with this.
    pub fn id_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.id_prefix = Some(prefix.into().into());
        self
    }

    /// Only the tasks whose [last error](super::Status::last_error) contains this. A done task has none.
    pub fn error_contains(mut self, text: impl Into<String>) -> Self {
        self.error_contains = Some(text.into().into());
        self
    }

    #[cfg(any(feature = "admin", feature = "sqlite"))]
    pub(crate) fn chooses_all(&self) -> bool {
        *self == Self::default()
    }

    /// In the order in which the stores on servers take them.
    #[cfg(any(feature = "redis", feature = "postgres"))]
    pub(super) fn texts(&self) -> [Option<&str>; 3] {
        [&self.group, &self.id_prefix, &self.error_contains].map(Option::as_deref)
    }
}
