//! A private server with the settings that every contender gets.

use std::time::Duration;

use anyhow::Result;
use duewheel_support::postgres_server::Postgres;
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, PgPool};
use tokio::time::sleep;

/// The tables fit in memory, and no checkpoint is forced during a round.
const SETTINGS: &str = "fsync = on
shared_buffers = 2GB
maintenance_work_mem = 512MB
random_page_cost = 1.1
jit = off
max_wal_size = 8GB
checkpoint_timeout = 30min
shared_preload_libraries = pg_stat_statements
pg_stat_statements.track = none";

const POOL_SIZE: u32 = 32;
/// For every session to read the changed settings.
const RELOAD: Duration = Duration::from_millis(100);

pub struct Database {
    pub pool: PgPool,
    pub server: Postgres,
}

impl Database {
    /// `settings` is more lines of `postgresql.conf`.
    pub async fn start(settings: &str) -> Result<Self> {
        let server = Postgres::start(&format!("{SETTINGS}\n{settings}"));
        // The test would cost each call of a peer a round trip.
        let pool = PgPoolOptions::new().test_before_acquire(false);
        let pool = pool
            .max_connections(POOL_SIZE)
            .connect_lazy(&server.url())?;
        let database = Self { pool, server };
        database.run("create extension pg_stat_statements").await?;
        Ok(database)
    }

    pub async fn run(&self, sql: &str) -> Result<()> {
        let statements = sqlx::raw_sql(AssertSqlSafe(sql));
        statements.execute(&self.pool).await?;
        Ok(())
    }

    /// Runs a query that gives one `bigint`.
    pub async fn number(&self, sql: &str) -> Result<u64> {
        let query = sqlx::query_scalar::<_, i64>(AssertSqlSafe(sql));
        Ok(query.fetch_one(&self.pool).await?.try_into()?)
    }

    pub async fn texts(&self, sql: &str) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(AssertSqlSafe(sql));
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn queries_per_second(&self, length: Duration) -> Result<f64> {
        let ((), queries) = self.counting("%", async { sleep(length).await }).await?;
        Ok(queries as f64 / length.as_secs_f64())
    }

    /// Counts the statements like `pattern` that clients send. Tracking is on only meanwhile, since it costs time.
    pub async fn counting<T>(
        &self,
        pattern: &str,
        work: impl Future<Output = T>,
    ) -> Result<(T, u64)> {
        let count = format!(
            "select coalesce(sum(calls), 0)::bigint from pg_stat_statements
            where query like '{pattern}' and query not like '%pg_stat_statements%'"
        );
        self.track("top").await?;
        let before = self.number(&count).await?;
        let output = work.await;
        let queries = self.number(&count).await? - before;
        self.track("none").await?;
        Ok((output, queries))
    }

    async fn track(&self, level: &str) -> Result<()> {
        let change = format!("alter system set pg_stat_statements.track = '{level}'");
        self.run(&change).await?;
        self.run("select pg_reload_conf()").await?;
        sleep(RELOAD).await;
        Ok(())
    }
}
