//! The calls of one queue, as work for the writer thread.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::message::{Access, Message};
use super::queue::{Payload, Queue};
use super::rows::Place;
use super::sql::{Result as Outcome, Stop};
use super::{Database, Sqlite, poll_once};
use crate::error::Error;
use crate::tasks::backend::{
    Answer, Bulk, BulkStep, CLOCK_CHECK_INTERVAL, Claim, Claimed, Decodable, Exported, LeaseId,
    Listed, Observer, QueueChange, QueueInfo, QueueStore, Removed, SchedulePage, ScheduleQuery,
    ScheduleWrite, copy_is_unfinished, read_cursor,
};
use crate::tasks::model::{Cancelling, Edit, Edited, Ending, Entry, NewTask, Policy, Record};
use crate::tasks::{Added, Backlog, Counts, Filter, State, Stats, Status};

pub(super) struct SqliteQueue {
    store: Arc<Sqlite>,
    name: Arc<str>,
    observer: Observer,
    wake_ups: watch::Receiver<()>,
}

/// It may be run more than once.
trait Work<R>: Fn(&mut Queue<'_, '_>) -> Outcome<R> + Send + 'static {}
impl<R, W: Fn(&mut Queue<'_, '_>) -> Outcome<R> + Send + 'static> Work<R> for W {}

impl SqliteQueue {
    pub async fn open(
        store: Arc<Sqlite>,
        name: &str,
        observer: Observer,
    ) -> Result<Arc<dyn QueueStore>, Error> {
        let name = Arc::<str>::from(name);
        let subscribe = |responder| Message::Subscribe(name.clone(), responder);
        let wake_ups = store.mailbox.call(subscribe).await?;
        Ok(Arc::new(Self {
            store,
            name,
            observer,
            wake_ups,
        }))
    }

    fn run<R: Send + 'static>(&self, access: Access, work: impl Work<R>) -> Answer<'_, R> {
        let (name, observer) = (self.name.clone(), Some(self.observer.clone()));
        Box::pin(self.store.mailbox.call(move |responder| {
            Message::call(
                access,
                observer,
                move |group| group.on_queue(&name, &work),
                responder,
            )
        }))
    }

    /// As `run`, for a call that an unfinished copy refuses.
    fn run_change<R: Send + 'static>(&self, access: Access, work: impl Work<R>) -> Answer<'_, R> {
        let running = self.run(access, move |queue| match queue.row.listing.copy_marker {
            Some(_) => Ok(None),
            None => work(queue).map(Some),
        });
        Box::pin(async { running.await?.ok_or_else(copy_is_unfinished) })
    }

    /// Changes one id by one rule.
    fn apply<R: Send + 'static>(
        &self,
        id: String,
        payload: Payload,
        rule: impl Fn(&mut Entry, &str) -> R + Send + 'static,
    ) -> Answer<'_, R> {
        self.run_change(Access::Writes, move |queue| {
            queue.apply(&id, payload, |entry| rule(entry, &id))
        })
    }

    /// Applies one rule to a lease's task, and hands it the lease's token.
    fn apply_to_lease(
        &self,
        access: Access,
        LeaseId { task, token, .. }: LeaseId,
        rule: impl Fn(&mut Entry, u64) -> bool + Send + 'static,
    ) -> Answer<'_, bool> {
        self.run(access, move |queue| {
            queue.apply(&task, Payload::Unused, |entry| rule(entry, token))
        })
    }

    /// Repeats `step` until the queue has caught up with the clock. Other calls run in between.
    async fn when_caught_up<R: Send + 'static>(
        &self,
        step: impl Work<R> + Clone,
    ) -> Result<R, Error> {
        loop {
            let step = step.clone();
            let stepping = self.run(Access::Reads, move |queue| match step(queue) {
                Err(Stop::Again(after)) => Ok(Err(after)),
                outcome => outcome.map(Ok),
            });
            match stepping.await? {
                Ok(result) => return Ok(result),
                Err(Duration::ZERO) => yield_now().await,
                Err(after) => sleep(after).await,
            }
        }
    }
}

