//! Measures duewheel beside other timer queues. `docs/reference/benchmarks.md` has the method.

mod allocator;
mod caches;
mod chart;
mod commit;
mod cores;
mod floor;
mod maps;
mod queue;
mod report;
mod sample;
mod sections;
mod stopwatch;
mod tally;
mod workloads;

use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::queue::Contender;
use crate::report::Report;
use crate::sample::cli_name;
use crate::sections::{Duel, awkward, headline, memory, scale};
use crate::workloads::Workload;

/// Measures duewheel beside other timer queues.
#[derive(Parser)]
enum Action {
    /// Runs the comparison, and writes the tables and charts of docs/performance.md.
    Report {
        /// The sections to run; all of them by default.
        sections: Vec<Section>,
        #[command(flatten)]
        report: Report,
    },
    /// Prints the headline table and writes nothing.
    Headline {
        /// The rows to run; all of them by default.
        workloads: Vec<Workload>,
        /// Entries in the queue.
        #[arg(long, default_value = "1000000")]
        entries: NonZeroUsize,
        /// Samples of each queue for each row.
        #[arg(long, default_value = "5")]
        samples: NonZeroUsize,
    },
    /// Prints this checkout's figures beside an earlier commit's. `scripts/compare commit` builds both.
    Commit(commit::Comparison),
    /// Takes one sample of a queue in this process, as a profiler needs, and prints its figures.
    Sample {
        workload: Workload,
        queue: Contender,
        /// Entries in the queue.
        #[arg(long, default_value = "1000000")]
        entries: NonZeroUsize,
    },
    /// Takes one sample of a bare wheel or a classic design in this process.
    CoreSample(cores::Sample),
    /// Takes one sample of a map in this process.
    MapSample(maps::Sample),
    /// Takes one sample of the calls by id in this process.
    IdsSample(maps::ids::Sample),
    /// Takes one sample of a full cache in this process.
    CacheSample(caches::Sample),
    /// Takes one sample of a growing map in this process.
    GrowthSample(maps::growth::Sample),
    /// Takes one sample of a service's idle sessions in this process.
    SessionsSample(maps::sessions::Sample),
}

#[derive(Clone, Copy, ValueEnum)]
enum Section {
    Headline,
    Floor,
    Scale,
    Memory,
    Awkward,
    Caches,
    Rivals,
    Maps,
    Growth,
    Sessions,
    Classics,
}

fn main() -> Result<()> {
    match Action::parse() {
        Action::Report { sections, report } => run_sections(&sections, &report),
        Action::Headline {
            workloads,
            entries,
            samples,
        } => headline::print(&workloads, entries.get(), &mut Duel::new(samples.get())),
        Action::Sample {
            workload,
            queue,
            entries,
        } => {
            for figure in sample::in_this_process(workload, queue, entries.get()) {
                println!("{figure}");
            }
            Ok(())
        }
        Action::Commit(comparison) => comparison.run(),
        Action::IdsSample(sample) => sample.run(),
        Action::CoreSample(sample) => sample.run(),
        Action::MapSample(sample) => sample.run(),
        Action::CacheSample(sample) => sample.run(),
        Action::GrowthSample(sample) => sample.run(),
        Action::SessionsSample(sample) => sample.run(),
    }
}

fn run_sections(selected: &[Section], report: &Report) -> Result<()> {
    let sections = match selected {
        [] => Section::value_variants(),
        some => some,
    };
    let mut duel = Duel::new(report.samples());
    let started = Instant::now();
    for (number, &section) in (1..).zip(sections) {
        let (name, seconds) = (cli_name(section), started.elapsed().as_secs());
        eprintln!("[{number}/{}] {name}, {seconds} s in", sections.len());
        match section {
            Section::Headline => headline::report(report, &mut duel),
            Section::Floor => sections::floor::report(report, &mut duel),
            Section::Scale => scale::report(report, &mut duel),
            Section::Memory => memory::report(report, &mut duel),
            Section::Awkward => awkward::report(report, &mut duel),
            Section::Rivals => cores::report_rivals(report),
            Section::Maps => maps::report(report),
            Section::Caches => caches::report(report),
            Section::Growth => maps::growth::report(report),
            Section::Sessions => maps::sessions::report(report),
            Section::Classics => cores::report_classics(report),
        }?;
    }
    eprintln!("Done in {} s", started.elapsed().as_secs());
    Ok(())
}
