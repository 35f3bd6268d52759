//! Allocations in steady state, and the size of an empty queue.

use anyhow::Result;

use super::{Duel, FEW, OURS, THEIRS};
use crate::report::{Report, count};
use crate::workloads::Workload::{Allocations, Empty, PeakHeap};

pub fn report(report: &Report, duel: &mut Duel) -> Result<()> {
    let after_many = format!("Empty queue, after {} entries", count(FEW));
    let sizes = [
        Empty.label(),
        "Empty queue, after one entry",
        &after_many,
        "The same, after `shrink_to_fit`",
    ];
    let mut rows = Vec::new();
    for (workload, entries, labels) in [
        (PeakHeap, report.entries(), &[PeakHeap.label()][..]),
        (
            Allocations,
            report.entries() / 100,
            &[Allocations.label()][..],
        ),
        (Empty, FEW, &sizes),
    ] {
        let [ours, theirs] = duel.figures(workload, entries)?;
        for ((&label, ours), theirs) in labels.iter().zip(ours).zip(theirs) {
            rows.push(vec![
                label.to_owned(),
                workload.with_unit(ours),
                workload.with_unit(theirs),
            ]);
        }
    }
    report.table("memory", &["Measure", OURS, THEIRS], &rows)
}
