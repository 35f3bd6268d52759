//! Claims while an old snapshot keeps vacuum from removing the rows of finished tasks.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use duewheel_support::bench::stats::percentile;
use duewheel_support::bench::work::{self, Day};

use super::drain;
use crate::bench::Bench;
use crate::contenders::{Duewheel, Tuning};
use crate::tuned::Tuned;

const TIMED_CLAIMS: u64 = 300;

/// The median claim, in milliseconds.
#[derive(Clone, Copy)]
pub struct Claims {
    pub normal: f64,
    pub held: f64,
}

/// Each batch is due a day after the last, as a queue's tasks follow those that have finished.
pub async fn measure(bench: &Bench<Duewheel>) -> Result<Claims> {
    let normal = median_claim(bench, Day(2)).await?;

    let begin = "begin isolation level repeatable read";
    let mut report = bench.database.pool.begin_with(begin).await?;
    let count = || sqlx::query_scalar::<_, i64>("select count(*) from duewheel.tasks");
    let backlog = bench.backlog(bench.sizes.under_snapshot, Day(3)).await?;
    let seen = count().fetch_one(&mut *report).await?;
    drain::rate(
        bench,
        Tuned::new(&bench.queue, Tuning::Bulk(2_000)),
        backlog,
    )
    .await?;
    let held = median_claim(bench, Day(4)).await?;
    let is_held = count().fetch_one(&mut *report).await? == seen;
    ensure!(is_held, "the snapshot was not held");
    report.rollback().await?;

    eprintln!("  A claim: {normal:.2} ms, and {held:.2} ms under a snapshot");
    Ok(Claims { normal, held })
}

async fn median_claim(bench: &Bench<Duewheel>, day: Day) -> Result<f64> {
    let backlog = bench.backlog(TIMED_CLAIMS, day).await?;
    let (mut seen, mut times) = (Vec::new(), Vec::new());
    for _ in backlog.clone() {
        let started = Instant::now();
        let lease = bench.queue.queue.claim().await?;
        times.push(started.elapsed().as_secs_f64() * 1e3);
        let lease = lease.context("no task was due")?;
        lease.ack().await?;
        seen.push(work::number_of(lease.id(), lease.payload())?);
    }
    work::check_each_once(seen, backlog)?;
    bench.check_added(0).await?;
    Ok(percentile(&times, 50))
}
