//! No task dies without a failure of its own. Attempts are counted on the way too, since a queue
//! that wastes them would rarely waste enough to kill a task in one run.

use crate::MAX_ATTEMPTS;
use crate::history::{Call, History, TaskHistory};
use crate::ledger::{FinalState, Operation};

pub fn check(task: &TaskHistory, history: &History) -> Result<(), String> {
    check_death(task)?;
    check_attempts(task, history)
}

fn check_death(task: &TaskHistory) -> Result<(), String> {
    let Some((FinalState::Dead, attempts)) = task.found else {
        return Ok(());
    };
    if task
        .calls
        .iter()
        .any(|call| call.operation == Operation::Bury)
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
