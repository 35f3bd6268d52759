//! The crate `riverqueue`. A task's id is the argument that makes its job unique.

use std::convert::Infallible;
use std::future;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use duewheel_support::bench::work::{self, Day};
use duewheel_support::bench::worker::Handler;
use riverqueue::migrate::PostgresMigrator;
use riverqueue::{
    Client, FETCH_COOLDOWN_MIN, InsertOpts, Job, JobArgs, MaintenanceConfig, QUEUE_DEFAULT,
    QueueConfig, WorkOutcome, Workers,
};
use serde::{Deserialize, Serialize};
use sqlx::{PgPool, PgTransaction};

use super::{Contender, PROMPT_POLLS, PROMPT_SLOTS, Producer, Tuning};
use crate::database::Database;

/// The crate has no default for this.
const DEFAULT_SLOTS: usize = 100;
const BULK_POLL: Duration = Duration::from_millis(5);
/// The scheduler releases the jobs that are due before its next run. So this interval, which is
/// below every delay, makes no job late.
const PROMPT_SCHEDULER: Duration = Duration::from_millis(150);

pub struct River {
    pool: PgPool,
    client: Client,
}

#[derive(Clone, Deserialize, JobArgs, Serialize)]
#[river(kind = "expire", unique(by_args))]
struct Expire {
    #[river(unique)]
    id: String,
    payload: String,
}

fn job(number: u64, due: SystemTime) -> Result<(Expire, InsertOpts)> {
    let (id, payload) = (work::id(number), work::payload(number));
    let options = InsertOpts::default().with_scheduled_at(due.try_into()?);
    Ok((Expire { id, payload }, options))
}

impl Producer for River {
    const NAME: &str = "riverqueue";
    const TABLE: &str = "river_job";
    const UNFINISHED: &str = "state <> 'completed'";
    const COLUMNS: &[(&str, &str)] = &[
        ("id", "nextval('river_job_id_seq')"),
        (
            "args",
            "jsonb_build_object('id', task.id, 'payload', task.payload)",
        ),
        (
            "unique_key",
            r#"sha256(convert_to('&kind=expire&args={"id":"' || task.id || '"}', 'UTF8'))"#,
        ),
        ("scheduled_at", "to_timestamp(task.due_ms / 1e3)"),
        // A backlog is loaded as if the scheduler had released it already.
        (
            "state",
            "case when to_timestamp(task.due_ms / 1e3) < now() then 'available' else template.state end",
        ),
    ];

    async fn open(database: &Database) -> Result<Self> {
        let pool = database.pool.clone();
        PostgresMigrator::new(pool.clone()).migrate_up().await?;
        let client = Client::builder(pool.clone()).build()?;
        Ok(Self { pool, client })
    }

    async fn add_batch(&self, numbers: Range<u64>, day: Day) -> Result<()> {
        let jobs: Result<Vec<_>> = numbers.map(|n| job(n, day.due(n))).collect();
        self.client.insert_many::<Expire, _>(jobs?).await?;
        Ok(())
    }

    async fn add_in(
        &self,
        transaction: &mut PgTransaction<'_>,
        number: u64,
        day: Day,
    ) -> Result<()> {
        let (arguments, options) = job(number, day.due(number))?;
        let insert = self.client.insert(arguments).opts(options);
        insert.tx(transaction).await?;
        Ok(())
    }
}

impl Contender for River {
    const BULK: &[Tuning] = &[Tuning::Bulk(500), Tuning::Bulk(2_000)];
    const PROMPT: &[Tuning] = PROMPT_POLLS;
    const UNACKNOWLEDGED: &str = "select count(*) from river_job where state = 'running'";

    async fn add_at(&self, number: u64, due: SystemTime) -> Result<()> {
        let (arguments, options) = job(number, due)?;
        self.client.insert(arguments).opts(options).await?;
        Ok(())
    }

    async fn work_until(&self, stop: impl Future, tuning: Tuning, handler: Handler) -> Result<()> {
        let mut workers = Workers::new();
        workers.add_fn(move |_, job: Job<Expire>| {
            handler.note(&job.args.id, &job.args.payload);
            future::ready(Ok::<_, Infallible>(WorkOutcome::Complete))
        })?;
        let builder = Client::builder(self.pool.clone()).workers(workers);
        let polling = |slots, poll| QueueConfig::new(slots).with_fetch_poll_interval(poll);
        let builder = match tuning {
            Tuning::Default => builder.queue(QUEUE_DEFAULT, QueueConfig::new(DEFAULT_SLOTS)),
            Tuning::Bulk(slots) => builder
                .fetch_cooldown(FETCH_COOLDOWN_MIN)
                .queue(QUEUE_DEFAULT, polling(slots, BULK_POLL)),
            Tuning::Prompt(poll) => builder
                .fetch_cooldown(FETCH_COOLDOWN_MIN)
                .maintenance(MaintenanceConfig::default().with_scheduler_interval(PROMPT_SCHEDULER))
                .queue(QUEUE_DEFAULT, polling(PROMPT_SLOTS, poll)),
        };
        let mut running = builder.build()?.start()?;
        stop.await;
        Ok(running.stop().await?)
    }
}
