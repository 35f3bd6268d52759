//! The calls of a local queue, written once for `memory:` and `sqlite:`.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::yield_now;

use super::queue::{CatchingUp, Context, Queue};
use crate::Cancel;
use crate::error::{Error, Kind};
use crate::tasks::backend::{Answer, Claimed, LeaseId, Observer, QueueStore};
use crate::tasks::model::{Edit, Ending, Entry, NewTask, Policy};
use crate::tasks::{Added, Counts, Page, State, Status};

/// What differs between the local stores: the clock, and how a change is committed.
pub(super) trait Executor: Send + Sync + 'static {
    /// A consumer asks again after at most this long.
    const LONGEST_WAIT: Duration;

    /// Runs `work` on the queue, commits what it changed, and then reports its events.
    fn run<R: Send + 'static>(
        &self,
        queue: &Arc<QueueId>,
        work: impl FnOnce(&mut Queue, &mut Context<'_>) -> R + Send + 'static,
    ) -> impl Future<Output = Result<R, Error>> + Send;

    /// Since 1970.
    fn now(&self) -> Duration;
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
        let wake_ups = executor.run(&id, |queue, _| queue.wake_ups()).await?;
        Ok(Arc::new(Self {
            executor,
            id,
            wake_ups,
        }))
    }

    /// Applies one rule to one id.
    fn apply<R: Send + 'static>(
        &self,
        id: impl AsRef<str> + Send + 'static,
        rule: impl FnOnce(&mut Entry, &str) -> R + Send + 'static,
    ) -> Answer<'_, R> {
        Box::pin(self.executor.run(&self.id, move |queue, context| {
            let id = id.as_ref();
            queue.apply_to_id(id, context, |entry| rule(entry, id))
        }))
    }

    /// Repeats `step` until the queue has caught up with the clock. Other calls run in between.
    async fn when_caught_up<R: Send + 'static>(
        &self,
        step: impl FnOnce(&mut Queue, &mut Context<'_>) -> Result<R, CatchingUp> + Copy + Send + 'static,
    ) -> Result<R, Error> {
        loop {
            match self.executor.run(&self.id, step).await? {
                Ok(result) => return Ok(result),
                Err(CatchingUp) => yield_now().await,
            }
        }
    }
}

impl<E: Executor> QueueStore for LocalQueue<E> {
    fn add(&self, tasks: Vec<NewTask>, policy: Policy) -> Answer<'_, Vec<Added>> {
        Box::pin(self.executor.run(&self.id, move |queue, context| {
            queue.add(&tasks, policy, context)
        }))
    }

    fn claim(&self, limit: usize, policy: Policy) -> Answer<'_, Claimed> {
        Box::pin(self.when_caught_up(move |queue, context| {
            queue.claim(limit, policy, E::LONGEST_WAIT, context)
        }))
    }

    fn renew(&self, lease: LeaseId, policy: Policy) -> Answer<'_, bool> {
        self.apply(lease.task, move |entry, _| entry.renew(lease.token, policy))
    }

    fn end_lease(&self, lease: LeaseId, ending: Ending) -> Answer<'_, bool> {
        self.apply(lease.task, move |entry, _| {
            entry.end_lease(lease.token, ending)
        })
    }

    fn cancel(&self, id: String) -> Answer<'_, Cancel<Arc<str>>> {
        self.apply(id, |entry, _| entry.cancel())
    }

    fn remove(&self, id: String) -> Answer<'_, Option<Status>> {
        self.apply(id, |entry, id| entry.remove(id))
    }

    fn edit(&self, id: String, edit: Edit) -> Answer<'_, bool> {
        self.apply(id, move |entry, _| entry.edit(edit))
    }

    fn status(&self, id: String) -> Answer<'_, Option<Status>> {
        self.apply(id, |entry, id| entry.status(id))
    }

    fn counts(&self) -> Answer<'_, Counts> {
        Box::pin(self.when_caught_up(|queue, context| queue.counts(context)))
    }

    fn list(&self, state: State, cursor: Option<String>, limit: usize) -> Answer<'_, Page> {
        Box::pin(async move {
            let first = cursor.as_deref().map_or(Ok(0), str::parse);
            let first = first.map_err(|error| Kind::InvalidInput.because("bad cursor", error))?;
            self.when_caught_up(move |queue, context| queue.list(state, first, limit, context))
                .await
        })
    }

    fn wake_ups(&self) -> watch::Receiver<()> {
        self.wake_ups.clone()
    }

    fn now(&self) -> Duration {
        self.executor.now()
    }
}
