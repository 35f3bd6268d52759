//! `memory:`: the queues behind a mutex, on tokio's clock.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::coop;
use tokio::time::Instant;

use super::calls::{Executor, LocalQueue, QueueId, Urgency};
use super::queue::{Context, Queue};
use super::state::StoreState;
use crate::error::{Error, Kind};
use crate::tasks::backend::{Answer, Backend, Observer, QueueStore, system_now};
use crate::tasks::model::time::floor_millis;

pub struct Memory {
    /// `None` once closed.
    state: Mutex<Option<StoreState>>,
    opened: Instant,
    opened_since_1970: Duration,
}

impl Memory {
    pub fn new() -> Self {
        let before = Instant::now();
        let mut opened_since_1970 = system_now();
        let opened = Instant::now();
        if opened == before {
            // Time is paused. From a whole millisecond, `after(d)` is due after exactly `d`.
            opened_since_1970 = Duration::from_millis(floor_millis(opened_since_1970));
        }
        Self {
            state: Mutex::new(Some(StoreState::default())),
            opened,
            opened_since_1970,
        }
    }
}

impl Backend for Memory {
    fn queue(self: Arc<Self>, name: &str, observer: Observer) -> Answer<'_, Arc<dyn QueueStore>> {
        Box::pin(LocalQueue::open(self, name, observer))
    }

    fn close(&self) -> Answer<'_, ()> {
        Box::pin(async {
            drop(self.state.lock().map(|mut state| state.take()));
            Ok(())
        })
    }
}

impl Executor for Memory {
    /// Before tokio 1.54, a very long sleep could stall the runtime's other timers.
    const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

    async fn run<R: Send + 'static>(
        &self,
        queue: &Arc<QueueId>,
        _: Urgency,
        work: impl FnOnce(&mut Queue, &mut Context<'_>) -> R + Send + 'static,
    ) -> Result<R, Error> {
        // No call here ever waits, so a loop of them would otherwise hold the thread.
        coop::consume_budget().await;
        let (result, events) = {
            let Ok(mut state) = self.state.lock() else {
                return Err(Kind::Unavailable.error("an earlier call panicked in the store"));
            };
            let state = state.as_mut().ok_or_else(Error::closed)?;
            state.run(&queue.name, self.now(), &mut drop, work)
        };
        (queue.observer)(&events);
        Ok(result)
    }

    fn now(&self) -> Duration {
        self.opened_since_1970 + self.opened.elapsed()
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory:")
    }
}
