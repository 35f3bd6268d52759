//! `postgres://`.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use duewheel::tasks::{Added, Options, Store};
use duewheel_support::bench::work::{self, Day, Queue};
use duewheel_support::bench::worker::Handler;
use sqlx::PgTransaction;

use super::{Contender, PROMPT_SLOTS, Producer, Tuning};
use crate::database::Database;

const QUEUE: &str = "bench";

pub struct Duewheel {
    store: Store,
    pub queue: Queue,
}

impl Duewheel {
    /// The same queue, with the default of remembering done ids for an hour.
    pub async fn remembering(&self) -> Result<Self> {
        Self::with_options(self.store.clone(), Options::default()).await
    }

    async fn with_options(store: Store, options: Options) -> Result<Self> {
        let queue = store.queue(QUEUE, options).await?;
        Ok(Self { store, queue })
    }
}

impl Producer for Duewheel {
    const NAME: &str = "duewheel";
    const TABLE: &str = "duewheel.tasks";
    const UNFINISHED: &str = "state <> 'done'";
    const COLUMNS: &[(&str, &str)] = &[
        ("id", "convert_to(task.id, 'UTF8')"),
        ("payload", "to_json(task.payload)::text"),
        ("at_ms", "task.due_ms"),
        ("due_ms", "task.due_ms"),
        ("arrival", "nextval('duewheel.arrival')"),
        ("written_by", "pg_current_xact_id()"),
    ];

    async fn open(database: &Database) -> Result<Self> {
        let store = Store::open(&database.server.url()).await?;
        Self::with_options(store, Options::default().remember_done(Duration::ZERO)).await
    }

    async fn add_batch(&self, numbers: Range<u64>, day: Day) -> Result<()> {
        self.queue.add_all(numbers.map(|n| day.task(n))).await?;
        Ok(())
    }

    async fn add_in(
        &self,
        transaction: &mut PgTransaction<'_>,
        number: u64,
        day: Day,
    ) -> Result<()> {
        let added = self.queue.add_in(transaction, day.task(number)).await?;
        ensure!(added == Added::New, "an add gave {added:?}");
        Ok(())
    }
}

impl Contender for Duewheel {
    const BULK: &[Tuning] = &[Tuning::Bulk(500), Tuning::Bulk(2_000)];
    /// It has no polling interval to set.
    const PROMPT: &[Tuning] = &[Tuning::Prompt(Duration::ZERO)];
    const UNACKNOWLEDGED: &str = "select count(*) from duewheel.tasks
        where queue_key = duewheel.queue_key('bench') and lane = 256";

    async fn add_at(&self, number: u64, due: SystemTime) -> Result<()> {
        work::add(&self.queue, work::task(number).at(due)).await
    }

    async fn work_until(&self, stop: impl Future, tuning: Tuning, handler: Handler) -> Result<()> {
        let worker = match tuning {
            Tuning::Default => self.queue.worker(),
            Tuning::Bulk(slots) => self.queue.worker().concurrency(slots),
            Tuning::Prompt(_) => self.queue.worker().concurrency(PROMPT_SLOTS),
        };
        let working = worker.run_until(stop, move |lease| {
            handler.note(lease.id(), lease.payload());
            std::future::ready(anyhow::Ok(()))
        });
        working.await;
        Ok(())
    }
}
