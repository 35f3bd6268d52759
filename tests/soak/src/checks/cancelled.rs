//! Nothing cancelled runs, whether before or after the answer to `cancel`.

use crate::history::{History, TaskHistory};
use crate::ledger::Operation;

pub fn check(task: &TaskHistory, _: &History) -> Result<(), String> {
    if !task
        .applied()
        .any(|call| call.operation == Operation::Cancel)
    {
        return Ok(());
    }
    match (task.deliveries.first(), task.final_state()) {
        (Some(delivery), _) => Err(format!(
            "cancelled, but delivered as lease {}",
            delivery.lease.0
        )),
        (None, Some(state)) => Err(format!("cancelled, but {state:?} at the end")),
        (None, None) => Ok(()),
    }
}
