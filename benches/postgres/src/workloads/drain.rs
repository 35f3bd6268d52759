//! Claim and ack of a backlog, through each contender's worker.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use duewheel_support::bench::page::per_second;
use duewheel_support::bench::work::Day;
use duewheel_support::bench::worker::{Arrivals, while_working};
use tokio::time::{sleep, timeout};

use super::Both;
use crate::bench::Bench;
use crate::contenders::{Contender, Duewheel, Tuning};
use crate::tuned::Tuned;

const DEFAULT_LIMIT: Duration = Duration::from_secs(3);
const LAST_ACKS: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(2);

pub async fn measure<C: Contender>(bench: &Bench<C>, queue: &C) -> Result<Both<f64>> {
    let round = async |queue, count| {
        let backlog = bench.backlog(count, Day::PAST).await?;
        rate(bench, queue, backlog).await
    };
    let default = Tuned::at_most(DEFAULT_LIMIT, queue, Tuning::Default);
    let default = round(default, bench.sizes.small_backlog).await?;
    eprintln!("  Claim and ack, Default: {}", per_second(default));
    let tuned = async |tuning| round(Tuned::new(queue, tuning), bench.sizes.backlog).await;
    let tuned = bench.best_rate("Claim and ack", C::BULK, tuned).await?;
    Ok(Both { tuned, default })
}

pub async fn remembering(bench: &Bench<Duewheel>) -> Result<Both<f64>> {
    eprintln!("  Remembering done ids:");
    let queue = bench.queue.remembering().await?;
    let first = bench.fresh_numbers(0).start;
    let rates = measure(bench, &queue).await?;
    let finished = bench.fresh_numbers(0).start - first;
    let done = queue.queue.counts().await?.done;
    ensure!(done == finished, "{done} ids of {finished} are remembered");
    Ok(rates)
}

/// Timed from the first delivery, which leaves out starting up, until the server has every ack.
/// Of a worker that is cut off, the deliveries until then count.
pub async fn rate<C: Contender>(
    bench: &Bench<C>,
    queue: Tuned<'_, C>,
    backlog: Range<u64>,
) -> Result<f64> {
    let acknowledged = async {
        while bench.database.number(C::UNACKNOWLEDGED).await? > 0 {
            sleep(LOOK_EVERY).await;
        }
        anyhow::Ok(())
    };
    let watch = async |arrivals: Arrivals| {
        let arrivals = arrivals.of(backlog).await?;
        let waited = timeout(LAST_ACKS, acknowledged).await;
        waited.context("tasks were never acknowledged")??;
        let end = queue.cut_off.get().unwrap_or_else(SystemTime::now);
        let count = arrivals.iter().filter(|(time, _)| *time <= end).count();
        Ok(count as f64 / end.duration_since(arrivals[0].0)?.as_secs_f64())
    };
    let rate = while_working(&queue, watch).await?;
    bench.check_added(0).await?;
    Ok(rate)
}
