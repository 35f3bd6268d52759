//! The promises of ordered groups with a concurrency of 1.

use super::overlap;
use crate::history::{History, TaskHistory};
use crate::ledger::{FinalState, Operation};

pub fn check_limit(task: &TaskHistory, history: &History) -> Result<(), String> {
    for (_, sibling) in history.siblings(task) {
        for (second, _) in task.live_deliveries() {
            let mut earlier = sibling
                .live_deliveries()
                .filter(|(first, _)| first.at < second.at);
            earlier.try_for_each(|first| overlap::check_ended(sibling, first, second, history))?;
        }
    }
    Ok(())
}

/// A task that has started, or is due first, has had its last live delivery before the next has its first.
pub fn check_order(task: &TaskHistory, history: &History) -> Result<(), String> {
    let Some((start, _)) = task.live_deliveries().next() else {
        return Ok(());
    };
    for (id, sibling) in history.siblings(task) {
        let mut positions = sibling.live_deliveries().map(|(delivery, _)| delivery.at);
        let has_started = positions.next().is_some_and(|at| at < start.at);
        let runs_later = sibling
            .live_deliveries()
            .any(|(delivery, _)| delivery.at > start.at);
        if runs_later && has_started {
            return Err(format!("it passed task {}, which had started", id.0));
        }
        if runs_later && is_due_before(sibling, task, start.at, history) == Some(true) {
            return Err(format!("it passed task {}, which was due first", id.0));
        }
    }
    Ok(())
}

/// Whether `first` was stored before `second` was sent, and with a time that is certainly no later.
fn is_due_before(
    first: &TaskHistory,
    second: &TaskHistory,
    second_started: usize,
    history: &History,
) -> Option<bool> {
    let ((add, delay_ms), (next_add, next_delay_ms)) = (first.add()?, second.add()?);
    let stored = add.applied_by()?;
    let may_have_moved =
        (first.calls.iter()).any(|call| matches!(call.operation, Operation::Postpone { .. }));
    // A due time rounds up.
    let latest_ms = history.clock.latest(add.at, stored) + delay_ms + 1;
    let next_earliest_ms = history.clock.earliest(next_add.at, second_started) + next_delay_ms;
    Some(!may_have_moved && stored < next_add.at && latest_ms <= next_earliest_ms)
}

/// A group gets only a few tasks, so no later one comes to wake it.
pub fn check_unblocked(task: &TaskHistory, _: &History) -> Result<(), String> {
    match (task.group, task.final_state()) {
        (Some(group), Some(FinalState::Unfinished)) => {
            Err(format!("it is still waiting in group {}", group.0))
        }
        _ => Ok(()),
    }
}
