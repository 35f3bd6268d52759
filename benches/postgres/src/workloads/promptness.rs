//! Lateness, and what the same settings cost while nothing is due.

use std::time::Duration;

use anyhow::Result;
use duewheel_support::bench::lateness;
use duewheel_support::bench::stats::percentile;
use duewheel_support::bench::worker::while_working;
use tokio::time::sleep;

use super::Both;
use crate::bench::Bench;
use crate::contenders::{Contender, Tuning};
use crate::tuned::Tuned;

/// Untimed tasks. riverqueue takes a second or so to elect a leader and start its scheduler.
const WARM_UP: usize = 1_500;
const LIMIT: Duration = Duration::from_secs(12);
/// For the queries with which a worker starts.
const SETTLE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Promptness {
    pub lateness: Lateness,
    pub idle_queries: f64,
}

#[derive(Clone, Copy)]
pub struct Lateness {
    pub median_ms: f64,
    pub p99_ms: f64,
    /// The worker was cut off, so it would have been later still.
    pub is_lower_bound: bool,
}

/// The tuning with the lowest p99 counts.
pub async fn measure<C: Contender>(bench: &Bench<C>) -> Result<Both<Promptness>> {
    let mut tried = Vec::new();
    for &tuning in C::PROMPT {
        tried.push((tuning, late(bench, tuning).await?));
    }
    let best = tried
        .into_iter()
        .min_by(|a, b| a.1.p99_ms.total_cmp(&b.1.p99_ms));
    let (tuning, tuned) = best.expect("each contender has a tuning");
    let default = late(bench, Tuning::Default).await?;
    Ok(Both {
        tuned: with_idle_queries(bench, tuning, tuned).await?,
        default: with_idle_queries(bench, Tuning::Default, default).await?,
    })
}

async fn late(bench: &Bench<impl Contender>, tuning: Tuning) -> Result<Lateness> {
    let numbers = bench.fresh_numbers(WARM_UP as u64 + bench.sizes.timed_for_lateness);
    let queue = Tuned::at_most(LIMIT, &bench.queue, tuning);
    let samples = lateness::measure(&queue, numbers).await?;
    bench.check_added(0).await?;
    let [median, p99] = [50, 99].map(|percent| percentile(&samples[WARM_UP..], percent));
    let slow = queue.slow_adds.get();
    eprintln!("  Lateness, {tuning:?}: median {median:.1} ms, p99 {p99:.1} ms, {slow} slow adds");
    Ok(Lateness {
        median_ms: median,
        p99_ms: p99,
        is_lower_bound: queue.cut_off.get().is_some(),
    })
}

async fn with_idle_queries(
    bench: &Bench<impl Contender>,
    tuning: Tuning,
    lateness: Lateness,
) -> Result<Promptness> {
    let count = async |_| {
        sleep(SETTLE).await;
        bench.database.queries_per_second(bench.sizes.idle).await
    };
    let idle_queries = while_working(&Tuned::new(&bench.queue, tuning), count).await?;
    bench.check_added(0).await?;
    Ok(Promptness {
        lateness,
        idle_queries,
    })
}
