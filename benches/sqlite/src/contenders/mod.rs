//! What the workloads need of a queue. Every call fails on a wrong result.

mod duewheel;
mod river;
mod table;

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use duewheel_support::bench::work::{self, Day};
use duewheel_support::bench::worker::Handler;

pub use self::duewheel::{Current, Release};
pub use river::{POOL_SIZES, River};
pub use table::Table;

/// A task, in a form that every contender can take.
pub struct Job {
    pub id: String,
    pub payload: String,
    pub due: SystemTime,
}

impl Job {
    pub fn at(number: u64, due: SystemTime) -> Self {
        let (id, payload) = (work::id(number), work::payload(number));
        Self { id, payload, due }
    }

    pub fn on(day: Day, number: u64) -> Self {
        Self::at(number, day.due(number))
    }

    pub fn due_ms(&self) -> Result<i64> {
        let since_1970 = self.due.duration_since(SystemTime::UNIX_EPOCH)?;
        Ok(since_1970.as_millis().try_into()?)
    }
}

/// Stores tasks, one for each id.
pub trait Producer: Sized {
    async fn open(file: &Path) -> Result<Self>;

    async fn add(&self, jobs: Vec<Job>) -> Result<()>;

    /// How many tasks are unfinished, and how many are done.
    async fn counts(&self) -> Result<[u64; 2]>;

    /// Leaves everything in the one file.
    async fn close(self) -> Result<()>;
}

pub trait Canceller: Producer {
    async fn cancel(&self, numbers: &[u64]) -> Result<()>;
}

/// Also runs tasks.
pub trait Runner: Producer {
    /// For tasks that are due already. It is never timed.
    async fn add_backlog(&self, jobs: Vec<Job>) -> Result<()> {
        self.add(jobs).await
    }

    /// Gives the time by which every ack was stored. `None` is the default number of handlers.
    async fn work_until(
        &self,
        stop: impl Future,
        handlers: Option<usize>,
        handler: Handler,
    ) -> Result<SystemTime>;
}

/// Either version of the store.
pub trait Version: Canceller + Runner {
    /// Makes one claim, and fails if it finds a task.
    async fn claim_nothing(&self) -> Result<()>;

    /// Has a consumer wait, and fails if it gets a task.
    async fn idle(&self, length: Duration) -> Result<()>;
}
