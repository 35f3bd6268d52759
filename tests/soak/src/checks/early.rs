//! Nothing is early. The time that a task must wait for is worked out from the calls that were
//! made, so the check does not rely on the due time that the store reports.

use crate::history::{Call, Delivery, History, TaskHistory};
use crate::ledger::Operation;

pub fn check(task: &TaskHistory, history: &History) -> Result<(), String> {
    let Some((add, add_delay_ms)) = task.add() else {
        return Ok(());
    };
    for delivery in &task.deliveries {
        check_wait(history, add, add_delay_ms, delivery)?;
        let now_ms = history.clock.latest(add.at, delivery.at);
        if delivery.due_ms > now_ms {
            let (lease, early_ms) = (delivery.lease.0, delivery.due_ms - now_ms);
            return Err(format!(
                "lease {lease} came {early_ms} ms before its own due time"
            ));
        }
    }
    for (delivery, _) in task.live_deliveries() {
        if let Some((call, delay_ms)) = cause_of_wait(task, delivery) {
            let total_ms = delay_ms + postponed_ms(task, call, delivery);
            check_wait(history, call, total_ms, delivery)?;
        }
    }
    Ok(())
}

/// The call that set the due time of `delivery`, with its delay. `None` if that is in doubt, because
/// another delivery came between them and may have set a new time.
fn cause_of_wait<'a>(task: &'a TaskHistory, delivery: &Delivery) -> Option<(&'a Call, u64)> {
    let Some(previous) = task.deliveries.iter().rfind(|other| other.at < delivery.at) else {
        return task.add();
    };
    let ending = task.calls_on(previous).last()?;
    let (Operation::Snooze { delay_ms } | Operation::Fail { delay_ms }) = ending.operation else {
        return None;
    };
    (ending.applied_by().is_some() && ending.at < delivery.at).then_some((ending, delay_ms))
}

fn postponed_ms(task: &TaskHistory, cause: &Call, delivery: &Delivery) -> u64 {
    let delay = |call: &Call| match (call.operation, call.applied_by()?) {
        (Operation::Postpone { delay_ms }, answer)
            if cause.at < call.at && answer < delivery.at =>
        {
            Some(delay_ms)
        }
        _ => None,
    };
    task.calls.iter().filter_map(delay).sum()
}

fn check_wait(
    history: &History,
    call: &Call,
    delay_ms: u64,
    delivery: &Delivery,
) -> Result<(), String> {
    let applied_by = call.applied_by().unwrap_or(delivery.at);
    let due_ms = history.clock.earliest(call.at, applied_by) + delay_ms;
    match due_ms.saturating_sub(history.clock.latest(call.at, delivery.at)) {
        0 => Ok(()),
        early_ms => Err(format!(
            "lease {} came at least {early_ms} ms early, in a wait of {delay_ms} ms after {:?}",
            delivery.lease.0, call.operation
        )),
    }
}