impl QueueStore for SqliteQueue {
    fn add(&self, tasks: Vec<NewTask>, policy: Policy) -> Answer<'_, Vec<Added>> {
        self.run_change(Access::Writes, move |queue| queue.add(&tasks, policy))
    }

    fn claim(&self, claim: Claim) -> Answer<'_, Claimed> {
        Box::pin(async move {
            let mut claimed = self
                .when_caught_up(move |queue| queue.claim(&claim))
                .await?;
            if let Claimed::Nothing { wait } = &mut claimed {
                *wait = CLOCK_CHECK_INTERVAL.min(*wait);
            }
            Ok(claimed)
        })
    }

    fn holds(&self, lease: LeaseId) -> Answer<'_, bool> {
        self.apply_to_lease(Access::Reads, lease, Entry::holds)
    }

    fn renew(&self, lease: LeaseId, policy: Policy) -> Answer<'_, bool> {
        self.apply_to_lease(Access::OnLease, lease, move |entry, token| {
            entry.renew(token, policy)
        })
    }

    fn end_lease(&self, lease: LeaseId, ending: Ending) -> Answer<'_, bool> {
        self.apply_to_lease(Access::OnLease, lease, move |entry, token| {
            entry.end_lease(token, ending.clone())
        })
    }

    fn cancel(&self, id: String, decodable: Decodable) -> Answer<'_, Cancelling> {
        self.apply(id, Payload::Needed, move |entry, _| {
            entry.cancel(|json| decodable.accepts(json))
        })
    }

    fn remove(&self, id: String) -> Answer<'_, Option<Status>> {
        self.apply(id, Payload::Needed, |entry, id| entry.remove(id))
    }

    fn remove_from_group(&self, group: String) -> Answer<'_, Removed> {
        let step = self.when_caught_up(move |queue| match queue.row.listing.copy_marker {
            Some(_) => Ok(None),
            None => queue.remove_from_group(&group).map(Some),
        });
        Box::pin(async { step.await?.ok_or_else(copy_is_unfinished) })
    }

    fn edit(&self, id: String, edit: Edit) -> Answer<'_, Edited> {
        self.apply(id, Payload::Unused, move |entry, _| entry.edit(edit))
    }

    fn status(&self, id: String) -> Answer<'_, Option<Status>> {
        self.run(Access::Reads, move |queue| {
            queue.apply(&id, Payload::Needed, |entry| entry.status(&id))
        })
    }

    fn counts(&self) -> Answer<'_, Counts> {
        Box::pin(async { Ok(self.stats().await?.counts) })
    }

    fn list(
        &self,
        state: State,
        filter: Filter,
        cursor: Option<String>,
        limit: usize,
    ) -> Answer<'_, Listed> {
        Box::pin(async move {
            let after = read_cursor(cursor.as_deref())?.map(Place::from_numbers);
            self.when_caught_up(move |queue| queue.list_tasks(state, &filter, after, limit))
                .await
        })
    }

    fn backlogs(&self) -> Answer<'_, Vec<Backlog>> {
        Box::pin(async {
            let mut backlogs = Vec::new();
            // A call for each, so that others run in between.
            for group in self
                .when_caught_up(|queue| queue.commonest_due_groups())
                .await?
            {
                backlogs.push(
                    self.run(Access::Reads, move |queue| queue.backlog(&group))
                        .await?,
                );
            }
            Ok(backlogs)
        })
    }

    fn stats(&self) -> Answer<'_, Stats> {
        Box::pin(async {
            let (stats, were_counts_old) = self.when_caught_up(|queue| queue.stats()).await?;
            if were_counts_old {
                // Not awaited, so that a look depends on neither the lock nor room on the disk.
                let _ = poll_once(self.run(Access::Writes, |queue| queue.store_counts()));
            }
            Ok(stats)
        })
    }

    fn info(&self) -> Answer<'_, QueueInfo> {
        self.run(Access::Reads, |queue| Ok(queue.info()))
    }

    fn change(&self, change: QueueChange) -> Answer<'_, ()> {
        self.run(Access::Writes, move |queue| queue.change(&change))
    }

    fn bulk(&self, bulk: Bulk, cursor: Option<String>) -> Answer<'_, BulkStep> {
        Box::pin(async move {
            if let Bulk::Clear { last_arrival } = bulk {
                let after = cursor.unwrap_or_default();
                return self
                    .when_caught_up(move |queue| queue.clear(last_arrival, &after))
                    .await;
            }
            let cursor = read_cursor(cursor.as_deref())?;
            self.when_caught_up(move |queue| queue.bulk(&bulk, cursor))
                .await
        })
    }

    fn export(&self, cursor: Option<String>) -> Answer<'_, Exported> {
        self.run(Access::Reads, move |queue| {
            queue.export(cursor.as_deref().unwrap_or_default())
        })
    }

    fn import(&self, records: Vec<(String, Record)>) -> Answer<'_, ()> {
        self.run(Access::Writes, move |queue| queue.import(&records))
    }

    fn read_schedules(&self, query: ScheduleQuery) -> Answer<'_, SchedulePage> {
        match query {
            ScheduleQuery::Named(_) => {
                self.run_change(Access::Reads, move |queue| queue.read_schedules(&query))
            }
            _ => self.run(Access::Reads, move |queue| queue.read_schedules(&query)),
        }
    }

    fn write_schedules(&self, writes: Vec<ScheduleWrite>, policy: Policy) -> Answer<'_, Vec<bool>> {
        self.run(Access::Writes, move |queue| {
            (writes
                .iter()
                .map(|write| queue.write_schedule(write, policy)))
            .collect()
        })
    }

    fn wake_ups(&self) -> watch::Receiver<()> {
        self.wake_ups.clone()
    }

    fn sqlite_database(&self) -> Option<&Database> {
        Some(&self.store.database)
    }
}
