//! What the workloads need of a queue.

mod duewheel;
mod graphile;
mod plain;
mod river;

use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use duewheel_support::bench::work::Day;
use duewheel_support::bench::worker::Handler;
use sqlx::PgTransaction;

pub use self::duewheel::Duewheel;
use crate::database::Database;
pub use graphile::Graphile;
pub use plain::Plain;
pub use river::River;

/// Handlers that run at once when tuned for lateness.
const PROMPT_SLOTS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum Tuning {
    Default,
    /// For a backlog, with this many handlers at once.
    Bulk(usize),
    /// For low lateness, polling this often.
    Prompt(Duration),
}

const PROMPT_POLLS: &[Tuning] = &[
    Tuning::Prompt(Duration::from_millis(2)),
    Tuning::Prompt(Duration::from_millis(10)),
];

/// Stores tasks, one for each id.
pub trait Producer: Sized {
    const NAME: &str;
    const TABLE: &str;
    /// The SQL condition for a row whose task has not finished.
    const UNFINISHED: &str = "true";
    /// The columns that differ between tasks, with SQL that makes each from `task.id`,
    /// `task.payload` and `task.due_ms`.
    const COLUMNS: &[(&str, &str)];

    /// Installs its schema.
    async fn open(database: &Database) -> Result<Self>;

    async fn add_batch(&self, numbers: Range<u64>, day: Day) -> Result<()>;

    async fn add_in(
        &self,
        transaction: &mut PgTransaction<'_>,
        number: u64,
        day: Day,
    ) -> Result<()>;
}

/// Also runs them.
pub trait Contender: Producer {
    const BULK: &[Tuning];
    const PROMPT: &[Tuning];
    /// A quick query that gives 0 once a backlog that was delivered is all acknowledged.
    const UNACKNOWLEDGED: &str;

    async fn add_at(&self, number: u64, due: SystemTime) -> Result<()>;

    async fn work_until(&self, stop: impl Future, tuning: Tuning, handler: Handler) -> Result<()>;
}
