//! The crate `graphile_worker`. A task's id is its job key.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::{Duration, SystemTime};
use std::{fmt, future};

use anyhow::Result;
use duewheel_support::bench::work::{self, Day};
use duewheel_support::bench::worker::Handler;
use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, WorkerContext, WorkerOptions,
    WorkerUtils,
};
use serde::{Deserialize, Serialize};
use sqlx::{PgPool, PgTransaction};
use tokio::sync::Mutex;

use super::{Contender, PROMPT_POLLS, PROMPT_SLOTS, Producer, Tuning};
use crate::database::Database;

/// With `Bulk(500)`, these give the settings of the crate's own throughput benchmark.
const BULK_POLL: Duration = Duration::from_millis(5);
const COMPLETION_DELAY: Duration = Duration::from_millis(5);
const LOCAL_JOBS_PER_SLOT: usize = 10;

pub struct Graphile {
    pool: PgPool,
    utils: WorkerUtils,
    /// Single adds that wait for the batch in flight to end.
    unsent: RefCell<Vec<(Expire, JobSpec)>>,
    batches_taken: Cell<u64>,
    sending: Mutex<()>,
}

impl Graphile {
    async fn add_jobs(&self, jobs: Vec<(Expire, JobSpec)>) -> Result<()> {
        let (payloads, specs): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        let jobs = Vec::from_iter(payloads.into_iter().zip(&specs));
        self.utils.add_jobs(&jobs).await?;
        Ok(())
    }
}

#[derive(Clone, Deserialize, Serialize)]
struct Expire(String);

/// The worker takes only extensions that are `Debug`.
#[derive(Clone)]
struct Extension(Handler);

impl fmt::Debug for Extension {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Extension")
    }
}

impl TaskHandler for Expire {
    const IDENTIFIER: &'static str = "expire";

    fn run(self, context: WorkerContext) -> impl Future<Output = impl IntoTaskHandlerResult> {
        let Extension(handler) = context.get_ext().expect("the worker has it");
        handler.note(context.job().key().as_deref().unwrap_or_default(), &self.0);
        future::ready(())
    }
}

fn job(number: u64, due: SystemTime) -> (Expire, JobSpec) {
    let spec = JobSpec {
        job_key: Some(work::id(number)),
        run_at: Some(due.into()),
        ..JobSpec::default()
    };
    (Expire(work::payload(number)), spec)
}

fn options(pool: &PgPool) -> WorkerOptions {
    let options = WorkerOptions::default().listen_os_shutdown_signals(false);
    options.pg_pool(pool.clone()).define_job::<Expire>()
}

impl Producer for Graphile {
    const NAME: &str = "graphile_worker";
    const TABLE: &str = "graphile_worker._private_jobs";
    const COLUMNS: &[(&str, &str)] = &[
        ("key", "task.id"),
        ("payload", "to_json(task.payload)"),
        ("run_at", "to_timestamp(task.due_ms / 1e3)"),
    ];

    async fn open(database: &Database) -> Result<Self> {
        let pool = database.pool.clone();
        let utils = options(&pool).init().await?.create_utils();
        Ok(Self {
            pool,
            utils,
            unsent: RefCell::default(),
            batches_taken: Cell::new(0),
            sending: Mutex::default(),
        })
    }

    async fn add_batch(&self, numbers: Range<u64>, day: Day) -> Result<()> {
        let jobs = numbers.map(|number| job(number, day.due(number)));
        self.add_jobs(jobs.collect()).await
    }

    async fn add_in(
        &self,
        transaction: &mut PgTransaction<'_>,
        number: u64,
        day: Day,
    ) -> Result<()> {
        let (payload, spec) = job(number, day.due(number));
        let mut utils = self.utils.clone().with_executor(transaction);
        utils.add_job(payload, spec).await?;
        Ok(())
    }
}

impl Contender for Graphile {
    const BULK: &[Tuning] = &[Tuning::Bulk(50), Tuning::Bulk(500)];
    const PROMPT: &[Tuning] = PROMPT_POLLS;
    /// A finished job is deleted, and the backlog has the highest ids.
    const UNACKNOWLEDGED: &str = "select (run_at < now())::int::bigint
        from graphile_worker._private_jobs order by id desc limit 1";

    /// Joins adds into batches, as duewheel does itself. Each commit notifies, so single adds take
    /// turns and can fall behind 1,000 a second, which would count as lateness.
    async fn add_at(&self, number: u64, due: SystemTime) -> Result<()> {
        self.unsent.borrow_mut().push(job(number, due));
        let batch = self.batches_taken.get();
        let _turn = self.sending.lock().await;
        // An earlier caller has sent this job with its own.
        if self.batches_taken.get() > batch {
            return Ok(());
        }
        self.batches_taken.set(batch + 1);
        self.add_jobs(self.unsent.take()).await
    }

    async fn work_until(&self, stop: impl Future, tuning: Tuning, handler: Handler) -> Result<()> {
        let options = options(&self.pool).add_extension(Extension(handler));
        let batched = |options: WorkerOptions, slots, poll| {
            options
                .concurrency(slots)
                .poll_interval(poll)
                .local_queue(LocalQueueConfig::default().with_size(slots * LOCAL_JOBS_PER_SLOT))
                .complete_job_batch_delay(COMPLETION_DELAY)
        };
        let options = match tuning {
            Tuning::Default => options,
            Tuning::Bulk(slots) => batched(options, slots, BULK_POLL),
            // A delayed job is notified when it is added, which causes a fetch that cannot find it.
            Tuning::Prompt(poll) => {
                batched(options, PROMPT_SLOTS, poll).use_notification_delivery(false)
            }
        };
        let worker = options.init().await?;
        let stopping = async {
            stop.await;
            worker.request_shutdown();
            Ok(())
        };
        tokio::try_join!(worker.run(), stopping)?;
        Ok(())
    }
}
