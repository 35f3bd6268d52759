//! The typed handle that users call.

#[cfg(feature = "sqlite")]
mod blocking;
mod cancel;
#[cfg(any(feature = "postgres", feature = "with-sqlx-sqlite-0_9"))]
mod in_transaction;
mod schedules;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::backend::{MAX_CALL_BYTES, MAX_CALL_TASKS};
use super::claim::{Consumer, claim};
use super::handle::Handle;
use super::limits::{self, check_id, out_of_range, postponement};
use super::model::{Edit, Edited, Headers, NewTask, Suspects};
use super::observe::metrics::{self, Counted};
use super::task::Time;
use super::{Added, Counts, Lease, Status, Task, Worker};
use crate::Cancel;
use crate::client::payload;
use crate::error::{Error, Kind};
use cancel::Cancellation;
#[cfg(any(feature = "postgres", feature = "with-sqlx-sqlite-0_9"))]
pub use in_transaction::Transaction;

/// A named queue of tasks whose payloads are `T`, stored as JSON. Clones share it.
///
/// Get one from [`Store::queue`](super::Store::queue). The [module's page](super) has an example.
///
/// # Errors
///
/// Any call can fail with [`Error::is_unavailable`] or [`Error::is_closed`], and with
/// [`Error::is_invalid_input`] for an id, payload, header or time outside the limits. A durable store can also give
/// [`Error::is_denied`] and [`Error::is_incompatible`] after opening.
///
/// # Cancel safety
///
/// A call whose future is dropped happens wholly or not at all, except for `add_all` and the calls on many tasks,
/// which say so.
pub struct TaskQueue<T> {
    handle: Arc<Handle>,
    payload: PhantomData<fn(T) -> T>,
}

impl<T: Serialize> TaskQueue<T> {
    /// Adds a task, unless its id is taken. `Ok` means that the outcome is stored.
    ///
    /// | The id is | same version | higher version | lower version |
    /// | --- | --- | --- | --- |
    /// | absent | `New` | `New` | `New` |
    /// | waiting or due | by [`OnDuplicate`](super::OnDuplicate) | `Replaced` | `Duplicate` |
    /// | leased | `AlreadyRunning` | `New`, as its successor | `AlreadyRunning` |
    /// | done or dead | `AlreadyDone` | `New` | `AlreadyDone` |
    ///
    /// Replacing takes the whole new task, which arrives last. At the same version it keeps the
    /// attempts, and having fallen due. With [`Supersede`](super::OnDuplicate::Supersede), the
    /// version is always higher.
    ///
    /// A successor is held until the lease ends, and the old version then never runs again.
    /// Meanwhile `add`, `cancel`, `reschedule`, `postpone` and `set_priority` treat it as the
    /// waiting task.
    ///
    /// # Errors
    ///
    /// [`Error::is_invalid_input`] for a payload that JSON would change: a NaN or an infinity, a `Some`
    /// of something that is written as `null`, or an object with the same key twice.
    pub async fn add(&self, task: Task<T>) -> Result<Added, Error> {
        let tasks = vec![self.prepare(task)?];
        Ok(self.store(tasks).await?[0])
    }

    /// Adds tasks in order, and answers for each as [`add`](Self::add) does.
    ///
    /// All are checked before any is stored. The call is not atomic: if it fails later or is
    /// dropped, the first few may have been added.
    pub fn add_all(
        &self,
        tasks: impl IntoIterator<Item = Task<T>>,
    ) -> impl Future<Output = Result<Vec<Added>, Error>> {
        // An iterator held across an await would often keep the future from being `Send`.
        self.add_in_steps(tasks.into_iter().collect())
    }

