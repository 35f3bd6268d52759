//! The slowest insert while a map grows, beside std's `HashMap`.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use duewheel::SharedDelayMap;

use crate::allocator::MIMALLOC;
use crate::report::{Report, count, time};
use crate::sample::{cli_name, rerun_with, take_turns};
use crate::stopwatch::Stopwatch;

#[derive(Clone, Copy, ValueEnum)]
enum Map {
    Shared,
    Std,
}

#[derive(clap::Args)]
pub struct Sample {
    map: Map,
    #[arg(default_value = "10000000")]
    ids: usize,
}

impl Sample {
    /// Prints the slowest insert's nanoseconds.
    pub fn run(self) -> Result<()> {
        let (shared, mut std) = (SharedDelayMap::new(), HashMap::new());
        let mut watch = Stopwatch::new();
        for id in 0..self.ids as u64 {
            let old = watch.time(|| match self.map {
                Map::Shared => shared
                    .insert(id, id, Duration::from_secs(1_800))
                    .expect("an open map"),
                Map::Std => std.insert(id, id),
            });
            ensure!(old.is_none(), "a new id was found");
        }
        ensure!(shared.len() + std.len() == self.ids, "an id was lost");
        println!("{}", watch.slowest.as_nanos());
        Ok(())
    }
}

pub fn report(report: &Report) -> Result<()> {
    let (ids, mut rows) = (10 * report.entries(), Vec::new());
    for (allocator, variable) in [
        ("glibc's allocator", None),
        ("mimalloc", Some(MIMALLOC.to_str()?)),
    ] {
        let sample = |map| {
            rerun_with(
                ["growth-sample", &cli_name(map), &ids.to_string()],
                variable,
            )
        };
        let figures = take_turns(
            Map::value_variants(),
            report.entries(),
            report.samples(),
            sample,
        )?;
        let (ours, theirs) = (figures[0][0], figures[1][0]);
        let ratio = format!("{:.0}x", theirs / ours);
        rows.push(vec![
            format!("With {allocator}"),
            time(ours),
            time(theirs),
            ratio,
        ]);
    }
    let title = format!("Slowest insert on the way to {} ids", count(ids));
    report.table(
        "growth",
        &[&title, "`SharedDelayMap`", "`HashMap`", "Ratio"],
        &rows,
    )
}
