//! All the queues of one local store.

use std::time::{Duration, Instant};

use hashbrown::HashMap;

use super::queue::{Change, Context, Queue};
use crate::tasks::backend::Event;

#[derive(Default)]
pub(super) struct StoreState {
    queues: HashMap<String, Queue, std::hash::RandomState>,
    /// The last number given out, for arrivals, lease tokens and rows alike.
    pub last_number: u64,
}

/// The time at which a call runs.
pub(super) struct Now {
    pub since_1970: Duration,
    /// Set if the reply can wait unread while its leases run out.
    pub instant: Option<Instant>,
}

impl StoreState {
    /// The queue with this name, which may be new.
    #[cfg(feature = "sqlite")]
    pub fn queue(&mut self, name: &str) -> &mut Queue {
        self.queues.entry_ref(name).or_default()
    }

    /// Gives the result of `work` and its events. `on_change` is told of each record it changes.
    pub fn run<R>(
        &mut self,
        name: &str,
        now: Now,
        on_change: &mut dyn FnMut(Change),
        work: impl FnOnce(&mut Queue, &mut Context<'_>) -> R,
    ) -> (R, Vec<Event>) {
        let mut context = Context {
            now: now.since_1970,
            granted: now.instant,
            last_number: &mut self.last_number,
            on_change,
            events: Vec::new(),
        };
        let result = work(self.queues.entry_ref(name).or_default(), &mut context);
        (result, context.events)
    }
}
