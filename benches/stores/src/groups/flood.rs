//! A quiet group's lateness, in a queue where another group has a flood.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use duewheel::tasks::{Options, Store, Task};
use duewheel_support::bench::lateness::measure_every;
use duewheel_support::bench::stats::percentile;
use duewheel_support::bench::work::{self, Queue};
use duewheel_support::bench::worker::{Handler, Worked};
use tokio::time::sleep;

use super::Sizes;
use crate::fill::fill;

const QUIET: &str = "quiet";
/// Between the quiet group's tasks. It runs one at a time, and must not be its own backlog.
const GAP: Duration = Duration::from_millis(20);
/// Without this, `memory:` would clear the flood before the measurement ended.
const FLOOD_TASK: Duration = Duration::from_millis(1);
/// The quiet group starts this long before the moment, so that its tasks fall due on both sides of it.
const HEAD_START: Duration = Duration::from_millis(500);

struct Flooded(Queue);

/// In milliseconds: the p99 once the flood is due, and the worst around the moment when it falls due.
pub async fn measure(store: &Store, sizes: &Sizes, adds_per_second: f64) -> Result<[f64; 2]> {
    let expected = Duration::from_secs_f64(sizes.flood as f64 / adds_per_second);
    let queue = await_flood(store, sizes.flood, expected).await?;
    let first = sizes.quiet_tasks / 2;
    let around = measure_every(GAP, &queue, 0..first).await?;
    let after = measure_every(GAP, &queue, first..first + sizes.quiet_tasks).await?;

    let (counts, quiet) = (queue.0.counts().await?, first + sizes.quiet_tasks);
    ensure!(counts.done > quiet, "the flood was not served: {counts:?}");
    ensure!(
        counts.due > sizes.flood / 2 && counts.due + counts.done == sizes.flood + quiet,
        "the flood did not last: {counts:?}"
    );
    Ok([percentile(&after, 99), percentile(&around, 100)])
}

/// Adds the flood, and returns just before it falls due. If adding outlasts `allowed`, it starts again.
async fn await_flood(store: &Store, count: u64, mut allowed: Duration) -> Result<Flooded> {
    loop {
        let queue = store.queue("flooded", Options::default()).await?;
        let start = SystemTime::now() + allowed + Duration::from_secs(1);
        let task = |task: Task<String>, _| task.group("flood").at(start + HEAD_START);
        fill(&queue, count, task).await?;
        match start.duration_since(SystemTime::now()) {
            Ok(left) => {
                sleep(left).await;
                return Ok(Flooded(queue));
            }
            Err(late) => allowed = (allowed + late.duration()) * 2,
        }
        store.delete_queue("flooded").await?;
    }
}

impl Worked for Flooded {
    async fn add_at(&self, number: u64, due: SystemTime) -> Result<()> {
        work::add(&self.0, work::task(number).group(QUIET).at(due)).await
    }

    async fn work_until(&self, stop: impl Future, slots: usize, handler: Handler) -> Result<()> {
        let worker = self.0.worker().concurrency(slots);
        let working = worker.run_until(stop, move |lease| {
            let handler = handler.clone();
            async move {
                match lease.group() {
                    Some(QUIET) => handler.note(lease.id(), lease.payload()),
                    _ => sleep(FLOOD_TASK).await,
                }
                anyhow::Ok(())
            }
        });
        working.await;
        Ok(())
    }
}
