//! The two maps beside what people use instead.

mod contenders;
mod life;

use anyhow::Result;
use clap::ValueEnum;
use delay_map::HashMapDelay;
use duewheel::{DelayMap, SharedDelayMap};

use crate::report::Report;
use crate::sample::{cli_name, median, rerun};
use contenders::BehindMutex;

#[derive(Clone, Copy, ValueEnum)]
enum Map {
    Delay,
    HashDelay,
    Shared,
    BehindMutex,
}

#[derive(clap::Args)]
pub struct Sample {
    map: Map,
    #[arg(default_value = "1000000")]
    orders: u64,
}

impl Sample {
    /// Prints nanoseconds per order.
    pub fn run(self) -> Result<()> {
        let Self { map, orders } = self;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()?;
        let task = runtime.spawn(async move {
            match map {
                Map::Delay => life::in_one_task::<DelayMap<_, _>>(orders).await,
                Map::HashDelay => life::in_one_task::<HashMapDelay<_, _>>(orders).await,
                Map::Shared => life::shared::<SharedDelayMap<_, _>>(orders).await,
                Map::BehindMutex => life::shared::<BehindMutex>(orders).await,
            }
        });
        let spent = runtime.block_on(task)?;
        println!("{}", spent.as_nanos() as f64 / orders as f64);
        Ok(())
    }
}

pub fn report(report: &Report) -> Result<()> {
    let pairs = [
        (
            "`DelayMap` and delay_map 0.4.1's `HashMapDelay`, CPU time",
            [Map::Delay, Map::HashDelay],
        ),
        (
            "`SharedDelayMap` and tokio-util behind a mutex, wall time",
            [Map::Shared, Map::BehindMutex],
        ),
    ];
    let orders = report.entries().to_string();
    let mut rows = Vec::new();
    for (label, maps) in pairs {
        let mut figures = [Vec::new(), Vec::new()];
        for _ in 0..report.samples() {
            for (map, figures) in maps.into_iter().zip(&mut figures) {
                figures.extend(rerun(["map-sample", &cli_name(map), &orders])?);
            }
        }
        let [ours, theirs] = figures.map(median);
        rows.push(vec![
            label.to_owned(),
            format!("{ours:.0} ns"),
            format!("{theirs:.0} ns"),
            format!("{:.1}x", theirs / ours),
        ]);
    }
    report.table("maps", &["Per order", "duewheel", "Peer", "Ratio"], &rows)
}