    async fn add_in_steps(&self, tasks: Vec<Task<T>>) -> Result<Vec<Added>, Error> {
        let mut steps: Vec<Vec<NewTask>> = Vec::new();
        let mut bytes = 0;
        for (index, task) in tasks.into_iter().enumerate() {
            let task = self.prepare(task).map_err(|error| {
                Kind::InvalidInput.because(format_args!("the task at index {index}"), error)
            })?;
            let task_bytes = task.payload.len() + task.headers.bytes();
            bytes += task_bytes;
            match steps.last_mut() {
                Some(step) if step.len() < MAX_CALL_TASKS && bytes <= MAX_CALL_BYTES => {
                    step.push(task)
                }
                _ => {
                    bytes = task_bytes;
                    steps.push(vec![task]);
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        let mut outcomes = Vec::new();
        for step in steps {
            outcomes.extend(self.store(step).await?);
        }
        Ok(outcomes)
    }

    fn prepare(&self, task: Task<T>) -> Result<NewTask, Error> {
        check_id(&task.id)?;
        task.group.as_deref().map_or(Ok(()), limits::check_group)?;
        let headers = Headers::new(task.headers);
        headers.check()?;
        Ok(NewTask {
            headers,
            when: limits::when(task.time, &*self.handle.store)?,
            payload: payload::encode(&task.payload, self.handle.max_payload)?.into(),
            id: task.id,
            group: task.group.map(Arc::from),
            priority: task.priority,
            version: task.version,
            on_duplicate: task.on_duplicate,
        })
    }

    async fn store(&self, tasks: Vec<NewTask>) -> Result<Vec<Added>, Error> {
        let mut ids = Vec::new();
        if tracing::enabled!(tracing::Level::DEBUG) {
            ids.extend(tasks.iter().map(|task| task.id.clone()));
        }
        let outcomes = self.handle.store.add(tasks, self.handle.policy).await?;
        for (id, outcome) in ids.iter().zip(&outcomes) {
            tracing::debug!(queue = self.name(), id, ?outcome, "task added");
        }
        let stored = outcomes
            .iter()
            .filter(|outcome| matches!(outcome, Added::New | Added::Replaced));
        metrics::count(self.name(), Counted::Added, stored.count());
        Ok(outcomes)
    }
}

impl<T: DeserializeOwned> TaskQueue<T> {
    /// Takes a task out if it has never fallen due, and frees its id. After that, done and dead
    /// included, it is `TooLate`. An earlier version's done record stays.
    ///
    /// # Errors
    ///
    /// [`Error::is_decode`] if the payload does not decode. The task then stays, and
    /// [`remove`](Self::remove) can take it out.
    pub async fn cancel(&self, id: &str) -> Result<Cancel<T>, Error> {
        check_id(id)?;
        let (store, mut cancellation) = (&self.handle.store, Cancellation::new());
        loop {
            let answer = store
                .cancel(id.to_owned(), cancellation.decodable())
                .await?;
            if let Some(outcome) = cancellation.read(answer)? {
                if outcome.is_cancelled() {
                    tracing::debug!(queue = self.name(), id, "task cancelled");
                    metrics::count(self.name(), Counted::Cancelled, 1);
                }
                return Ok(outcome);
            }
        }
    }

    /// Leases the first due task, without waiting for one. It gives `None` too while the queue is
    /// [paused](Self::pause) or at its [rate limit](super::Options::rate_limit).
    ///
    /// A task whose payload does not decode is [retried later](super::Options::retry_undecodable),
    /// and the next one is tried. If the future is dropped, or the store's reply is lost, the task
    /// is given back and spends no attempt.
    pub async fn claim(&self) -> Result<Option<Lease<T>>, Error> {
        loop {
            let found = claim(&self.handle, 1, Suspects::Claim, None).await?;
            let Some(task) = found.into_first() else {
                return Ok(None);
            };
            if let Some(lease) = task.into_lease().await {
                return Ok(Some(lease));
            }
        }
    }
}

impl<T: DeserializeOwned + Send + 'static> TaskQueue<T> {
    /// A stream of leases, which waits while nothing is due.
    pub fn consumer(&self) -> Consumer<T> {
        Consumer::new(self.handle.clone())
    }

    /// A worker that runs a handler for each task, and looks after leases and retries.
    pub fn worker(&self) -> Worker<T> {
        Worker::new(self.handle.clone())
    }
}

impl<T> TaskQueue<T> {
    pub(super) fn new(handle: Handle) -> Self {
        Self {
            handle: Arc::new(handle),
            payload: PhantomData,
        }
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.handle
    }

    /// The name that it was opened with.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.handle.name
    }

    /// Takes a task out in any state, with its successor, and forgets the id. Returns what it was.
    /// Its lease, if it has one, is lost.
    pub async fn remove(&self, id: &str) -> Result<Option<Status>, Error> {
        check_id(id)?;
        let removed = self.handle.store.remove(id.to_owned()).await?;
        if removed.is_some() {
            tracing::debug!(queue = self.name(), id, "task removed");
        }
        Ok(removed)
    }

    /// Makes a waiting or due task due `delay` from now. Returns `false` if it is absent, leased,
    /// done or dead. A task that has fallen due stays too late to cancel.
    pub async fn reschedule(&self, id: &str, delay: Duration) -> Result<bool, Error> {
        let when = limits::after(delay)?;
        self.edit(id, Edit::Reschedule(when)).await
    }

    /// As [`reschedule`](Self::reschedule), to a given time.
    pub async fn reschedule_at(&self, id: &str, time: SystemTime) -> Result<bool, Error> {
        let when = limits::when(Time::At(time), &*self.handle.store)?;
        self.edit(id, Edit::Reschedule(when)).await
    }

    /// Adds `delay` to a waiting task's due time, in one step, so that two calls at once both
    /// count. Returns `false` if the task is due already, or is absent, leased, done or dead.
    ///
    /// # Errors
    ///
    /// [`Error::is_invalid_input`] if the task would be due more than 100 years from now. After
    /// [`Error::is_unavailable`] the delay may have been added, and repeating the call would add it
    /// again: look at [`status`](Self::status) first.
    pub async fn postpone(&self, id: &str, delay: Duration) -> Result<bool, Error> {
        let by_ms = postponement(delay)?;
        self.edit(id, Edit::Postpone { by_ms }).await
    }

    /// Changes a waiting or due task's priority. Returns `false` if it is absent, leased, done or
    /// dead.
    pub async fn set_priority(&self, id: &str, priority: u8) -> Result<bool, Error> {
        self.edit(id, Edit::SetPriority(priority)).await
    }

    /// Makes a dead task due now, with its attempts and last error reset. Its [failures](Status::failures) stay. Returns `false` if it is
    /// not dead.
    pub async fn revive(&self, id: &str) -> Result<bool, Error> {
        self.edit(id, Edit::Revive).await
    }

    async fn edit(&self, id: &str, edit: Edit) -> Result<bool, Error> {
        check_id(id)?;
        let is_changed = is_changed(self.handle.store.edit(id.to_owned(), edit).await?)?;
        if is_changed {
            let action = edit.name();
            tracing::debug!(queue = self.name(), id, action, "task changed");
        }
        Ok(is_changed)
    }

    /// What holds an id, if anything does.
    pub async fn status(&self, id: &str) -> Result<Option<Status>, Error> {
        check_id(id)?;
        self.handle.store.status(id.to_owned()).await
    }

    /// How many tasks are in each state.
    pub async fn counts(&self) -> Result<Counts, Error> {
        self.handle.store.counts().await
    }
}

impl<T> Clone for TaskQueue<T> {
    fn clone(&self) -> Self {
        Self {
            handle: self.handle.clone(),
            payload: PhantomData,
        }
    }
}

impl<T> fmt::Debug for TaskQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TaskQueue").field(&self.handle).finish()
    }
}

fn is_changed(edited: Edited) -> Result<bool, Error> {
    match edited {
        Edited::Changed => Ok(true),
        Edited::WrongState => Ok(false),
        Edited::TooFar => Err(out_of_range()),
    }
}
