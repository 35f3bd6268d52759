//! Many instances wait for the tasks of one queue.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use duewheel_support::bench::lateness;
use duewheel_support::bench::stats::percentile;
use duewheel_support::bench::worker::{Handler, Worked};
use futures_util::FutureExt;
use futures_util::future::try_join_all;

use crate::bench::Bench;
use crate::contenders::{Contender, Duewheel, Producer, Tuning};

const INSTANCES: usize = 20;
/// Far enough apart that tasks do not share a claim.
const GAP: Duration = Duration::from_millis(20);
/// Untimed tasks, while the instances connect.
const WARM_UP: usize = 100;

#[derive(Clone, Copy)]
pub struct Rivals {
    pub claims_per_task: f64,
    pub p99_ms: f64,
}

struct Fleet<'a> {
    producer: &'a Duewheel,
    instances: Vec<Duewheel>,
}

impl Worked for Fleet<'_> {
    async fn add_at(&self, number: u64, due: SystemTime) -> Result<()> {
        self.producer.add_at(number, due).await
    }

    async fn work_until(&self, stop: impl Future, _slots: usize, handler: Handler) -> Result<()> {
        let stop = stop.map(drop).shared();
        let instances = self.instances.iter();
        try_join_all(
            instances.map(|it| it.work_until(stop.clone(), Tuning::Default, handler.clone())),
        )
        .await?;
        Ok(())
    }
}

pub async fn measure(bench: &Bench<Duewheel>) -> Result<Rivals> {
    let fleet = Fleet {
        producer: &bench.queue,
        instances: try_join_all((0..INSTANCES).map(|_| Duewheel::open(&bench.database))).await?,
    };
    let count = WARM_UP as u64 + bench.sizes.timed_for_lateness / 3;
    let running = lateness::measure_every(GAP, &fleet, bench.fresh_numbers(count));
    let (samples, claims) = bench.database.counting("%duewheel.work%", running).await?;
    bench.check_added(0).await?;
    Ok(Rivals {
        claims_per_task: claims as f64 / count as f64,
        p99_ms: percentile(&samples?[WARM_UP..], 99),
    })
}
