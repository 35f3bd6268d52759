//! The table of `Wheel` beside other crates.

use anyhow::Result;

use super::sample::{Design, Sample, compare};
use super::workloads::{CANCEL, EXPIRY, INSERT, POLLED_JUMP};
use crate::report::{FEW, Report, count};

/// A crate with two settings shows the better figure in each row.
const CRATES: [(&str, &[Design]); 4] = [
    ("duewheel", &[Design::Duewheel]),
    ("timer-queue 0.1.1", &[Design::TimerQueue]),
    (
        "slab-wheel 0.0.1",
        &[Design::SlabWheel, Design::SlabWheelExact],
    ),
    (
        "nexus-timer 1.5.0",
        &[Design::NexusTimer, Design::NexusTimerWide],
    ),
];
const ROWS: [(&str, usize); 4] = [
    ("Insert", INSERT),
    ("Cancel", CANCEL),
    ("Expiry in steps", EXPIRY),
    ("Expiry in one jump", POLLED_JUMP),
];

pub fn report_rivals(report: &Report) -> Result<()> {
    let mut rows = Vec::new();
    for entries in [FEW, report.entries()] {
        let designs = CRATES.iter().flat_map(|(_, designs)| *designs);
        let contenders: Vec<_> = designs
            .map(|&design| Sample::new(design, entries, 30))
            .collect();
        let figures = compare(&contenders, report.samples())?;
        for (label, place) in ROWS {
            let mut column = figures.iter().map(|figures| figures[place]);
            let best = CRATES.map(|(_, designs)| least(column.by_ref().take(designs.len())));
            let [ours, rivals @ ..] = best;
            let mut row = vec![label.to_owned(), count(entries)];
            row.extend(best.map(|nanos| format!("{nanos:.1} ns")));
            row.push(format!("{:.2}x", least(rivals) / ours));
            rows.push(row);
        }
    }
    let names = CRATES.map(|(name, _)| name);
    let header = [
        &["Per entry", "Entries"],
        &names[..],
        &["Best rival / duewheel"],
    ]
    .concat();
    report.table("rivals", &header, &rows)
}

fn least(figures: impl IntoIterator<Item = f64>) -> f64 {
    figures.into_iter().fold(f64::INFINITY, f64::min)
}
