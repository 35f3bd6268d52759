//! The table that `cargo bench` prints, and the chart of lateness.

use anyhow::Result;

use super::{Duel, FEW, OURS, THEIRS, ratio};
use crate::report::{Axis, Chart, Report, Series, count, markdown};
use crate::workloads::PERCENT_LATER;
use crate::workloads::Workload::{
    self, Backlog, Drain, DrainMany, Heap, Hold, Insert, Lateness, Orders, Remove, Reset,
    ShuffledBacklog,
};

const HEADER: [&str; 5] = ["Workload", "Entries", OURS, THEIRS, "Ratio"];

pub fn report(report: &Report, duel: &mut Duel) -> Result<()> {
    let entries = report.entries();
    report.table("headline", &HEADER, &all_rows(entries, duel)?)?;

    let curves = duel.figures(Lateness, entries)?;
    let series = [OURS, THEIRS]
        .iter()
        .zip(curves)
        .enumerate()
        .map(|(colour, (&name, curve))| {
            let millis = curve[1..].iter().map(|nanos| nanos / 1e6);
            Series::new(name, colour, millis.zip(PERCENT_LATER).collect())
        });
    report.chart(
        "lateness",
        &Chart {
            title: &format!(
                "Lateness of {} entries due within one second",
                count(entries)
            ),
            x: Axis::Linear("Time past the deadline (ms)"),
            y: Axis::Log("Entries that came later still (%)"),
            series: series.collect(),
        },
    )
}

/// An empty `selected` means the whole table.
pub fn print(selected: &[Workload], entries: usize, duel: &mut Duel) -> Result<()> {
    let rows = match selected {
        [] => all_rows(entries, duel)?,
        some => rows(some, entries, duel)?,
    };
    println!("\n{}", markdown(&HEADER, &rows));
    Ok(())
}

fn all_rows(entries: usize, duel: &mut Duel) -> Result<Vec<Vec<String>>> {
    let large = [
        Insert,
        Reset,
        Remove,
        Drain,
        DrainMany,
        Backlog,
        ShuffledBacklog,
        Orders,
        Hold,
        Lateness,
        Heap,
    ];
    let small = [Insert, Reset, Remove];
    Ok([rows(&large, entries, duel)?, rows(&small, FEW, duel)?].concat())
}

fn rows(workloads: &[Workload], entries: usize, duel: &mut Duel) -> Result<Vec<Vec<String>>> {
    let row = |&workload: &Workload| {
        let [ours, theirs] = duel.first_figures(workload, entries)?;
        Ok(vec![
            workload.label().to_owned(),
            count(entries),
            workload.with_unit(ours),
            workload.with_unit(theirs),
            ratio(theirs, ours),
        ])
    };
    workloads.iter().map(row).collect()
}
