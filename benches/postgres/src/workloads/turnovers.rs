//! Fills and empties the table ten times, with only autovacuum to clean up.

use std::array;
use std::time::Duration;

use anyhow::Result;
use duewheel_support::bench::page::per_second;
use duewheel_support::bench::stats::median_of;
use duewheel_support::bench::work::Day;

use super::{Calls, drain};
use crate::bench::{Bench, Sizes};
use crate::contenders::{Duewheel, Producer, Tuning};
use crate::tuned::Tuned;

/// A turnover takes seconds here, so the default of a minute would never come round.
const SETTINGS: &str = "autovacuum_naptime = 1s";
const TURNOVERS: u64 = 10;
const BATCHES: Calls = Calls {
    tasks_each: 256,
    in_flight: 4,
};

/// Bytes of the full table with its indexes, adds a second, and claims and acks a second.
#[derive(Clone, Copy)]
pub struct Turnovers {
    /// Medians of turnovers 2 to 4. The first has no dead rows to work among.
    pub early: [f64; 3],
    /// Medians of turnovers 8 to 10.
    pub late: [f64; 3],
}

pub async fn measure(sizes: Sizes) -> Result<Turnovers> {
    let bench = Bench::<Duewheel>::new(sizes, SETTINGS).await?;
    let mut rounds = Vec::new();
    for turnover in 1..=TURNOVERS {
        let numbers = bench.fresh_numbers(sizes.per_turnover);
        let add = async |batch| bench.queue.add_batch(batch, Day(turnover)).await;
        let (_, adds) = BATCHES.make(numbers.clone(), Duration::MAX, add).await?;
        let size = "select pg_total_relation_size('duewheel.tasks')";
        let bytes = bench.database.number(size).await? as f64;
        let queue = Tuned::new(&bench.queue, Tuning::Bulk(2_000));
        let acks = drain::rate(&bench, queue, numbers).await?;
        eprintln!(
            "  Turnover {turnover}: {:.1} MB, adds {}, claim and ack {}",
            bytes / 1e6,
            per_second(adds),
            per_second(acks)
        );
        rounds.push([bytes, adds, acks]);
    }
    let medians = |rounds| array::from_fn(|index| median_of(rounds, index));
    Ok(Turnovers {
        early: medians(&rounds[1..4]),
        late: medians(&rounds[7..]),
    })
}
