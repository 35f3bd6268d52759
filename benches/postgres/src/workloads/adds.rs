//! Delayed tasks with ids, added in batches.

use anyhow::Result;
use duewheel_support::bench::work::Day;

use super::Calls;
use crate::bench::Bench;
use crate::contenders::Producer;

/// Tasks in a batch, and batches in flight.
const SETTINGS: [(u64, usize); 3] = [(256, 1), (256, 4), (1_024, 4)];

pub async fn measure(bench: &Bench<impl Producer>) -> Result<f64> {
    let (sizes, day) = (bench.sizes, Day::future()?);
    let settings = SETTINGS.map(|(tasks_each, in_flight)| Calls {
        tasks_each,
        in_flight,
    });
    let round = async |calls: Calls| {
        let numbers = bench.fresh_numbers(sizes.adds);
        let add = async |batch| bench.queue.add_batch(batch, day).await;
        let (added, rate) = calls.make(numbers, sizes.round_limit, add).await?;
        bench.check_added(added).await?;
        Ok(rate)
    };
    bench.best_rate("Adds", &settings, round).await
}
