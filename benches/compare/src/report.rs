//! Publishes results: tables go into `docs/performance.md` and charts into `docs/charts`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use duewheel_support::bench::markdown::{DOCS, publish, render};

pub use crate::chart::{Axis, Chart, Series};

const SIZES: [usize; 5] = [FEW, 10_000, 100_000, 1_000_000, 10_000_000];
/// The size of a small queue.
pub const FEW: usize = 1_000;

#[derive(clap::Args)]
pub struct Report {
    /// Tries the workloads at small sizes, prints the tables and writes nothing.
    #[arg(long)]
    quick: bool,
}

impl Report {
    /// How many fresh processes to take the median of.
    pub fn samples(&self) -> usize {
        if self.quick { 1 } else { 3 }
    }

    /// The sizes of a table or chart of cost against size.
    pub fn sizes(&self) -> &'static [usize] {
        if self.quick { &SIZES[..2] } else { &SIZES }
    }

    /// The size of a large queue.
    pub fn entries(&self) -> usize {
        if self.quick { 10_000 } else { 1_000_000 }
    }

    /// Prints a table, and puts it between `<!-- name -->` and `<!-- /name -->` in the page.
    pub fn table(
        &self,
        name: &str,
        header: &[impl AsRef<str>],
        rows: &[Vec<String>],
    ) -> Result<()> {
        let table = markdown(header, rows);
        println!("\n{table}\n");
        if self.quick {
            return Ok(());
        }
        publish("performance.md", name, &table)
    }

    /// Draws `docs/charts/NAME.svg`.
    pub fn chart(&self, name: &str, chart: &Chart) -> Result<()> {
        let svg = chart.to_svg()?;
        if self.quick {
            return Ok(());
        }
        let charts = Path::new(DOCS).join("charts");
        fs::create_dir_all(&charts)?;
        fs::write(charts.join(format!("{name}.svg")), svg)
            .with_context(|| format!("could not write docs/charts/{name}.svg"))
    }
}

pub fn markdown(header: &[impl AsRef<str>], rows: &[Vec<String>]) -> String {
    let header = header.iter().map(|cell| cell.as_ref().to_owned()).collect();
    render(std::iter::once(header).chain(rows.iter().cloned()))
}

/// A count with thousands set apart, or in millions: `1,000` or `10M`.
pub fn count(count: usize) -> String {
    match count {
        ..1_000 => count.to_string(),
        1_000..1_000_000 => format!("{},{:03}", count / 1_000, count % 1_000),
        _ => format!("{}M", count as f64 / 1e6),
    }
}

/// Nanoseconds, in the unit that suits their size.
pub fn time(nanos: f64) -> String {
    match nanos {
        ..1e4 => format!("{nanos:.1} ns"),
        ..1e6 => format!("{:.1} µs", nanos / 1e3),
        _ => format!("{:.2} ms", nanos / 1e6),
    }
}
