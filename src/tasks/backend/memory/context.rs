//! What a call on a queue is given by its store, and the events that it hands back.

use std::sync::Arc;
use std::time::Duration;

use crate::tasks::backend::Event;
use crate::tasks::model::Transition;
use crate::tasks::model::time::floor_millis;

pub(super) struct Context<'a> {
    /// Since 1970.
    pub now: Duration,
    pub last_number: &'a mut u64,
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
