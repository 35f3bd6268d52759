//! The two maps beside what people use instead.

mod contenders;
pub mod growth;
pub mod ids;
mod life;
pub mod sessions;

use anyhow::Result;
use clap::ValueEnum;
use delay_map::HashMapDelay;
use duewheel::{DelayMap, SharedDelayMap};

use crate::report::Report;
use crate::sample::{cli_name, in_task, rerun, take_turns};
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
        let spent = in_task(async move {
            match map {
                Map::Delay => life::in_one_task::<DelayMap<_, _>>(orders).await,
                Map::HashDelay => life::in_one_task::<HashMapDelay<_, _>>(orders).await,
                Map::Shared => life::shared::<SharedDelayMap<_, _>>(orders).await,
                Map::BehindMutex => life::shared::<BehindMutex>(orders).await,
            }
        });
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
    let orders = report.entries();
    let mut rows = Vec::new();
    for (label, maps) in pairs {
        let sample = |map| rerun(["map-sample", &cli_name(map), &orders.to_string()]);
        let figures = take_turns(&maps, orders, report.samples(), sample)?;
        let (ours, theirs) = (figures[0][0], figures[1][0]);
        rows.push(vec![
            label.to_owned(),
            format!("{ours:.0} ns"),
            format!("{theirs:.0} ns"),
            format!("{:.1}x", theirs / ours),
        ]);
    }
    report.table("maps", &["Per order", "duewheel", "Peer", "Ratio"], &rows)
}
