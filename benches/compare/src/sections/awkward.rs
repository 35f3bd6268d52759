//! The mean and the slowest call under loads that could find a cliff.

use anyhow::Result;

use super::Duel;
use crate::report::{Report, count, time};
use crate::workloads::Timing;
use crate::workloads::Workload::{
    Equal, OneKey, PeekPop, PeekRemove, Refill, Reversed, ReversedInUse,
};

const HEADER: [&str; 5] = [
    "Load",
    "duewheel, mean",
    "tokio-util, mean",
    "duewheel, slowest",
    "tokio-util, slowest",
];

pub fn report(report: &Report, duel: &mut Duel) -> Result<()> {
    let entries = report.entries();
    let mut rows = Vec::new();
    for workload in [
        Equal,
        Reversed,
        ReversedInUse,
        OneKey,
        Refill,
        PeekPop,
        PeekRemove,
    ] {
        let [ours, theirs] = duel.figures(workload, entries)?;
        // A load with a second phase pops what its first inserted.
        let labels = [
            workload.label().to_owned(),
            workload.label().replace("insert", "pop"),
        ];
        let phases = Timing::phases(&ours).zip(Timing::phases(&theirs));
        for (label, (ours, theirs)) in labels.into_iter().zip(phases) {
            rows.push(vec![
                label,
                mean(&ours, entries),
                mean(&theirs, entries),
                time(ours.slowest),
                time(theirs.slowest),
            ]);
        }
    }
    report.table("awkward", &HEADER, &rows)
}

fn mean(timing: &Timing, entries: usize) -> String {
    let mean = time(timing.mean);
    if timing.items < entries {
        format!("{mean} (first {})", count(timing.items))
    } else {
        mean
    }
}
