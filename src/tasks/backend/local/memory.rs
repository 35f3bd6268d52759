//! `memory:`: the queues behind a mutex.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::coop;

use super::calls::{CLOCK_CHECK_INTERVAL, Executor, LocalQueue, QueueId, Urgency};
use super::context::Context;
use super::memory_clock::{MemoryClock, is_paused};
use super::queue::Queue;
use super::state::StoreState;
use crate::error::{Error, Kind};
use crate::tasks::backend::{Answer, Backend, Observer, QueueNames, QueueStore};

/// The store has no thread of its own, so an idle consumer's claims carry a long sweep on.
const WAIT_WHILE_SWEEPING: Duration = Duration::from_millis(1);

pub struct Memory {
    /// `None` once closed.
    state: Mutex<Option<StoreState>>,
    clock: MemoryClock,
    /// Tells it from other `memory:` stores.
    random_id: u64,
}

impl Memory {
    pub fn new() -> Self {
        Self {
            state: Mutex::new(Some(StoreState::default())),
            clock: MemoryClock::new(),
            random_id: RandomState::new().hash_one(()),
        }
    }

    fn with_state<R>(&self, work: impl FnOnce(&mut StoreState) -> R) -> Result<R, Error> {
        let Ok(mut state) = self.state.lock() else {
            return Err(Kind::Closed.error("an earlier call panicked in the store"));
        };
        state.as_mut().map(work).ok_or_else(Error::closed)
    }

    fn is_sweeping(&self) -> bool {
        let is_due = |state: &StoreState| state.is_sweep_due(self.clock.now());
        (self.state.lock()).is_ok_and(|state| state.as_ref().is_some_and(is_due))
    }
}

impl Backend for Memory {
    fn queue(self: Arc<Self>, name: &str, observer: Observer) -> Answer<'_, Arc<dyn QueueStore>> {
        Box::pin(LocalQueue::open(self, name, observer))
    }

    fn queues(&self) -> Answer<'_, QueueNames> {
        Box::pin(async { self.with_state(|state| state.names().into()) })
    }

    fn now(&self) -> Answer<'_, Duration> {
        Box::pin(async { self.with_state(|_| self.clock.now()) })
    }

    fn identity(&self) -> String {
        format!("memory:{:x}", self.random_id)
    }

    fn close(&self) -> Answer<'_, ()> {
        Box::pin(async {
            drop(self.state.lock().map(|mut state| state.take()));
            Ok(())
        })
    }
}

impl Executor for Memory {
    fn longest_wait(&self) -> Duration {
        if self.is_sweeping() {
            WAIT_WHILE_SWEEPING
        } else if is_paused() {
            // Paused time has no steps to look for, and a test may skip years of it.
            Duration::MAX
        } else {
            CLOCK_CHECK_INTERVAL
        }
    }

    async fn subscribe(&self, queue: &Arc<QueueId>) -> Result<watch::Receiver<()>, Error> {
        (self.run(queue, Urgency::Normal, |queue, _| queue.wake_ups())).await
    }

    async fn run<R: Send + 'static>(
        &self,
        queue: &Arc<QueueId>,
        _: Urgency,
        work: impl FnOnce(&mut Queue, &mut Context<'_>) -> R + Send + 'static,
    ) -> Result<R, Error> {
        // No call here ever waits, so a loop of them would otherwise hold the thread.
        coop::consume_budget().await;
        let (result, events) = self.with_state(|state| {
            let now = self.clock.now();
            let outcome = state.run(&queue.name, now, &mut drop, work);
            state.sweep(now, &mut |_, _| {});
            outcome
        })?;
        (queue.observer)(&events);
        Ok(result)
    }

    fn now(&self) -> Duration {
        self.clock.now()
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory:")
    }
}
