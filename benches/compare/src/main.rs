//! Measures duewheel beside tokio-util. `docs/performance.md` describes the method.

mod headline;
mod queue;
mod sample;
mod workloads;

use std::num::NonZeroUsize;

use clap::{Parser, Subcommand};

use crate::queue::Contender;
use crate::workloads::Workload;

/// Measures duewheel beside tokio-util, on the real clock.
#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    action: Action,
    /// Entries in the queue.
    #[arg(long, global = true, default_value = "1000000")]
    entries: NonZeroUsize,
}

#[derive(Subcommand)]
enum Action {
    /// Prints the table of medians, taking each sample in a fresh process.
    Headline {
        /// The rows to run; all of them by default.
        workloads: Vec<Workload>,
        /// Samples of each queue for each row.
        #[arg(long, default_value = "5")]
        samples: NonZeroUsize,
    },
    /// Takes one sample in this process, as a profiler needs, and prints it in ns or bytes.
    Sample {
        workload: Workload,
        queue: Contender,
    },
}

fn main() -> anyhow::Result<()> {
    let Cli { action, entries } = Cli::parse();
    match action {
        Action::Headline { workloads, samples } => {
            headline::print_table(&workloads, entries.get(), samples.get())
        }
        Action::Sample { workload, queue } => {
            println!(
                "{}",
                sample::in_this_process(workload, queue, entries.get())?
            );
            Ok(())
        }
    }
}
