//! No two live leases overlap. Two handlers may, if the first has outlived its lease.

use crate::history::{Call, Delivery, History, TaskHistory};

pub fn check(task: &TaskHistory, history: &History) -> Result<(), String> {
    let mut pairs = task.live_deliveries().zip(task.live_deliveries().skip(1));
    pairs.try_for_each(|(first, (second, _))| check_ended(task, first, second, history))
}

/// `first` is a live delivery of `task`, and `second` is a later one of any task.
pub fn check_ended(
    task: &TaskHistory,
    (first, last_call): (&Delivery, &Call),
    second: &Delivery,
    history: &History,
) -> Result<(), String> {
    let (old, new) = (first.lease.0, second.lease.0);
    if second.at < last_call.at {
        return Err(format!(
            "lease {old} was still honoured after lease {new} began"
        ));
    }
    let stop = history.stops.get(&first.lease.instance());
    let may_have_ended = task
        .calls_on(first)
        .any(|call| call.ends_lease() && call.at < second.at)
        || stop.is_some_and(|&stop| stop < second.at)
        || history.clock.possible_expiries(last_call.at, second.at) > 0;
    if !may_have_ended {
        return Err(format!(
            "lease {new} began before lease {old} had ended or expired"
        ));
    }
    Ok(())
}
