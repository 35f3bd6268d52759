//! The crate `riverqueue`. A task's id is the argument that makes its job unique.

use std::cell::Cell;
use std::convert::Infallible;
use std::future;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use duewheel_support::bench::work::Day;
use duewheel_support::bench::worker::Handler;
use riverqueue::migrate::SqliteMigrator;
use riverqueue::{
    Client, FETCH_COOLDOWN_MIN, InsertOpts, JobArgs, QUEUE_DEFAULT, QueueConfig, WorkOutcome,
    Workers,
};
use rusqlite::params;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sqlx::SqlitePool;
use sqlx::sqlite::SqlitePoolOptions;
use tokio::time::{sleep, timeout};

use super::{Job, Producer, Runner};
use crate::connection::{self, commit};

/// Its README has five connections. One alone never waits for the lock, and keeps its page cache.
pub const POOL_SIZES: [u32; 2] = [1, 5];
const POLL: Duration = Duration::from_millis(5);
const LOOK_EVERY: Duration = Duration::from_millis(2);
const LAST_ACKS: Duration = Duration::from_secs(30);

/// Copies the job that the crate wrote first, since its own inserts would take minutes.
const LOAD: &str = "
    INSERT INTO river_job (
        args, unique_key, scheduled_at, state,
        created_at, kind, max_attempts, metadata, priority, queue, tags, unique_states
    )
    SELECT jsonb_object('id', ?, 'payload', ?), ?, datetime(? / 1e3, 'unixepoch', 'subsec'), ?,
        created_at, kind, max_attempts, metadata, priority, queue, tags, unique_states
    FROM template";
const TEMPLATE: &str = "CREATE TEMP TABLE template AS SELECT * FROM river_job ORDER BY id LIMIT 1";

pub struct River {
    file: PathBuf,
    /// One of [`POOL_SIZES`].
    pub pool_size: Cell<u32>,
    clients: Vec<(SqlitePool, Client)>,
}

#[derive(Clone, Deserialize, JobArgs, Serialize)]
#[river(kind = "expire", unique(by_args))]
struct Expire {
    #[river(unique)]
    id: String,
    payload: String,
}

fn insertion(Job { id, payload, due }: Job) -> Result<(Expire, InsertOpts)> {
    let options = InsertOpts::default().with_scheduled_at(due.try_into()?);
    Ok((Expire { id, payload }, options))
}

fn load(file: &Path, jobs: impl IntoIterator<Item = Job>, state: &str) -> Result<()> {
    let connection = connection::open_to_fill(file)?;
    connection.execute_batch(TEMPLATE)?;
    let mut insert = connection.prepare(LOAD)?;
    commit(&connection, || {
        jobs.into_iter().try_for_each(|job| {
            let key = Sha256::digest(format!(r#"&kind=expire&args={{"id":"{}"}}"#, job.id));
            insert.execute(params![job.id, job.payload, &key[..], job.due_ms()?, state])?;
            Ok(())
        })
    })
}

impl River {
    /// There must be at least two numbers.
    pub async fn fill(file: &Path, numbers: Range<u64>, day: Day) -> Result<()> {
        let river = Self::open(file).await?;
        river.add(vec![Job::on(day, numbers.start)]).await?;
        let (file, last) = (file.to_owned(), numbers.end - 1);
        let jobs = numbers.skip(1).map(move |number| Job::on(day, number));
        tokio::task::spawn_blocking(move || load(&file, jobs, "scheduled")).await??;

        let (arguments, options) = insertion(Job::on(day, last))?;
        let again = river.client().1.insert(arguments).opts(options).await?;
        let is_known = again.unique_skipped_as_duplicate;
        ensure!(is_known, "riverqueue does not know a loaded id");
        river.close().await
    }

    fn client(&self) -> &(SqlitePool, Client) {
        let size = |pool: &SqlitePool| pool.options().get_max_connections();
        let mut clients = self.clients.iter();
        let chosen = clients.find(|(pool, _)| size(pool) == self.pool_size.get());
        chosen.expect("there is a pool of each size")
    }

    async fn count(&self, sql: &'static str) -> Result<u64> {
        Ok(sqlx::query_scalar(sql).fetch_one(&self.client().0).await?)
    }
}

impl Producer for River {
    async fn open(file: &Path) -> Result<Self> {
        let mut clients = Vec::new();
        for size in POOL_SIZES {
            let pool = SqlitePoolOptions::new().max_connections(size);
            let pool = pool.test_before_acquire(false);
            let pool = pool.connect_with(connection::sqlx_options(file)).await?;
            SqliteMigrator::new(pool.clone()).migrate_up().await?;
            clients.push((pool.clone(), Client::builder(pool).build()?));
        }
        Ok(Self {
            file: file.to_owned(),
            pool_size: Cell::new(POOL_SIZES[0]),
            clients,
        })
    }

    async fn add(&self, mut jobs: Vec<Job>) -> Result<()> {
        let (_, client) = self.client();
        let added = if jobs.len() == 1 {
            let (arguments, options) = insertion(jobs.remove(0))?;
            vec![client.insert(arguments).opts(options).await?]
        } else {
            let jobs: Result<Vec<_>> = jobs.into_iter().map(insertion).collect();
            client.insert_many::<Expire, _>(jobs?).await?
        };
        let are_new = added.iter().all(|it| !it.unique_skipped_as_duplicate);
        ensure!(are_new, "a duplicate");
        Ok(())
    }

    async fn counts(&self) -> Result<[u64; 2]> {
        let all = self.count("SELECT count(*) FROM river_job").await?;
        let done = "SELECT count(*) FROM river_job WHERE state = 'completed'";
        let done = self.count(done).await?;
        Ok([all - done, done])
    }

    async fn close(self) -> Result<()> {
        for (pool, _) in self.clients {
            pool.close().await;
        }
        Ok(())
    }
}

impl Runner for River {
    /// As if the scheduler had released them already.
    async fn add_backlog(&self, jobs: Vec<Job>) -> Result<()> {
        load(&self.file, jobs, "available")
    }

    /// It never leads, which spares it all maintenance.
    async fn work_until(
        &self,
        stop: impl Future,
        handlers: Option<usize>,
        handler: Handler,
    ) -> Result<SystemTime> {
        let mut workers = Workers::new();
        workers.add_fn(move |_, job: riverqueue::Job<Expire>| {
            handler.note(&job.args.id, &job.args.payload);
            future::ready(Ok::<_, Infallible>(WorkOutcome::Complete))
        })?;
        let handlers = handlers.context("riverqueue has no default number of handlers")?;
        let queue = QueueConfig::new(handlers).with_fetch_poll_interval(POLL);
        let client = Client::builder(self.client().0.clone())
            .workers(workers)
            .without_leader_election()
            .fetch_cooldown(FETCH_COOLDOWN_MIN)
            .queue(QUEUE_DEFAULT, queue);
        let mut running = client.build()?.start()?;
        stop.await;

        let acknowledged = async {
            let unacknowledged = "SELECT count(*) FROM river_job WHERE state = 'running'";
            while self.count(unacknowledged).await? > 0 {
                sleep(LOOK_EVERY).await;
            }
            anyhow::Ok(SystemTime::now())
        };
        let waited = timeout(LAST_ACKS, acknowledged).await;
        running.stop().await?;
        waited.context("jobs were never acknowledged")?
    }
}
