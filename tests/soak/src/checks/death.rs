//! No task dies without a failure of its own, or five expired leases in a row. Attempts are counted
//! on the way too, since a queue that wastes them would rarely waste enough to kill a task in one run.

use crate::history::{Call, History, Outcome, TaskHistory};
use crate::ledger::{FinalState, Operation};
use crate::{FATAL_EXPIRIES, MAX_ATTEMPTS};

pub fn check(task: &TaskHistory, history: &History) -> Result<(), String> {
    check_death(task, history)?;
    check_attempts(task, history)
}

fn check_death(task: &TaskHistory, history: &History) -> Result<(), String> {
    let Some((FinalState::Dead, attempts)) = task.found else {
        return Ok(());
    };
    if task
        .calls
        .iter()
        .any(|call| call.operation == Operation::Bury)
        || died_of_expiries(task, history)
    {
        Ok(())
    } else if !task.calls.iter().any(Call::is_failure) {
        Err(format!(
            "dead after {attempts} attempts, none of which failed"
        ))
    } else if attempts < MAX_ATTEMPTS {
        Err(format!(
            "dead after {attempts} of its {MAX_ATTEMPTS} attempts"
        ))
    } else {
        Ok(())
    }
}

/// Whether it is dead, and exactly five of its leases can have expired since one last ended in time.
pub fn died_of_expiries(task: &TaskHistory, history: &History) -> bool {
    let (Some((FinalState::Dead, attempts)), Some((add, _))) = (task.found, task.add()) else {
        return false;
    };
    // Where the run of expiries may have begun, and the attempts that were spent by then.
    let mut starts = vec![(add.at, 0)];
    for delivery in &task.deliveries {
        for call in task.calls_on(delivery).filter(|call| call.ends_lease()) {
            let is_snooze = matches!(call.operation, Operation::Snooze { .. });
            let start = (call.at, delivery.attempt - u32::from(is_snooze));
            match call.outcome {
                Outcome::Applied { .. } => starts = vec![start],
                Outcome::Unknown => starts.push(start),
                Outcome::Refused { .. } => {}
            }
        }
    }
    starts.into_iter().any(|(since, spent)| {
        attempts == spent + FATAL_EXPIRIES
            && history.clock.possible_expiries(since, usize::MAX) >= FATAL_EXPIRIES
    })
}

/// Only a failure or an expired lease spends an attempt.
fn check_attempts(task: &TaskHistory, history: &History) -> Result<(), String> {
    let Some((add, _)) = task.add() else {
        return Ok(());
    };
    let (mut attempt, mut since) = (1, add.at);
    for (delivery, last_call) in task.live_deliveries() {
        let until = delivery.at;
        if until < since {
            // The leases overlap, which another check reports.
            return Ok(());
        }
        let failures = task
            .calls
            .iter()
            .filter(|call| call.is_failure() && (since..=until).contains(&call.at));
        let most =
            attempt + failures.count() as u32 + history.clock.possible_expiries(since, until);
        if delivery.attempt > most {
            return Err(format!(
                "lease {} is attempt {}, but failures and expiries explain only {most}",
                delivery.lease.0, delivery.attempt
            ));
        }
        (attempt, since) = (delivery.attempt, last_call.at);
    }
    Ok(())
}
