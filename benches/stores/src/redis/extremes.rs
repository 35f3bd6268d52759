//! Loads that only duewheel is put under: large payloads, and more callers than the server can serve.

use std::cell::Cell;
use std::time::Instant;

use anyhow::{Result, ensure};
use duewheel::tasks::{Options, Store, Task};
use duewheel_support::bench::page::{milliseconds, per_second, row};
use duewheel_support::bench::work::Day;
use futures_util::future::try_join_all;

use super::{Bench, gauges};

const LARGE_TASKS: usize = 64;
const CALLERS: usize = 8_000;
const TASKS_PER_CALL: u64 = 128;

pub async fn large_payloads(bench: &Bench) -> Result<Vec<String>> {
    eprintln!("Large payloads");
    let queue = bench.ours(1).await?;
    let queue = queue.first();
    let life = async {
        let payload = "x".repeat((1 << 20) - 2);
        queue
            .add_all((0..LARGE_TASKS).map(|number| Task::new(number.to_string(), payload.clone())))
            .await?;
        let leases = try_join_all((0..LARGE_TASKS).map(|_| queue.claim())).await?;
        let acks = try_join_all(leases.iter().flatten().map(|lease| lease.ack())).await?;
        ensure!(acks.len() == LARGE_TASKS, "a large task was not delivered");
        Ok(())
    };
    let ((), longest) = gauges::with_longest_script(&bench.server, life).await?;
    Ok(row![
        "Longest script with payloads of 1 MiB",
        milliseconds(longest)
    ])
}

pub async fn overload(bench: &Bench) -> Result<Vec<String>> {
    eprintln!("Overload");
    bench.server.ask::<()>("FLUSHALL SYNC");
    let queue = Store::open(&bench.url())
        .await?
        .queue("bench", Options::default())
        .await?;
    let (day, next, acknowledged, started) =
        (Day::future()?, Cell::new(0), Cell::new(0), Instant::now());
    let caller = async |_| {
        while started.elapsed() < bench.sizes.overload_for {
            let first = next.replace(next.get() + TASKS_PER_CALL);
            match queue
                .add_all((first..first + TASKS_PER_CALL).map(|number| day.task(number)))
                .await
            {
                Ok(_) => acknowledged.update(|count| count + TASKS_PER_CALL),
                Err(error) => ensure!(error.is_unavailable(), error),
            }
        }
        Ok(())
    };
    try_join_all((0..CALLERS).map(caller)).await?;
    let rate = acknowledged.get() as f64 / started.elapsed().as_secs_f64();
    let share = 100.0 * acknowledged.get() as f64 / queue.counts().await?.waiting as f64;
    let label = "Acknowledged adds, with 8,000 callers looping on `add_all`";
    Ok(row![
        label,
        per_second(rate),
        "",
        format!("{share:.0}% of those stored")
    ])
}
