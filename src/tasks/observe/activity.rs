//! What one worker is doing, for its monitor and for the list of workers.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use slab::Slab;
use tokio::time::Instant;

use super::Health;

pub struct Activity {
    pub queue: String,
    pub health: Arc<Health>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` unless the worker is running.
    limits: Option<Limits>,
    held: Slab<Slot>,
    /// The free slots whose last handlers timed out, if no handler has returned since, each with the time
    /// at which it came free.
    timed_out: Vec<(Slot, Instant)>,
}

#[derive(Clone, Copy)]
struct Slot {
    /// When its handler started.
    started: Instant,
    /// When the first started of the handlers that have hung in it, one after another.
    hung_since: Instant,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub concurrency: usize,
    pub stuck_after: Duration,
}

impl Activity {
    pub fn new(queue: String, health: Arc<Health>) -> Self {
        let state = Mutex::default();
        Self {
            queue,
            health,
            state,
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` once the worker has stopped.
    pub fn set_limits(&self, limits: Option<Limits>) {
        self.lock().limits = limits;
    }

    pub fn concurrency(&self) -> usize {
        self.lock().limits.map_or(0, |limits| limits.concurrency)
    }

    pub fn running(&self) -> usize {
        self.lock().held.len()
    }

    pub fn longest_running(&self) -> Option<Duration> {
        let oldest = self.lock().held.iter().map(|(_, slot)| slot.started).min();
        oldest.map(|time| time.elapsed())
    }

    pub fn is_healthy(&self) -> bool {
        let state = self.lock();
        let Some(limits) = state.limits else {
            return false;
        };
        let is_full = state.held.len() >= limits.concurrency;
        let newest = state.held.iter().map(|(_, slot)| slot.hung_since).max();
        let is_stuck = is_full && newest.is_some_and(|time| time.elapsed() > limits.stuck_after);
        !is_stuck && self.health.last_error().is_none()
    }

    pub fn hold_slot(self: &Arc<Self>) -> HeldSlot {
        let (mut state, started) = (self.lock(), Instant::now());
        let stuck_after = state.limits.map(|limits| limits.stuck_after);
        let is_recent = |(_, freed): &(Slot, Instant)| Some(started - *freed) < stuck_after;
        let last = state.timed_out.pop().filter(is_recent);
        let hung_since = last.map_or(started, |(slot, _)| slot.hung_since);
        HeldSlot {
            activity: self.clone(),
            key: state.held.insert(Slot {
                started,
                hung_since,
            }),
            has_timed_out: false,
        }
    }
}

pub struct HeldSlot {
    activity: Arc<Activity>,
    key: usize,
    pub has_timed_out: bool,
}

impl Drop for HeldSlot {
    fn drop(&mut self) {
        let mut state = self.activity.lock();
        let slot = state.held.remove(self.key);
        match self.has_timed_out {
            true => state.timed_out.push((slot, Instant::now())),
            false => state.timed_out.clear(),
        }
    }
}
