//! The promises. Each check looks at one task and its group, and objects only to a history that no timing
//! and no outcome of the unanswered calls could explain.

mod cancelled;
mod death;
mod early;
mod groups;
mod lost;
mod overlap;

use crate::history::{History, TaskHistory};
use crate::ledger::Id;

pub use death::died_of_expiries;

pub struct Check {
    pub promise: &'static str,
    check: fn(&TaskHistory, &History) -> Result<(), String>,
}

pub const CHECKS: [Check; 8] = [
    Check {
        promise: "nothing acknowledged is lost",
        check: lost::check,
    },
    Check {
        promise: "nothing is early",
        check: early::check,
    },
    Check {
        promise: "nothing cancelled runs",
        check: cancelled::check,
    },
    Check {
        promise: "no two live leases overlap",
        check: overlap::check,
    },
    Check {
        promise: "no task dies without cause",
        check: death::check,
    },
    Check {
        promise: "no group passes its limit",
        check: groups::check_limit,
    },
    Check {
        promise: "no group loses its order",
        check: groups::check_order,
    },
    Check {
        promise: "no group is left blocked",
        check: groups::check_unblocked,
    },
];

impl Check {
    /// The tasks for which the promise was broken, each with the reason.
    pub fn violations(&self, history: &History) -> Vec<(Id, String)> {
        let violation = |(&id, task)| Some((id, (self.check)(task, history).err()?));
        history.tasks.iter().filter_map(violation).collect()
    }
}
