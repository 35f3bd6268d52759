//! Measures `postgres://` beside other PostgreSQL queues. `docs/reference/benchmarks.md` has the
//! method.

mod bench;
mod contenders;
mod database;
mod loader;
mod table;
mod tuned;
mod workloads;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use duewheel_support::bench::page::Report;

use crate::bench::{Bench, FULL, QUICK, Sizes};
use crate::contenders::{Contender, Duewheel, Graphile, Plain, Producer, River};
use crate::table::{Figures, Results};
use crate::workloads::{adds, drain, orders, promptness, rivals, snapshot, turnovers};

/// Compares `postgres://` with graphile_worker and riverqueue, and writes the table in
/// docs/postgres.md. A run with any option only prints its table.
#[derive(Parser)]
struct Arguments {
    /// The rows to measure. By default, all.
    rows: Vec<Row>,
    /// The contenders to measure, separated by commas. By default, all.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Name>,
    /// How many tasks wait, in place of a million.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    waiting: Option<u64>,
    /// How many tasks the table holds in each turnover.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    per_turnover: Option<u64>,
    #[command(flatten)]
    report: Report,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Row {
    /// Adds with ids, batched.
    Adds,
    /// An order and its add in one transaction.
    Orders,
    /// Claim and ack, remembering nothing.
    Drain,
    /// Claim and ack, remembering done ids.
    Remembering,
    /// Lateness, and queries when idle.
    Lateness,
    /// Twenty instances on one queue.
    Rivals,
    /// A claim under a held snapshot.
    Snapshot,
    /// Ten turnovers of the table.
    Turnovers,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Name {
    Duewheel,
    Graphile,
    River,
    /// An INSERT into an indexed table, for `orders`.
    Plain,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let rows = table::rows(&arguments.measure().await?);
    let Arguments {
        waiting,
        per_turnover,
        ..
    } = arguments;
    let is_whole = arguments.rows.is_empty() && arguments.only.is_empty();
    let quick = arguments.report.quick || !is_whole || waiting.or(per_turnover).is_some();
    Report { quick }.table("postgres.md", "postgres", rows)
}

impl Arguments {
    fn sizes(&self) -> Sizes {
        let sizes = if self.report.quick { QUICK } else { FULL };
        Sizes {
            waiting: self.waiting.unwrap_or(sizes.waiting),
            per_turnover: self.per_turnover.unwrap_or(sizes.per_turnover),
            ..sizes
        }
    }

    /// Whether to measure any of these rows for this contender.
    fn wants(&self, name: Name, rows: &[Row]) -> bool {
        (self.only.is_empty() || self.only.contains(&name))
            && (self.rows.is_empty() || rows.iter().any(|row| self.rows.contains(row)))
    }

    async fn bench<P: Producer>(&self, name: Name, rows: &[Row]) -> Result<Option<Bench<P>>> {
        Ok(match self.wants(name, rows) {
            true => Some(Bench::crowded(self.sizes()).await?),
            false => None,
        })
    }

    /// The contenders take turns row by row, since the machine's speed drifts within minutes. The
    /// workloads that leave their tasks waiting come last.
    async fn measure(&self) -> Result<Results> {
        const SHARED: [Row; 4] = [Row::Lateness, Row::Drain, Row::Orders, Row::Adds];
        let our_rows = [&SHARED[..], &[Row::Remembering, Row::Rivals, Row::Snapshot]].concat();
        let duewheel = self.bench::<Duewheel>(Name::Duewheel, &our_rows).await?;
        let graphile = self.bench::<Graphile>(Name::Graphile, &SHARED).await?;
        let river = self.bench::<River>(Name::River, &SHARED).await?;
        let plain = self.bench::<Plain>(Name::Plain, &[Row::Orders]).await?;

        let mut results = Results::default();
        let ours = |row| {
            duewheel
                .as_ref()
                .filter(|_| self.wants(Name::Duewheel, &[row]))
        };
        for row in SHARED
            .into_iter()
            .filter(|row| self.rows.is_empty() || self.rows.contains(row))
        {
            measure_row(row, river.as_ref(), &mut results.river).await?;
            if let (Row::Orders, Some(plain)) = (row, &plain) {
                results.plain_orders = Some(orders::measure(plain).await?);
            }
            measure_row(row, duewheel.as_ref(), &mut results.duewheel).await?;
            if let (Row::Drain, Some(bench)) = (row, ours(Row::Remembering)) {
                results.remembering = Some(drain::remembering(bench).await?);
            }
            measure_row(row, graphile.as_ref(), &mut results.graphile).await?;
        }
        if let (None, Some(bench)) = (results.remembering, ours(Row::Remembering)) {
            results.remembering = Some(drain::remembering(bench).await?);
        }
        if let Some(bench) = ours(Row::Rivals) {
            results.rivals = Some(rivals::measure(bench).await?);
        }
        if let Some(bench) = ours(Row::Snapshot) {
            results.snapshot = Some(snapshot::measure(bench).await?);
        }
        drop((duewheel, graphile, river, plain));
        if self.wants(Name::Duewheel, &[Row::Turnovers]) {
            results.turnovers = Some(turnovers::measure(self.sizes()).await?);
        }
        Ok(results)
    }
}

/// For the rows that every contender has.
async fn measure_row<C: Contender>(
    row: Row,
    bench: Option<&Bench<C>>,
    figures: &mut Figures,
) -> Result<()> {
    let Some(bench) = bench else {
        return Ok(());
    };
    eprintln!("{}", C::NAME);
    match row {
        Row::Lateness => figures.promptness = Some(promptness::measure(bench).await?),
        Row::Drain => figures.drain = Some(drain::measure(bench, &bench.queue).await?),
        Row::Orders => figures.orders = Some(orders::measure(bench).await?),
        Row::Adds => figures.adds = Some(adds::measure(bench).await?),
        Row::Remembering | Row::Rivals | Row::Snapshot | Row::Turnovers => {}
    }
    Ok(())
}
