//! Measures `sqlite:` beside release 0.2, a bare table and riverqueue. `docs/reference/benchmarks.md`
//! has the method.

mod bench;
mod connection;
mod contenders;
mod files;
mod rounds;
mod workloads;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};
use duewheel_support::bench::page::{Report, Rows, row};
use tokio::runtime::Runtime;

use crate::bench::{FULL, QUICK, Sizes};
use crate::files::{Files, Filled};
use crate::workloads::{adds, drain, footprint, lateness, orders};

/// Compares `sqlite:` with release 0.2, a bare table and riverqueue, and writes the table in
/// docs/sqlite.md. A run with any argument only prints its table.
#[derive(Parser)]
#[command(bin_name = "scripts/compare-stores sqlite")]
#[command(disable_help_subcommand = true)]
struct Arguments {
    /// The rows to measure. By default, all.
    rows: Vec<Row>,
    /// How many tasks wait, in place of a million.
    #[arg(long, value_parser = clap::value_parser!(u64).range(2..))]
    waiting: Option<u64>,
    #[command(flatten)]
    report: Report,
    #[command(subcommand)]
    internal: Option<Internal>,
}

#[derive(Subcommand)]
enum Internal {
    /// Takes one sample in this process, and prints its figures.
    #[command(hide = true)]
    Sample(footprint::Sample),
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Row {
    /// An order and its timeout, beside 0.2's two files.
    Orders,
    /// Adds and cancels, beside a bare table.
    Table,
    /// Adds in batches, beside 0.2.
    Bulk,
    /// A default worker, beside 0.2.
    Worker,
    /// Adds, and claim and ack, beside riverqueue.
    River,
    /// Lateness, beside 0.2.
    Lateness,
    /// The time to open, memory and idle writes, beside 0.2.
    Open,
    /// The time to open and memory, with ten times as many tasks.
    Large,
    /// The file's size with 2 KB payloads, beside 0.2.
    Size,
}

impl Row {
    fn needs(self) -> &'static [Filled] {
        match self {
            Self::Table => &[Filled::Current, Filled::Table],
            Self::River => &[Filled::Current, Filled::River],
            Self::Orders | Self::Bulk | Self::Worker | Self::Lateness | Self::Open => {
                &[Filled::Current, Filled::Release]
            }
            Self::Large => &[Filled::Large],
            Self::Size => &[],
        }
    }

    async fn measure(self, files: &Files) -> Result<Rows> {
        match self {
            Self::Orders => orders::beside_release(files).await,
            Self::Table => adds::beside_table(files).await,
            Self::Bulk => adds::beside_release(files).await,
            Self::Worker => drain::beside_release(files).await,
            Self::River => {
                let adds = adds::beside_river(files).await?;
                Ok([adds, drain::beside_river(files).await?].concat())
            }
            Self::Lateness => lateness::beside_release(files).await,
            Self::Open => footprint::beside_release(files).await,
            Self::Large => footprint::when_large(files),
            Self::Size => footprint::on_disk(files).await,
        }
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(Internal::Sample(sample)) = &arguments.internal {
        return sample.run();
    }
    let table = Runtime::new()?.block_on(arguments.measure())?;
    let is_whole = arguments.rows.is_empty() && arguments.waiting.is_none();
    let quick = arguments.report.quick || !is_whole;
    Report { quick }.table("sqlite.md", "sqlite", table)
}

impl Arguments {
    async fn measure(&self) -> Result<Rows> {
        let sizes = if self.report.quick { QUICK } else { FULL };
        let waiting = self.waiting.unwrap_or(sizes.waiting);
        let rows = match &self.rows[..] {
            [] => Row::value_variants(),
            rows => rows,
        };
        let needed = Vec::from_iter(rows.iter().flat_map(|row| row.needs()).copied());
        let files = Files::fill(&needed, Sizes { waiting, ..sizes }).await?;

        let mut table = vec![row!["", "`sqlite:`", "Peer", "Ratio"]];
        for row in rows {
            eprintln!("{row:?}");
            table.extend(row.measure(&files).await?);
        }
        Ok(table)
    }
}
