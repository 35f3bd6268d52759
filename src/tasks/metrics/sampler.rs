//! The gauges, which need the store to be asked every few seconds.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use metrics::{Gauge, IntoF64, Unit, describe_gauge, gauge};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::tasks::backend::QueueStore;
use crate::tasks::handle::Handle;
use crate::tasks::{State, Stats};

const BACKLOG: &str = "duewheel_backlog_tasks";
const LAG: &str = "duewheel_queue_lag_seconds";
const PAUSED: &str = "duewheel_queue_paused";
const STORE_UP: &str = "duewheel_store_up";

const SAMPLE_EVERY: Duration = Duration::from_secs(5);
/// After a slow sample the pause is this many times as long, so that sampling stays a small load.
const REST_FACTOR: u32 = 20;

/// A store's samplers by queue, so that handles with one name share one.
#[derive(Default)]
pub struct Samplers(Mutex<HashMap<String, Weak<Sampler>>>);

impl Samplers {
    pub(super) fn find_or_start(&self, handle: &Handle) -> Arc<Sampler> {
        let mut samplers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        samplers.retain(|_, sampler| sampler.strong_count() > 0);
        if let Some(running) = samplers.get(&handle.name).and_then(Weak::upgrade) {
            return running;
        }
        let gauges = Arc::new(Gauges::register(&handle.name));
        let task = (handle.shared.background).spawn(sample(handle.store.clone(), gauges.clone()));
        let sampler = Arc::new(Sampler { gauges, task });
        samplers.insert(handle.name.clone(), Arc::downgrade(&sampler));
        sampler
    }
}

/// It stops when it is dropped.
pub(super) struct Sampler {
    pub gauges: Arc<Gauges>,
    task: Option<JoinHandle<()>>,
}

impl Sampler {
    /// Whether a recorder is installed. The `metrics` crate has no call for that, but only a gauge
    /// with a recorder behind it reads the value that it is given.
    pub fn is_wanted(queue: &str) -> bool {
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
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.task.iter().for_each(JoinHandle::abort);
    }
}

async fn sample(store: Arc<dyn QueueStore>, gauges: Arc<Gauges>) {
    loop {
        let started = Instant::now();
        let pause = match store.stats().await {
            Ok(stats) => {
                gauges.set(&stats);
                SAMPLE_EVERY.max(started.elapsed() * REST_FACTOR)
            }
            Err(error) if error.is_closed() => return,
            Err(_) => {
                gauges.store_up.set(0);
                SAMPLE_EVERY
            }
        };
        sleep(pause).await;
    }
}

pub(super) struct Gauges {
    /// Waiting, due, leased and dead.
    backlog: [Gauge; 4],
    lag: Gauge,
    paused: Gauge,
    store_up: Gauge,
}

impl Gauges {
    fn register(queue: &str) -> Self {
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
        let gauges = Self {
            backlog: [State::Waiting, State::Due, State::Leased, State::Dead].map(in_state),
            lag: of_queue(LAG),
            paused: of_queue(PAUSED),
            store_up: of_queue(STORE_UP),
        };
        gauges.store_up.set(1);
        gauges
    }

    pub fn set(&self, stats: &Stats) {
        let counts = stats.counts;
        for (gauge, count) in
            (self.backlog.iter()).zip([counts.waiting, counts.due, counts.leased, counts.dead])
        {
            gauge.set(count as f64);
        }
        self.lag.set(stats.lag);
        self.paused.set(u8::from(stats.paused || stats.copying));
        self.store_up.set(1);
    }
}
