//! Asks the store for a queue's gauges every few seconds, from when a recorder is installed until
//! the queue's last handle is dropped.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::gauges::Gauges;
use super::on::Instruments;
use crate::tasks::backend::QueueStore;
use crate::tasks::background::Background;

const SAMPLE_EVERY: Duration = Duration::from_secs(5);
/// After a slow sample the pause is this many times as long, so that sampling stays a small load.
const REST_FACTOR: u32 = 20;

/// A store's samplers by queue, so that handles with one name share one.
#[derive(Default)]
pub struct Samplers(Mutex<HashMap<String, Weak<Sampler>>>);

impl Samplers {
    pub(super) fn find_or_start(
        &self,
        queue: &str,
        store: &Arc<dyn QueueStore>,
        background: &Arc<Background>,
    ) -> Arc<Sampler> {
        let mut samplers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if samplers.len() == samplers.capacity() {
            samplers.retain(|_, sampler| sampler.strong_count() > 0);
        }
        if let Some(running) = samplers.get(queue).and_then(Weak::upgrade) {
            return running;
        }
        let sampler = Arc::new(Sampler {
            queue: queue.to_owned(),
            store: store.clone(),
            background: background.clone(),
            recording: OnceLock::new(),
        });
        // On the caller's runtime, a timer would make paused time run on in tests with no recorder.
        if sampler.record_if_wanted().is_none() && background.has_own_thread() {
            background.spawn(wait_for_recorder(Arc::downgrade(&sampler)));
        }
        samplers.insert(queue.to_owned(), Arc::downgrade(&sampler));
        sampler
    }
}

pub(super) struct Sampler {
    queue: String,
    store: Arc<dyn QueueStore>,
    background: Arc<Background>,
    /// Empty until a recorder is found. A metric that was registered earlier would never report.
    pub recording: OnceLock<Recording>,
}

impl Sampler {
    pub fn record_if_wanted(&self) -> Option<&Recording> {
        let start = || {
            let gauges = Arc::new(Gauges::register(&self.queue));
            Recording {
                instruments: Instruments::register(&self.queue),
                task: (self.background).spawn(sample(self.store.clone(), gauges.clone())),
                gauges,
            }
        };
        let is_wanted = self.recording.get().is_some() || Gauges::are_wanted(&self.queue);
        is_wanted.then(|| self.recording.get_or_init(start))
    }
}

/// Dropping it stops the sampling, and clears the gauges.
pub(super) struct Recording {
    pub instruments: Instruments,
    pub gauges: Arc<Gauges>,
    task: Option<JoinHandle<()>>,
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.task.iter().for_each(JoinHandle::abort);
        self.gauges.clear();
    }
}

async fn wait_for_recorder(sampler: Weak<Sampler>) {
    while (sampler.upgrade()).is_some_and(|sampler| sampler.record_if_wanted().is_none()) {
        sleep(SAMPLE_EVERY).await;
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
            Err(error) if error.is_closed() => return gauges.clear(),
            Err(_) => {
                gauges.set_store_down();
                SAMPLE_EVERY
            }
        };
        sleep(pause).await;
    }
}
