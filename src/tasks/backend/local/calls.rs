//! The calls of a local queue, written once for `memory:` and `sqlite:`.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::yield_now;

use super::context::Context;
use super::queue::{CatchingUp, Queue};
use crate::error::{Error, Kind};
use crate::tasks::backend::{
    Answer, Bulk, BulkStep, Claim, Claimed, Decodable, Exported, LeaseId, Observer, QueueChange,
    QueueInfo, QueueStore, SchedulePage, ScheduleQuery, ScheduleWrite, copy_is_unfinished,
};
use crate::tasks::model::{Cancelling, Edit, Edited, Ending, Entry, NewTask, Policy, Record};
use crate::tasks::{Added, Counts, Page, State, Stats, Status};

/// A sleep does not notice the system clock being stepped, so consumers look this often.
pub(super) const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What differs between the local stores: the clock, and how a change is committed.
pub(super) trait Executor: Send + Sync + 'static {
    /// A consumer asks again after at most this long.
    fn longest_wait(&self) -> Duration;

    /// The queue's wake-ups. The store keeps the queue for as long as they are held.
    fn subscribe(
        &self,
        queue: &Arc<QueueId>,
    ) -> impl Future<Output = Result<watch::Receiver<()>, Error>> + Send;

    /// Runs `work` on the queue, commits what it changed, and then reports its events.
    fn run<R: Send + 'static>(
        &self,
        queue: &Arc<QueueId>,
        urgency: Urgency,
        work: impl FnOnce(&mut Queue, &mut Context<'_>) -> R + Send + 'static,
    ) -> impl Future<Output = Result<R, Error>> + Send;

    /// Since 1970.
    fn now(&self) -> Duration;
}

/// Whether a call goes ahead of the others that are waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    Normal,
    Urgent,
}

/// Which queue a call is for, and where its events go.
pub(super) struct QueueId {
    pub name: Arc<str>,
    pub observer: Observer,
}

pub(super) struct LocalQueue<E> {
    executor: Arc<E>,
    id: Arc<QueueId>,
    wake_ups: watch::Receiver<()>,
}

impl<E: Executor> LocalQueue<E> {
    pub async fn open(
        executor: Arc<E>,
        name: &str,
        observer: Observer,
    ) -> Result<Arc<dyn QueueStore>, Error> {
        let name = name.into();
        let id = Arc::new(QueueId { name, observer });
        let wake_ups = executor.subscribe(&id).await?;
        Ok(Arc::new(Self {
            executor,
            id,
            wake_ups,
        }))
    }

    fn run<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Queue, &mut Context<'_>) -> R + Send + 'static,
    ) -> Answer<'_, R> {
        Box::pin(self.executor.run(&self.id, Urgency::Normal, work))
    }

    /// As `run`, for a call that an unfinished copy refuses.
    fn run_change<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Queue, &mut Context<'_>) -> R + Send + 'static,
    ) -> Answer<'_, R> {
        let unless_copying = |queue: &mut Queue, context: &mut Context<'_>| {
            (!queue.is_copying()).then(|| work(queue, context))
        };
        let running = self.executor.run(&self.id, Urgency::Normal, unless_copying);
        Box::pin(async { running.await?.ok_or_else(copy_is_unfinished) })
    }

    /// Changes one id by one rule.
    fn apply<R: Send + 'static>(
        &self,
        id: String,
        rule: impl FnOnce(&mut Entry, &str) -> R + Send + 'static,
    ) -> Answer<'_, R> {
        self.run_change(move |queue, context| {
            queue.apply_to_id(&id, context, |entry| rule(entry, &id))
        })
    }

    /// Applies one rule to a lease's task, and hands it the lease's token.
    fn apply_to_lease(
        &self,
        lease: LeaseId,
        rule: impl FnOnce(&mut Entry, u64) -> bool + Send + 'static,
    ) -> Answer<'_, bool> {
        Box::pin(
            self.executor
                .run(&self.id, Urgency::Urgent, move |queue, context| {
                    queue.apply_to_id(&lease.task, context, |entry| rule(entry, lease.token))
                }),
        )
    }

    /// Repeats `step` until the queue has caught up with the clock. Other calls run in between.
    async fn when_caught_up<R: Send + 'static>(
        &self,
        step: impl FnOnce(&mut Queue, &mut Context<'_>) -> Result<R, CatchingUp> + Copy + Send + 'static,
    ) -> Result<R, Error> {
        loop {
            match self.executor.run(&self.id, Urgency::Normal, step).await? {
                Ok(result) => return Ok(result),
                Err(CatchingUp) => yield_now().await,
            }
        }
    }
}

