//! What a call on a local queue is given by its store, and the changes that it hands back.

use std::sync::Arc;
use std::time::Duration;

use crate::tasks::backend::{Event, StoredSchedule};
use crate::tasks::model::time::floor_millis;
use crate::tasks::model::{LoggedClaim, Record, Transition};

pub(super) struct Context<'a> {
    /// Since 1970.
    pub now: Duration,
    pub last_number: &'a mut u64,
    pub on_change: &'a mut dyn FnMut(Change),
    pub events: Vec<Event>,
}

impl Context<'_> {
    pub fn now_ms(&self) -> u64 {
        floor_millis(self.now)
    }

    pub fn now_us(&self) -> u64 {
        self.now.as_micros() as u64
    }

    pub fn next_number(&mut self) -> u64 {
        *self.last_number += 1;
        *self.last_number
    }

    pub fn report(&mut self, id: &Arc<str>, transitions: Vec<Transition>) {
        let event = |transition| Event {
            id: id.clone(),
            transition,
        };
        self.events.extend(transitions.into_iter().map(event));
    }
}

/// Enough to write a change to a file, or to undo it.
#[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
pub(super) enum Change {
    Task(TaskChange),
    Listing {
        before: Option<Listing>,
        after: Option<Listing>,
    },
    Schedule(Box<ScheduleChange>),
    ClaimLog {
        added: Option<LoggedClaim>,
        /// The oldest entries.
        dropped: Vec<LoggedClaim>,
    },
}

#[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
pub(super) struct ScheduleChange {
    pub name: String,
    pub before: Option<StoredSchedule>,
    pub after: Option<StoredSchedule>,
}

#[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
pub(super) struct TaskChange {
    pub id: Arc<str>,
    pub number: u64,
    pub before: Option<Record>,
    pub after: Option<Record>,
}

/// What is kept of a queue that the store lists, beside its tasks.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Listing {
    pub is_paused: bool,
    pub copy_marker: Option<String>,
    /// The latest time from which a schedule was worked out, in whole seconds so that it seldom changes.
    pub scheduled_ms: u64,
}
