//! What a health check can see of a worker.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use slab::Slab;
use tokio::time::Instant;

use crate::error::Error;
use crate::tasks::observe::Health;

/// A view of one [`Worker`](super::Worker), for a health check. Clones share it.
///
/// No method waits for the store or for a handler, and a monitor keeps neither of them alive.
///
/// ```
/// use duewheel::tasks::{Error, Options, Store};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// let store = Store::open("memory:").await?;
/// let worker = store.queue::<u32>("mail", Options::default()).await?.worker();
/// let monitor = worker.monitor();
/// assert!(!monitor.is_healthy());
///
/// tokio::spawn(worker.run(|_lease| async { Ok::<_, Error>(()) }));
/// tokio::task::yield_now().await;
/// assert!(monitor.is_healthy());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Monitor {
    state: Arc<Mutex<State>>,
    health: Arc<Health>,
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
pub(super) struct Limits {
    pub concurrency: usize,
    pub stuck_after: Duration,
}

impl Monitor {
    pub(super) fn new(health: Arc<Health>) -> Self {
        let state = Arc::default();
        Self { state, health }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many handlers are running.
    #[must_use]
    pub fn running(&self) -> usize {
        self.lock().held.len()
    }

    /// How long the oldest of those has run, or `None` if there is none.
    #[must_use]
    pub fn longest_running(&self) -> Option<Duration> {
        let oldest = self.lock().held.iter().map(|(_, slot)| slot.started).min();
        oldest.map(|time| time.elapsed())
    }

    /// Why the latest claim, renewal or acknowledgement failed, or `None` if it reached the store.
    /// A handler's own error is kept with its task instead, as [`Status::last_error`].
    ///
    /// [`Status::last_error`]: crate::tasks::Status::last_error
    #[must_use]
    pub fn last_error(&self) -> Option<Error> {
        self.health.last_error()
    }

    /// False if the worker is not running, if it cannot reach its store, or if every slot has been
    /// held for longer than [`stuck_after`](super::Worker::stuck_after).
    ///
    /// An outage shows once a call has failed. With the default time limit that takes up to 15 seconds
    /// for a worker with a free slot, and until the next renewal for a full one.
    #[must_use]
    pub fn is_healthy(&self) -> bool {
        let state = self.lock();
        let Some(limits) = state.limits else {
            return false;
        };
        let is_full = state.held.len() >= limits.concurrency;
        let newest = state.held.iter().map(|(_, slot)| slot.hung_since).max();
        let is_stuck = is_full && newest.is_some_and(|time| time.elapsed() > limits.stuck_after);
        !is_stuck && self.last_error().is_none()
    }

    /// The worker counts as running until the result is dropped.
    pub(super) fn start(&self, limits: Limits) -> Running {
        self.lock().limits = Some(limits);
        Running(self.clone())
    }

    pub(super) fn hold_slot(&self) -> HeldSlot {
        let (mut state, started) = (self.lock(), Instant::now());
        let stuck_after = state.limits.map(|limits| limits.stuck_after);
        let is_recent = |(_, freed): &(Slot, Instant)| Some(started - *freed) < stuck_after;
        let last = state.timed_out.pop().filter(is_recent);
        let hung_since = last.map_or(started, |(slot, _)| slot.hung_since);
        HeldSlot {
            state: self.state.clone(),
            key: state.held.insert(Slot {
                started,
                hung_since,
            }),
            has_timed_out: false,
        }
    }
}

pub(super) struct Running(Monitor);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock().limits = None;
    }
}

pub(super) struct HeldSlot {
    state: Arc<Mutex<State>>,
    key: usize,
    pub has_timed_out: bool,
}

impl Drop for HeldSlot {
    fn drop(&mut self) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let slot = state.held.remove(self.key);
        match self.has_timed_out {
            true => state.timed_out.push((slot, Instant::now())),
            false => state.timed_out.clear(),
        }
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor")
            .field("is_healthy", &self.is_healthy())
            .field("running", &self.running())
            .field("longest_running", &self.longest_running())
            .field("last_error", &self.last_error())
            .finish()
    }
}
