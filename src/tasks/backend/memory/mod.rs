//! `memory:`: every record in this process, behind a mutex.
//!
//! A call starts in `calls`, which finds the `queue` in the store's `state`. The queue looks the id up in its
//! `index`, applies a rule of the model, and puts the new record back.

mod calls;
mod clock;
#[cfg(test)]
mod clock_test;
mod context;
mod groups;
mod index;
mod queue;
mod state;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{
    Answer, Backend, CLOCK_CHECK_INTERVAL, Observer, QueueNames, QueueStore, WorkerReport,
};
use crate::error::{Error, Kind};
use calls::MemoryQueue;
use clock::{MemoryClock, is_paused};
use state::StoreState;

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

    /// A consumer asks again after at most this long.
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

    fn is_sweeping(&self) -> bool {
        let is_due = |state: &StoreState| state.is_sweep_due(self.clock.now());
        (self.state.lock()).is_ok_and(|state| state.as_ref().is_some_and(is_due))
    }
}

impl Backend for Memory {
    fn queue(self: Arc<Self>, name: &str, observer: Observer) -> Answer<'_, Arc<dyn QueueStore>> {
        Box::pin(MemoryQueue::open(self, name, observer))
    }

    fn queues(&self) -> Answer<'_, QueueNames> {
        Box::pin(async { self.with_state(|state| state.names().into()) })
    }

    fn now(&self) -> Answer<'_, Duration> {
        Box::pin(async { self.with_state(|_| self.clock.now()) })
    }

    // No other `Store` shares this one.
    fn report_workers(&self, _: u64, _: Option<String>) -> Answer<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    fn worker_reports(&self) -> Answer<'_, Vec<WorkerReport>> {
        Box::pin(async { self.with_state(|_| Vec::new()) })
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

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory:")
    }
}
