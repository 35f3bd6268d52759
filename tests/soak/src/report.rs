//! Prints the counts and the verdict of each check.

use duewheel_soak::checks::{CHECKS, died_of_expiries};
use duewheel_soak::coverage::Coverage;
use duewheel_soak::history::{History, TaskHistory};
use duewheel_soak::ledger::{Entry, Fault, FinalState};

const VIOLATIONS_SHOWN: usize = 5;

/// Whether the run passed.
pub fn print(entries: &[Entry], faults: &[Fault]) -> bool {
    let history = History::new(entries);
    let coverage = Coverage::new(entries, &history, faults);
    println!("{coverage}");
    print_totals(&history);

    let missing = coverage.missing();
    let mut has_passed = missing.is_empty();
    if !has_passed {
        println!("FAILED  never took effect: {}", missing.join(", "));
    }
    for check in CHECKS {
        let violations = check.violations(&history);
        has_passed &= violations.is_empty();
        match violations.len() {
            0 => println!("ok      {}", check.promise),
            count => println!("FAILED  {}: broken for {count} tasks", check.promise),
        }
        for (task, reason) in violations.iter().take(VIOLATIONS_SHOWN) {
            println!("          task {}: {reason}", task.0);
        }
    }
    has_passed
}

fn print_totals(history: &History) {
    let total = |count: &dyn Fn(&TaskHistory) -> usize| -> usize {
        history.tasks.values().map(count).sum()
    };
    let ended = |state| total(&|task| usize::from(task.final_state() == state));
    println!(
        "{} deliveries of {} tasks: {} done, {} dead ({} of expiries), {} cancelled or never stored\n",
        total(&|task| task.deliveries.len()),
        history.tasks.len(),
        ended(Some(FinalState::Done)),
        ended(Some(FinalState::Dead)),
        total(&|task| usize::from(died_of_expiries(task, history))),
        ended(None),
    );
}
