//! All the queues of one local store.

use std::time::Duration;

use hashbrown::HashMap;

use super::queue::{Change, Context, Queue};
use crate::tasks::backend::Event;

#[derive(Default)]
pub(super) struct StoreState {
    queues: HashMap<String, Queue, std::hash::RandomState>,
    /// The last number given out, for arrivals and rows alike.
    pub last_number: u64,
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
        now: Duration,
        on_change: &mut dyn FnMut(Change),
        work: impl FnOnce(&mut Queue, &mut Context<'_>) -> R,
    ) -> (R, Vec<Event>) {
        let mut context = Context {
            now,
            last_number: &mut self.last_number,
            on_change,
            events: Vec::new(),
        };
        let result = work(self.queues.entry_ref(name).or_default(), &mut context);
        (result, context.events)
    }
}
