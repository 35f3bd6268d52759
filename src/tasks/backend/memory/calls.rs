//! The calls of one queue.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{coop, yield_now};

use super::Memory;
use super::context::Context;
use super::queue::{CatchingUp, Queue};
use crate::error::Error;
use crate::tasks::backend::{
    Answer, Bulk, BulkStep, Claim, Claimed, Decodable, Exported, LeaseId, Listed, Observer,
    QueueChange, QueueInfo, QueueStore, Removed, SchedulePage, ScheduleQuery, ScheduleWrite,
    copy_is_unfinished, read_cursor,
};
use crate::tasks::model::{Cancelling, Edit, Edited, Ending, Entry, NewTask, Policy, Record};
use crate::tasks::{Added, Backlog, Counts, Filter, State, Stats, Status};

pub(super) struct MemoryQueue {
    store: Arc<Memory>,
    name: String,
    observer: Observer,
    /// The store keeps the queue for as long as these are held.
    wake_ups: watch::Receiver<()>,
}

impl MemoryQueue {
    pub async fn open(
        store: Arc<Memory>,
        name: &str,
        observer: Observer,
    ) -> Result<Arc<dyn QueueStore>, Error> {
        let subscribe = |queue: &mut Queue, _: &mut Context<'_>| queue.wake_ups();
        let (wake_ups, _) =
            store.with_state(|state| state.run(name, store.clock.now(), subscribe))?;
        Ok(Arc::new(Self {
            store,
            name: name.to_owned(),
            observer,
            wake_ups,
        }))
    }

    async fn call<R>(
        &self,
        work: impl FnOnce(&mut Queue, &mut Context<'_>) -> R,
    ) -> Result<R, Error> {
        // No call here ever waits, so a loop of them would otherwise hold the thread.
        coop::consume_budget().await;
        let (result, events) = self.store.with_state(|state| {
            let now = self.store.clock.now();
            let outcome = state.run(&self.name, now, work);
            state.sweep(now);
            outcome
        })?;
        (self.observer)(&events);
        Ok(result)
    }

    fn run<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Queue, &mut Context<'_>) -> R + Send + 'static,
    ) -> Answer<'_, R> {
        Box::pin(self.call(work))
    }

    /// As `run`, for a call that an unfinished copy refuses.
    fn run_change<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Queue, &mut Context<'_>) -> R + Send + 'static,
    ) -> Answer<'_, R> {
        let running =
            self.call(|queue, context| (!queue.is_copying()).then(|| work(queue, context)));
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
        self.run(move |queue, context| {
            queue.apply_to_id(&lease.task, context, |entry| rule(entry, lease.token))
        })
    }

    /// Repeats `step` until the queue has caught up with the clock. Other calls run in between.
    async fn when_caught_up<R: Send + 'static>(
        &self,
        step: impl FnOnce(&mut Queue, &mut Context<'_>) -> Result<R, CatchingUp> + Copy + Send,
    ) -> Result<R, Error> {
        loop {
            match self.call(step).await? {
                Ok(result) => return Ok(result),
                Err(CatchingUp) => yield_now().await,
            }
        }
    }
}

impl QueueStore for MemoryQueue {
    fn add(&self, tasks: Vec<NewTask>, policy: Policy) -> Answer<'_, Vec<Added>> {
        self.run_change(move |queue, context| queue.add(&tasks, policy, context))
    }

    fn claim(&self, claim: Claim) -> Answer<'_, Claimed> {
        Box::pin(async move {
            let claiming = self.when_caught_up(|queue, context| queue.claim(&claim, context));
            let mut claimed = claiming.await?;
            if let Claimed::Nothing { wait } = &mut claimed {
                *wait = self.store.longest_wait().min(*wait);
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
            entry.cancel(|json| decodable.accepts(json))
        })
    }

    fn remove(&self, id: String) -> Answer<'_, Option<Status>> {
        self.apply(id, |entry, id| entry.remove(id))
    }

    fn remove_from_group(&self, group: String) -> Answer<'_, Removed> {
        self.run_change(move |queue, context| queue.remove_from_group(&group, context))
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

    fn list(
        &self,
        state: State,
        filter: Filter,
        cursor: Option<String>,
        limit: usize,
    ) -> Answer<'_, Listed> {
        Box::pin(async move {
            let from = read_cursor(cursor.as_deref())?
                .map(|[ms, position]| (ms.cast_unsigned(), position as u32));
            self.when_caught_up(|queue, context| queue.list(state, &filter, from, limit, context))
                .await
        })
    }

    fn backlogs(&self) -> Answer<'_, Vec<Backlog>> {
        Box::pin(self.when_caught_up(|queue, context| queue.backlogs(context)))
    }

    fn stats(&self) -> Answer<'_, Stats> {
        Box::pin(self.when_caught_up(|queue, context| queue.stats(context)))
    }

    fn info(&self) -> Answer<'_, QueueInfo> {
        self.run(|queue, context| queue.info(context))
    }

    fn change(&self, change: QueueChange) -> Answer<'_, ()> {
        self.run(move |queue, context| queue.change(&change, context))
    }

    fn bulk(&self, bulk: Bulk, cursor: Option<String>) -> Answer<'_, BulkStep> {
        Box::pin(async move {
            let cursor = read_cursor(cursor.as_deref())?;
            self.when_caught_up(|queue, context| queue.bulk(&bulk, cursor, context))
                .await
        })
    }

    fn export(&self, cursor: Option<String>) -> Answer<'_, Exported> {
        Box::pin(async move {
            let first = read_cursor(cursor.as_deref())?.map_or(0, |[position]| position as usize);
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
        self.store.clock.now()
    }
}
