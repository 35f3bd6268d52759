//! The counters and histograms.

use std::sync::Arc;
use std::time::Duration;

use metrics::{Counter, Histogram, Unit, counter, describe_counter, describe_histogram, histogram};
use tokio::time::Instant;

use super::Counted;
use super::sampler::{Recording, Sampler, Samplers};
use crate::tasks::Stats;
use crate::tasks::backend::{ClaimedTask, QueueStore};
use crate::tasks::background::Background;

const ADDED: &str = "duewheel_tasks_added_total";
const OUTCOMES: &str = "duewheel_tasks_total";
const EXPIRED: &str = "duewheel_leases_expired_total";
const LATENESS: &str = "duewheel_lateness_seconds";
const HANDLER_TIME: &str = "duewheel_handler_duration_seconds";

pub fn count(queue: &str, what: Counted, times: usize) {
    let queue = queue.to_owned();
    let counter = match what {
        Counted::Added => counter!(ADDED, "queue" => queue),
        Counted::Retried => outcomes(queue, "retried"),
        Counted::Snoozed => outcomes(queue, "snoozed"),
        Counted::Dead => outcomes(queue, "dead"),
        Counted::Cancelled => outcomes(queue, "cancelled"),
        Counted::LeaseExpired => counter!(EXPIRED, "queue" => queue),
    };
    counter.increment(times as u64);
}

fn outcomes(queue: String, outcome: &'static str) -> Counter {
    counter!(OUTCOMES, "queue" => queue, "outcome" => outcome)
}

/// A queue's metrics that are used too often to be looked up each time.
pub(super) struct Instruments {
    done: Counter,
    lateness: Histogram,
    handler_time: Histogram,
}

impl Instruments {
    pub fn register(name: &str) -> Self {
        use Counted::*;
        let queue = || name.to_owned();
        describe_counter!(
            ADDED,
            "Tasks that were stored, as new or in place of another."
        );
        describe_counter!(
            OUTCOMES,
            "Attempts that ended and tasks that were cancelled, by outcome."
        );
        describe_counter!(EXPIRED, "Leases that ran out, as after a crash.");
        describe_histogram!(
            LATENESS,
            Unit::Seconds,
            "How long after its due time a task was claimed."
        );
        describe_histogram!(
            HANDLER_TIME,
            Unit::Seconds,
            "How long a worker's handler ran."
        );
        // Prometheus sees no increase in a series whose first value is not zero.
        for what in [Added, Retried, Snoozed, Dead, Cancelled, LeaseExpired] {
            count(name, what, 0);
        }
        Self {
            done: outcomes(queue(), "done"),
            lateness: histogram!(LATENESS, "queue" => queue()),
            handler_time: histogram!(HANDLER_TIME, "queue" => queue()),
        }
    }
}

/// One handle's metrics. An operator's tool has none.
#[derive(Default)]
pub struct Metrics(Option<Arc<Sampler>>);

impl Metrics {
    pub fn start(
        queue: &str,
        store: &Arc<dyn QueueStore>,
        background: &Arc<Background>,
        samplers: &Samplers,
    ) -> Self {
        Self(Some(samplers.find_or_start(queue, store, background)))
    }

    /// Does not look for a recorder: the claim has just done so.
    fn instruments(&self) -> Option<&Instruments> {
        Some(&self.0.as_ref()?.recording.get()?.instruments)
    }

    fn record_if_wanted(&self) -> Option<&Recording> {
        self.0.as_ref()?.record_if_wanted()
    }

    pub fn task_done(&self) {
        if let Some(instruments) = self.instruments() {
            instruments.done.increment(1);
        }
    }

    pub fn claimed(&self, store: &dyn QueueStore, tasks: &[ClaimedTask]) {
        let Some(recording) = self.record_if_wanted() else {
            return;
        };
        let (lateness, now) = (&recording.instruments.lateness, store.now());
        for task in tasks {
            lateness.record(now.saturating_sub(Duration::from_millis(task.due_ms)));
        }
    }

    /// The time is recorded when the result is dropped.
    pub fn time_handler(&self) -> impl Sized {
        (self.instruments()).map(|instruments| Stopwatch(&instruments.handler_time, Instant::now()))
    }

    pub fn stats_read(&self, stats: &Stats) {
        if let Some(recording) = self.record_if_wanted() {
            recording.gauges.set(stats);
        }
    }
}

struct Stopwatch<'a>(&'a Histogram, Instant);

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        self.0.record(self.1.elapsed());
    }
}
