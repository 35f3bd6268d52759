//! All the queues of one store, and the sweep that frees what nobody asks for any more.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::context::Context;
use super::queue::Queue;
use crate::tasks::backend::{Event, Listing};

/// The sweep visits a queue at most this often.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// One step of the sweep visits queues and frees done ids up to this number in all.
const SWEEP_STEP: usize = 256;

#[derive(Default)]
pub(super) struct StoreState {
    queues: HashMap<Arc<str>, Queue, std::hash::RandomState>,
    /// All that is kept of a listed queue that has no record and no handle. It is not in `queues`.
    unused: HashMap<Arc<str>, Listing, std::hash::RandomState>,
    /// Every queue's name, with the time of the sweep's last visit. The next to visit is first.
    visits: VecDeque<(Arc<str>, Duration)>,
    /// The last arrival given out.
    last_number: u64,
}

impl StoreState {
    /// The queue may be new.
    fn queue_and_counter(&mut self, name: &str) -> (&mut Queue, &mut u64) {
        if !self.queues.contains_key(name) {
            let name = Arc::<str>::from(name);
            self.visits.push_back((name.clone(), Duration::ZERO));
            let queue = Queue::with_listing(self.unused.remove(&name));
            self.queues.insert(name, queue);
        }
        let queue = self.queues.get_mut(name).expect("it was just inserted");
        (queue, &mut self.last_number)
    }

    /// The names of the listed queues.
    pub fn names(&self) -> Vec<String> {
        let listed = (self.queues.iter()).filter(|(_, queue)| queue.listing().is_some());
        let names = listed.map(|(name, _)| name).chain(self.unused.keys());
        names.map(|name| name.to_string()).collect()
    }

    /// Gives the result of `work` and its events.
    pub fn run<R>(
        &mut self,
        name: &str,
        now: Duration,
        work: impl FnOnce(&mut Queue, &mut Context<'_>) -> R,
    ) -> (R, Vec<Event>) {
        let (queue, last_number) = self.queue_and_counter(name);
        let mut context = Context {
            now,
            last_number,
            events: Vec::new(),
        };
        let result = work(queue, &mut context);
        (result, context.events)
    }

    pub fn is_sweep_due(&self, now: Duration) -> bool {
        // The difference counts either way, since the clock may have been set back.
        let is_due = |(_, visited): &(_, Duration)| now.abs_diff(*visited) >= SWEEP_INTERVAL;
        self.visits.front().is_some_and(is_due)
    }

    /// One step of freeing expired ids, and queues that have no record and no handle. A queue
    /// frees its own ids only when it is called, which an abandoned one never is.
    pub fn sweep(&mut self, now: Duration) {
        let mut budget = SWEEP_STEP;
        while budget > 0 && self.is_sweep_due(now) {
            let name = self.visits[0].0.clone();
            let visit = |queue: &mut Queue, context: &mut Context<'_>| {
                Some((queue.forget(budget, context)?, queue.is_unused()))
            };
            let (Some((freed, is_unused)), _) = self.run(&name, now, visit) else {
                return;
            };
            budget -= freed + 1;
            self.visits.pop_front();
            match is_unused {
                true => self.remove(&name),
                false => self.visits.push_back((name, now)),
            }
        }
    }

    fn remove(&mut self, name: &str) {
        if let Some((name, queue)) = self.queues.remove_entry(name)
            && let Some(listing) = queue.listing()
        {
            self.unused.insert(name, listing.clone());
        }
        if self.queues.len() < self.queues.capacity() / 8 {
            self.queues.shrink_to_fit();
            self.visits.shrink_to_fit();
        }
    }
}
