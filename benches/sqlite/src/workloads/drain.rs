//! Claim and ack of a backlog, through each contender's worker.

use anyhow::Result;
use duewheel_support::bench::page::Rows;
use duewheel_support::bench::work::Day;
use duewheel_support::bench::worker::{Arrivals, while_working};

use super::rates;
use crate::bench::Bench;
use crate::contenders::{Current, Job, POOL_SIZES, Release, River, Runner};
use crate::files::{Files, Filled};
use crate::rounds::{in_turn, tune};

/// The last is the most that riverqueue allows.
const HANDLERS: [Option<usize>; 3] = [Some(500), Some(2_000), Some(10_000)];

pub async fn beside_release(files: &Files) -> Result<Rows> {
    let ours = files.bench::<Current>(Filled::Current).await?;
    let release = files.bench::<Release>(Filled::Release).await?;
    let theirs = async || rate(&release).await;
    let both = in_turn(files.sizes, async || rate(&ours).await, theirs).await?;
    ours.check_and_close().await?;
    release.check_and_close().await?;
    Ok(vec![rates("A default worker, beside 0.2", both)])
}

pub async fn beside_river(files: &Files) -> Result<Rows> {
    let current = files.bench::<Current>(Filled::Current).await?;
    let river = files.bench::<River>(Filled::River).await?;
    let (ours, theirs) = (async || rate(&current).await, async || rate(&river).await);
    tune(&HANDLERS, |handlers| current.handlers.set(handlers), ours).await?;
    let settings = POOL_SIZES.map(|size| HANDLERS.map(|handlers| (size, handlers)));
    let apply = |(size, handlers)| {
        river.queue.pool_size.set(size);
        river.handlers.set(handlers);
    };
    tune(settings.as_flattened(), apply, theirs).await?;
    let both = in_turn(files.sizes, ours, theirs).await?;
    current.check_and_close().await?;
    river.check_and_close().await?;
    Ok(vec![rates("Claim and ack, beside riverqueue", both)])
}

/// Timed from the first delivery, which leaves out starting up, until every ack is stored.
pub async fn rate(bench: &Bench<impl Runner>) -> Result<f64> {
    let count = bench.sizes.per_round;
    let backlog = bench.fresh_numbers(count);
    let jobs = backlog.clone().map(|number| Job::on(Day::PAST, number));
    bench.queue.add_backlog(jobs.collect()).await?;
    let watch = async |arrivals: Arrivals| arrivals.of(backlog).await;
    let (first, _) = while_working(bench, watch).await?[0];
    bench.note_done(count);
    Ok(count as f64 / bench.stored_at.get().duration_since(first)?.as_secs_f64())
}
