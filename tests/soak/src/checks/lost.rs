//! Nothing acknowledged is lost: no task, and no end of a lease. A lost `postpone` or `snooze`
//! shows as an early task, and a lost `cancel` as a cancelled one that runs.

use crate::history::{History, Outcome, TaskHistory};
use crate::ledger::{FinalState, Operation};

pub fn check(task: &TaskHistory, _: &History) -> Result<(), String> {
    check_task_is_kept(task)?;
    check_endings_are_kept(task)
}

fn check_task_is_kept(task: &TaskHistory) -> Result<(), String> {
    let was_added = task
        .add()
        .is_some_and(|(add, _)| add.applied_by().is_some());
    let was_delivered = !task.deliveries.is_empty();
    let may_be_cancelled = task.calls.iter().any(|call| match call.outcome {
        _ if call.operation != Operation::Cancel => false,
        Outcome::Applied { .. } => true,
        Outcome::Unknown => !was_delivered,
        Outcome::Refused { .. } => false,
    });
    let succeeded = task
        .calls
        .iter()
        .any(|call| call.operation == Operation::Ack);
    match task.final_state() {
        Some(FinalState::Done) if !succeeded => Err("done, but no handler succeeded".into()),
        _ if !was_added && !was_delivered => Ok(()),
        None if !may_be_cancelled => Err("added, but gone at the end".into()),
        // In a group, `groups::check_unblocked` reports it.
        Some(FinalState::Unfinished) if task.group.is_none() => {
            Err("added, but never finished".into())
        }
        _ => Ok(()),
    }
}

fn check_endings_are_kept(task: &TaskHistory) -> Result<(), String> {
    for (delivery, last_call) in task.live_deliveries() {
        let operation = last_call.operation;
        let mut later = task
            .live_deliveries()
            .filter(|(next, _)| next.at > last_call.at);
        let is_kept = match operation {
            Operation::Ack => {
                later.next().is_none() && task.final_state() == Some(FinalState::Done)
            }
            Operation::Bury => {
                later.next().is_none() && task.final_state() == Some(FinalState::Dead)
            }
            Operation::Fail { .. } => later.all(|(next, _)| next.attempt > delivery.attempt),
            _ => true,
        };
        if !is_kept {
            return Err(format!(
                "{operation:?} on lease {} was applied, then undone",
                delivery.lease.0
            ));
        }
    }
    Ok(())
}
