//! A new store of each kind, and the rate of a worker on one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::Result;
use duewheel::tasks::State;
use duewheel_support::bench::flight::IN_FLIGHT;
use duewheel_support::bench::stats::percentile;
use duewheel_support::bench::work::{self, Day, Queue};
use duewheel_support::postgres_server::Postgres;
use duewheel_support::redis_server::Redis;
use tempfile::TempDir;
use tokio::sync::Notify;

pub const HEADINGS: [&str; 5] = ["", "`memory:`", "`sqlite:`", "`redis://`", "`postgres://`"];

pub struct AllStores {
    directory: TempDir,
    pub redis: Redis,
    pub postgres: Postgres,
}

impl AllStores {
    pub fn start() -> Result<Self> {
        Ok(Self {
            directory: tempfile::tempdir()?,
            redis: Redis::start("appendonly no"),
            postgres: Postgres::start("fsync = on\nshared_buffers = 1GB"),
        })
    }

    /// In the order of [`HEADINGS`].
    pub fn urls(&self) -> [String; 4] {
        let sqlite = format!("sqlite:{}/tasks.db", self.directory.path().display());
        [
            "memory:".to_owned(),
            sqlite,
            format!("{}?persistence=any", self.redis.url()),
            self.postgres.url(),
        ]
    }
}

/// Tasks a second, for a worker that drains `count` due tasks with a handler that does nothing.
pub async fn worker_rate(queue: &Queue, count: u64) -> Result<f64> {
    work::preload(queue, 0..count, Day::PAST).await?;
    let (handled, is_drained) = (AtomicU64::new(0), Arc::new(Notify::new()));
    let notify = is_drained.clone();
    let handler = move |_| {
        if handled.fetch_add(1, Ordering::Relaxed) + 1 == count {
            notify.notify_one();
        }
        std::future::ready(anyhow::Ok(()))
    };
    let started = Instant::now();
    queue
        .worker()
        .concurrency(IN_FLIGHT)
        .run_until(is_drained.notified(), handler)
        .await;
    let rate = count as f64 / started.elapsed().as_secs_f64();
    anyhow::ensure!(queue.purge(State::Done).await? == count, "tasks were lost");
    Ok(rate)
}

/// The median of `measured / plain` over pairs of samples, in which each goes first in turn.
pub async fn median_ratio(
    pairs: usize,
    plain: impl AsyncFn() -> Result<f64>,
    measured: impl AsyncFn() -> Result<f64>,
) -> Result<f64> {
    let mut ratios = Vec::new();
    for pair in 0..pairs {
        ratios.push(match pair % 2 {
            0 => measured().await? / plain().await?,
            _ => plain().await?.recip() * measured().await?,
        });
    }
    Ok(percentile(&ratios, 50))
}
