//! What one handle remembers of its work on the schedules.
//!
//! A schedule that it cannot advance stays due, and would stop every claim. So the handle sets a *floor*
//! for a while, and its claims ignore the schedules that are next due at or before that time.

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::tasks::background::Background;

#[derive(Default)]
pub struct ScheduleProgress {
    floor: Mutex<Option<Floor>>,
    pub has_warned_of_unknown: AtomicBool,
    pub is_failing: AtomicBool,
    pub has_keeper: AtomicBool,
}

#[derive(Clone, Copy)]
struct Floor {
    ms: u64,
    ends: Instant,
}

impl ScheduleProgress {
    fn floor(&self) -> MutexGuard<'_, Option<Floor>> {
        self.floor.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It is usually zero.
    pub fn floor_ms(&self, clock: &Background) -> u64 {
        let mut floor = self.floor();
        floor.take_if(|floor| floor.ends <= clock.now());
        floor.map_or(0, |floor| floor.ms)
    }

    /// A floor that is in force is not prolonged, so that what lies below it is looked at again.
    pub fn raise_floor(&self, ms: u64, length: Duration, clock: &Background) {
        let (mut floor, ends) = (self.floor(), clock.now() + length);
        let floor = floor.get_or_insert(Floor { ms, ends });
        (floor.ms, floor.ends) = (floor.ms.max(ms), floor.ends.min(ends));
    }
}
