//! Runs instances of a service under faults, then judges their ledger. See `docs/reference/soak.md`.

#![forbid(unsafe_code)]

mod clock;
mod faults;
mod fleet;
mod instance;
mod postgres;
mod report;
mod stores;

use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use duewheel_soak::coverage::Coverage;
use duewheel_soak::history::History;
use duewheel_soak::ledger::{self, Fault};

use faults::Injector;
use stores::StoreKind;

/// In a short run, a kind of fault may by chance hit nothing. The run then goes on for up to this
/// many rounds of all the kinds.
const EXTRA_ROUNDS: usize = 30;

/// Runs a task queue under faults, and checks that it keeps its promises.
#[derive(Parser)]
#[command(bin_name = "scripts/soak")]
struct Arguments {
    store: StoreKind,
    /// The least number of faults to inject [default: 60, or 35 on SQLite]
    #[arg(long)]
    faults: Option<usize>,
    /// Chooses the faults and the tasks
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn main() -> ExitCode {
    if let Some(settings) = instance::Settings::inherited() {
        instance::run(settings);
    }
    let Arguments {
        store,
        faults,
        seed,
    } = Arguments::parse();
    let faults = faults.unwrap_or(store.default_faults());
    println!("Soaking {store:?} with {faults} faults and seed {seed}");
    // Deleted only if the run passes, so that it is also there after a panic.
    let directory = tempfile::Builder::new()
        .prefix("soak-")
        .tempdir()
        .unwrap()
        .keep();
    println!("The ledger is in {}", directory.display());

    let ledger = directory.join("ledger");
    let started = Instant::now();
    let kinds = store.faults();
    let injector = Injector::start(store, seed, &ledger);
    let injected = soak(injector, faults, &kinds, &ledger);
    println!("{injected} faults in {:.0?}\n", started.elapsed());
    if !report::print(&ledger::read(&ledger), &kinds) {
        println!("\nFAILED. The ledger is kept in {}", directory.display());
        return ExitCode::FAILURE;
    }
    std::fs::remove_dir_all(directory).unwrap();
    println!("\nPassed.");
    ExitCode::SUCCESS
}

/// Gives the number of faults that it injected.
fn soak(mut injector: Injector, faults: usize, kinds: &[Fault], ledger: &Path) -> usize {
    let is_covered = || {
        let entries = ledger::read(ledger);
        Coverage::new(&entries, &History::new(&entries), kinds)
            .missing()
            .is_empty()
    };
    // Early, since a copy would free a group that had been left blocked.
    let before_copy = faults.min(kinds.len() / 2);
    injector.inject(before_copy);
    injector.move_to_copy();
    injector.inject(faults - before_copy);
    for _ in (0..EXTRA_ROUNDS).take_while(|_| !is_covered()) {
        injector.inject(kinds.len());
    }
    injector.finish()
}
