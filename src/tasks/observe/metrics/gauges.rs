//! A queue's gauges.
//!
//! The `metrics` crate cannot remove a gauge. So while there is no sample to show, they are zero,
//! which any other instance's value outweighs, and `store_up` is NaN, which matches no alert.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};

use metrics::{Gauge, IntoF64, Unit, describe_gauge, gauge};

use crate::tasks::{State, Stats};

const BACKLOG: &str = "duewheel_backlog_tasks";
const LAG: &str = "duewheel_queue_lag_seconds";
const PAUSED: &str = "duewheel_queue_paused";
const STORE_UP: &str = "duewheel_store_up";

/// `None` once they are cleared, so that a sample in flight cannot bring a value back.
pub(super) struct Gauges(Mutex<Option<Registered>>);

struct Registered {
    /// Waiting, due, leased and dead.
    backlog: [Gauge; 4],
    lag: Gauge,
    paused: Gauge,
    store_up: Gauge,
}

impl Gauges {
    /// Whether a recorder is installed. The `metrics` crate has no call for that, but only a gauge
    /// with a recorder behind it reads the value that it is given.
    pub fn are_wanted(queue: &str) -> bool {
        struct Probe<'a>(&'a Cell<bool>);
        impl IntoF64 for Probe<'_> {
            fn into_f64(self) -> f64 {
                self.0.set(true);
                0.0
            }
        }
        let is_read = Cell::new(false);
        gauge!(LAG, "queue" => queue.to_owned()).increment(Probe(&is_read));
        is_read.get()
    }

    pub fn register(queue: &str) -> Self {
        describe_gauge!(BACKLOG, "Tasks that are not done, by state.");
        describe_gauge!(
            LAG,
            Unit::Seconds,
            "How long the oldest due task has been due."
        );
        describe_gauge!(
            PAUSED,
            "1 while a pause or an unfinished copy stops claims."
        );
        describe_gauge!(
            STORE_UP,
            "0 if the last sample failed, so that the other gauges are stale."
        );
        let of_queue = |name: &'static str| gauge!(name, "queue" => queue.to_owned());
        let in_state =
            |state: State| gauge!(BACKLOG, "queue" => queue.to_owned(), "state" => state.name());
        let gauges = Registered {
            backlog: [State::Waiting, State::Due, State::Leased, State::Dead].map(in_state),
            lag: of_queue(LAG),
            paused: of_queue(PAUSED),
            store_up: of_queue(STORE_UP),
        };
        gauges.store_up.set(f64::NAN);
        Self(Mutex::new(Some(gauges)))
    }

    pub fn set(&self, stats: &Stats) {
        let Some(gauges) = &*self.lock() else { return };
        let counts = stats.counts;
        for (gauge, count) in
            (gauges.backlog.iter()).zip([counts.waiting, counts.due, counts.leased, counts.dead])
        {
            gauge.set(count as f64);
        }
        gauges.lag.set(stats.lag);
        gauges.paused.set(u8::from(stats.paused || stats.copying));
        gauges.store_up.set(1);
    }

    pub fn set_store_down(&self) {
        if let Some(gauges) = &*self.lock() {
            gauges.store_up.set(0);
        }
    }

    pub fn clear(&self) {
        let Some(gauges) = self.lock().take() else {
            return;
        };
        gauges.store_up.set(f64::NAN);
        for gauge in gauges.backlog.iter().chain([&gauges.lag, &gauges.paused]) {
            gauge.set(0);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Registered>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
