//! What groups cost, and how well they keep one tenant's backlog from the others.

mod flood;
mod large;
mod rates;

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use duewheel::tasks::Store;
use duewheel_support::bench::page::{Report, Rows, milliseconds, per_second, row};

use crate::all_stores::{AllStores, HEADINGS};

#[derive(clap::Args)]
pub struct Arguments {
    /// Measures only these stores, with commas between them. The table is then only printed.
    #[arg(long, value_delimiter = ',')]
    stores: Vec<Kind>,
    #[command(flatten)]
    report: Report,
}

/// In the order of [`AllStores::urls`].
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    Memory,
    Sqlite,
    Redis,
    Postgres,
}

struct Sizes {
    small_groups: u64,
    /// For both sides of the worker's rate together.
    draining: Duration,
    flood: u64,
    quiet_tasks: u64,
    blocked_groups: u64,
    /// Of single calls.
    pairs: u64,
}

const FULL: Sizes = Sizes {
    small_groups: 10_000,
    draining: Duration::from_secs(20),
    flood: 100_000,
    quiet_tasks: 300,
    blocked_groups: 1_000,
    pairs: 101,
};

const QUICK: Sizes = Sizes {
    small_groups: 500,
    draining: Duration::from_secs(2),
    flood: 10_000,
    quiet_tasks: 40,
    blocked_groups: 10,
    pairs: 11,
};

const LABELS: [&str; 7] = [
    "",
    "Adds to 10,000 groups of 10, and their share of the rate with no groups",
    "A worker's rate on those, and its share",
    "A quiet group's p99 lateness, while another has 100,000 due",
    "Its worst lateness, when those all fall due at one moment",
    "A claim with 1M tasks in blocked groups, beside a normal one",
    "`remove_group` of 5 tasks among 1M, beside five removes",
];

pub async fn report(arguments: &Arguments) -> Result<()> {
    let sizes = if arguments.report.quick { QUICK } else { FULL };
    let mut rows: Rows = LABELS.iter().map(|label| row![label]).collect();
    let all = AllStores::start()?;
    let columns = (Kind::value_variants().iter()).zip(HEADINGS[1..].iter().zip(all.urls()));
    for (kind, (heading, url)) in columns {
        if !arguments.stores.is_empty() && !arguments.stores.contains(kind) {
            continue;
        }
        let (store, started) = (Store::open(&url).await?, Instant::now());
        let mut column = row![heading];
        let mut note = |cells: [String; 2]| {
            eprintln!("{heading} after {:.0?}: {cells:?}", started.elapsed());
            column.extend(cells);
        };
        let [adds, drain] = rates::measure(&store, &sizes).await?;
        note([adds, drain].map(share));
        let lateness = flood::measure(&store, &sizes, adds.grouped).await?;
        note(lateness.map(milliseconds));
        note(large::measure(&store, &sizes).await?.map(multiple));
        (rows.iter_mut().zip(column)).for_each(|(row, cell)| row.push(cell));
        store.close().await?;
    }
    let quick = arguments.report.quick || !arguments.stores.is_empty();
    Report { quick }.table("groups.md", "groups", rows)
}

fn share(rates::Rates { grouped, plain }: rates::Rates) -> String {
    format!("{}, {:.0}%", per_second(grouped), grouped / plain * 100.0)
}

fn multiple([measured_ms, usual_ms]: [f64; 2]) -> String {
    format!("{measured_ms:.3} ms, {:.2}x", measured_ms / usual_ms)
}