impl<E: Executor> QueueStore for LocalQueue<E> {
    fn add(&self, tasks: Vec<NewTask>, policy: Policy) -> Answer<'_, Vec<Added>> {
        self.run_change(move |queue, context| queue.add(&tasks, policy, context))
    }

    fn claim(&self, claim: Claim) -> Answer<'_, Claimed> {
        Box::pin(async move {
            let claiming = self.when_caught_up(move |queue, context| queue.claim(claim, context));
            let mut claimed = claiming.await?;
            if let Claimed::Nothing { wait } = &mut claimed {
                *wait = self.executor.longest_wait().min(*wait);
            }
            Ok(claimed)
        })
    }

    fn holds(&self, lease: LeaseId) -> Answer<'_, bool> {
        self.apply_to_lease(lease, Entry::holds)
    }

    fn renew(&self, lease: LeaseId, policy: Policy) -> Answer<'_, bool> {
        self.apply_to_lease(lease, move |entry, token| entry.renew(token, policy))
    }

    fn end_lease(&self, lease: LeaseId, ending: Ending) -> Answer<'_, bool> {
        self.apply_to_lease(lease, move |entry, token| entry.end_lease(token, ending))
    }

    fn cancel(&self, id: String, decodable: Decodable) -> Answer<'_, Cancelling> {
        self.apply(id, move |entry, _| {
            entry.cancel(|json| decodable.known.as_deref() == Some(json) || (decodable.check)(json))
        })
    }

    fn remove(&self, id: String) -> Answer<'_, Option<Status>> {
        self.apply(id, |entry, id| entry.remove(id))
    }

    fn edit(&self, id: String, edit: Edit) -> Answer<'_, Edited> {
        self.apply(id, move |entry, _| entry.edit(edit))
    }

    fn status(&self, id: String) -> Answer<'_, Option<Status>> {
        self.run(move |queue, context| queue.apply_to_id(&id, context, |entry| entry.status(&id)))
    }

    fn counts(&self) -> Answer<'_, Counts> {
        Box::pin(self.when_caught_up(|queue, context| queue.counts(context)))
    }

    fn list(&self, state: State, cursor: Option<String>, limit: usize) -> Answer<'_, Page> {
        Box::pin(async move {
            let first = read_position(cursor)?;
            self.when_caught_up(move |queue, context| queue.list(state, first, limit, context))
                .await
        })
    }

    fn stats(&self) -> Answer<'_, Stats> {
        Box::pin(self.when_caught_up(|queue, context| queue.stats(context)))
    }

    fn info(&self) -> Answer<'_, QueueInfo> {
        self.run(|queue, context| queue.info(context))
    }

    fn change(&self, change: QueueChange) -> Answer<'_, ()> {
        self.run(|queue, context| queue.change(change, context))
    }

    fn bulk(&self, bulk: Bulk, cursor: Option<String>) -> Answer<'_, BulkStep> {
        Box::pin(async move {
            let cursor = cursor.as_deref().map(serde_json::from_str).transpose();
            let cursor = cursor.map_err(bad_cursor)?;
            let step = self.when_caught_up(move |queue, context| queue.bulk(bulk, cursor, context));
            let (count, next) = step.await?;
            let next = next.as_ref().map(serde_json::to_string).transpose();
            let next = next.map_err(bad_cursor)?;
            Ok(BulkStep { count, next })
        })
    }

    fn export(&self, cursor: Option<String>) -> Answer<'_, Exported> {
        Box::pin(async move {
            let first = read_position(cursor)?;
            (self.run(move |queue, context| queue.export(first, context.now))).await
        })
    }

    fn import(&self, records: Vec<(String, Record)>) -> Answer<'_, ()> {
        self.run(|queue, context| queue.import(records, context))
    }

    fn read_schedules(&self, query: ScheduleQuery) -> Answer<'_, SchedulePage> {
        match query {
            ScheduleQuery::Named(_) => {
                self.run_change(|queue, context| queue.read_schedules(query, context))
            }
            _ => self.run(|queue, context| queue.read_schedules(query, context)),
        }
    }

    fn write_schedules(&self, writes: Vec<ScheduleWrite>, policy: Policy) -> Answer<'_, Vec<bool>> {
        self.run(move |queue, context| {
            writes
                .into_iter()
                .map(|write| queue.write_schedule(write, policy, context))
                .collect()
        })
    }

    fn wake_ups(&self) -> watch::Receiver<()> {
        self.wake_ups.clone()
    }

    fn now(&self) -> Duration {
        self.executor.now()
    }
}

fn read_position(cursor: Option<String>) -> Result<usize, Error> {
    (cursor.as_deref().map_or(Ok(0), str::parse)).map_err(bad_cursor)
}

fn bad_cursor(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Kind::InvalidInput.because("bad cursor", error)
}
