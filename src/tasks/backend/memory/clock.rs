//! The clock of `memory:`: tokio's, so that paused time works, plus the system clock's steps.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::tasks::backend::system_now;
use crate::tasks::model::time::floor_millis;

/// The system clock has been stepped once it is this far from where it was expected.
const TOLERANCE: Duration = Duration::from_millis(1);

pub(super) struct MemoryClock(Mutex<Readings>);

/// What each clock showed at the last step, or at opening. Times are since 1970.
struct Readings {
    store: Duration,
    system: Duration,
    tokio: tokio::time::Instant,
    monotonic: Instant,
}

impl MemoryClock {
    pub fn new() -> Self {
        let system = system_now();
        let (monotonic, tokio) = (Instant::now(), tokio::time::Instant::now());
        let store = match is_paused() {
            // From a whole millisecond, `after(d)` is due after exactly `d`.
            true => Duration::from_millis(floor_millis(system)),
            false => system,
        };
        Self(Mutex::new(Readings {
            store,
            system,
            tokio,
            monotonic,
        }))
    }

    /// Since 1970.
    pub fn now(&self) -> Duration {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Read on both sides, so that a thread which is held up in between sees no step.
        let earliest = last.system + last.monotonic.elapsed();
        let system = system_now();
        let (monotonic, tokio) = (Instant::now(), tokio::time::Instant::now());
        let latest = last.system + (monotonic - last.monotonic);
        let mut store = last.store + (tokio - last.tokio);
        if system + TOLERANCE < earliest || system > latest + TOLERANCE {
            // Paused time moves only when the test says so.
            if !is_paused() {
                store = (store + system).saturating_sub(latest);
            }
            *last = Readings {
                store,
                system,
                tokio,
                monotonic,
            };
        }
        // Unless a test has moved tokio's clock, the two differ only by the error in reading them.
        match store.abs_diff(system) <= TOLERANCE && !is_paused() {
            true => system,
            false => store,
        }
    }
}

/// Whether tokio's clock stands still while the real one ticks. tokio has no call that tells.
pub(super) fn is_paused() -> bool {
    /// Far more than any real clock needs to tick.
    const MAX_READINGS: usize = 10_000;
    let (tokio, real) = (tokio::time::Instant::now(), Instant::now());
    let has_ticked = (0..MAX_READINGS).any(|_| Instant::now() > real);
    has_ticked && tokio::time::Instant::now() == tokio
}
