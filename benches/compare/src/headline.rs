//! The table that `cargo bench` prints, in Markdown.

use anyhow::Result;
use clap::ValueEnum;

use crate::queue::Contender;
use crate::sample::{in_fresh_process, median};
use crate::workloads::Workload;

/// Prints each row as soon as it is measured. An empty `selected` means every row.
pub fn print_table(selected: &[Workload], entries: usize, samples: usize) -> Result<()> {
    let workloads = match selected {
        [] => Workload::value_variants(),
        some => some,
    };
    println!(
        "Entries: {entries}. Samples: {samples}. Ratio: tokio-util's median over duewheel's.\n"
    );
    print_row(["Workload", "duewheel", "tokio-util 0.7.20", "Ratio"]);
    print_row(["---", "---:", "---:", "---:"]);
    for &workload in workloads {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        // Taking turns spreads any drift in the machine's speed over both queues.
        for _ in 0..samples {
            ours.push(in_fresh_process(workload, Contender::Duewheel, entries)?);
            theirs.push(in_fresh_process(workload, Contender::TokioUtil, entries)?);
        }
        let (ours, theirs) = (median(ours), median(theirs));
        print_row([
            workload.label(),
            &workload.with_unit(ours),
            &workload.with_unit(theirs),
            &format!("{:.1}x", theirs / ours),
        ]);
    }
    Ok(())
}

fn print_row([workload, ours, theirs, ratio]: [&str; 4]) {
    println!("| {workload:<42} | {ours:>9} | {theirs:>17} | {ratio:>6} |");
}
