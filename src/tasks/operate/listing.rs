//! Finding tasks without their ids.

use std::cmp::Reverse;

use super::take_steps;
use crate::error::{Error, Kind};
use crate::tasks::backend::{Bulk, Listed, MAX_CALL_TASKS};
use crate::tasks::limits::check_filter;
use crate::tasks::model::SCHEDULE_GROUP;
use crate::tasks::{Backlog, Filter, Page, State, TaskQueue};

impl<T> TaskQueue<T> {
    /// Up to `limit` tasks in one state. Start with `None`, then pass each page's [`next`](Page::next) for as long as
    /// the store stays open. A task that does not change meanwhile appears exactly once.
    ///
    /// Done and dead tasks come newest first, except that those which are kept for longer come before the others. The
    /// other states have no promised order.
    ///
    /// # Errors
    ///
    /// [`Error::is_invalid_input`] for a limit of 0 or a malformed cursor.
    pub async fn list(
        &self,
        state: State,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page, Error> {
        self.list_where(state, Filter::default(), cursor, limit)
            .await
    }

    /// As [`list`](Self::list), for the tasks that `filter` chooses. To fill a page it may read every task in that state.
    /// It does so in small steps, between which other calls go on.
    pub async fn list_where(
        &self,
        state: State,
        filter: Filter,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page, Error> {
        let (mut tasks, mut cursor) = (Vec::new(), cursor.map(str::to_owned));
        loop {
            let step = self.list_step(state, &filter, cursor, limit - tasks.len());
            let Page { tasks: found, next } = step.await?.page;
            tasks.extend(found);
            if next.is_none() || tasks.len() >= limit {
                return Ok(Page { tasks, next });
            }
            cursor = next;
            tokio::task::yield_now().await;
        }
    }

    /// The page may be short although more follow.
    pub(crate) async fn list_step(
        &self,
        state: State,
        filter: &Filter,
        cursor: Option<String>,
        limit: usize,
    ) -> Result<Listed, Error> {
        check_filter(filter)?;
        if limit == 0 {
            return Err(Kind::InvalidInput.error("a page's limit must be at least 1"));
        }
        let limit = limit.min(MAX_CALL_TASKS);
        (self
            .handle()
            .store
            .list(state, filter.clone(), cursor, limit))
        .await
    }

    /// How many of the tasks that are in `state` now `filter` chooses. It reads them all, in small steps, and leaves out any
    /// that changes before it is reached. A lease that is renewed meanwhile can count twice.
    pub async fn count_where(&self, state: State, filter: Filter) -> Result<u64, Error> {
        take_steps(self.handle(), Bulk::Count(state, filter)).await
    }

    /// The ten [groups](crate::tasks::Task::group) with the most due tasks, the largest first.
    ///
    /// The counts are exact, but in a large backlog the ten are chosen from a sample, so a group with a small share can be missed.
    /// So can one that has no task among the 125,000 oldest or newest.
    pub async fn backlogs(&self) -> Result<Vec<Backlog>, Error> {
        let mut backlogs = self.handle().store.backlogs().await?;
        backlogs.retain(|backlog| backlog.due > 0 && !backlog.group.starts_with(SCHEDULE_GROUP));
        backlogs.sort_by_cached_key(|backlog| (Reverse(backlog.due), backlog.group.clone()));
        Ok(backlogs)
    }
}
