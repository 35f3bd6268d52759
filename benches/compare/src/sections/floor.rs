//! The main calls beside the least that they could cost.

use anyhow::Result;

use super::{Duel, OURS, ratio};
use crate::queue::Contender;
use crate::report::{Report, time};
use crate::sample::{in_fresh_process, rerun, take_turns};
use crate::workloads::Workload::{Drain, Insert, Remove, Reset};

pub fn report(report: &Report, duel: &mut Duel) -> Result<()> {
    let (entries, turns, mut rows) = (report.entries(), report.samples(), Vec::new());
    let mut add_row = |label: &str, ours, floor| {
        rows.push(vec![
            label.to_owned(),
            time(ours),
            time(floor),
            ratio(ours, floor),
        ]);
    };
    for workload in [Insert, Reset, Remove, Drain] {
        let [ours, _] = duel.first_figures(workload, entries)?;
        let sample = |queue| in_fresh_process(workload, queue, entries);
        let floor = take_turns(&[Contender::Floor], entries, turns, sample)?;
        add_row(workload.label(), ours, floor[0][0]);
    }
    let sample = |map| rerun(["ids-sample", map, &entries.to_string()]);
    let figures = take_turns(&["delay", "floor"], entries, turns, sample)?;
    for (column, call) in ["insert", "touch", "cancel"].into_iter().enumerate() {
        let label = format!("`DelayMap::{call}`, by `String` id");
        add_row(&label, figures[0][column], figures[1][column]);
    }
    report.table("floor", &["Call", OURS, "Floor", "Times the floor"], &rows)
}
