//! `memory:`: the machine behind a mutex, on tokio's clock.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::coop;
use tokio::time::Instant;

use super::machine::{Machine, Reading};
use crate::error::{Error, Kind};
use crate::tasks::store::command::{Command, Reply, floor_millis, system_now};
use crate::tasks::store::{Answer, Backend, QueueStore};

/// As `DelayQueue` caps its `Sleep`.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

pub(in crate::tasks::store) struct Memory {
    /// `None` once closed.
    machine: Mutex<Option<Machine>>,
    opened: Instant,
    opened_since_1970: Duration,
}

struct Queue {
    memory: Arc<Memory>,
    queue: usize,
    bell: watch::Receiver<()>,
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
            machine: Mutex::new(Some(Machine::default())),
            opened,
            opened_since_1970,
        }
    }

    fn with<R>(&self, work: impl FnOnce(&mut Machine) -> Result<R, Error>) -> Result<R, Error> {
        let Ok(mut machine) = self.machine.lock() else {
            return Err(Kind::Unavailable.error("an earlier call panicked in the store"));
        };
        work(machine.as_mut().ok_or_else(Error::closed)?)
    }
}

impl Backend for Memory {
    fn queue(self: Arc<Self>, name: &str) -> Answer<'_, Arc<dyn QueueStore>> {
        Box::pin(async move {
            self.with(|machine| {
                let queue = machine.queue(name);
                Ok(Arc::new(Queue {
                    memory: self.clone(),
                    queue,
                    bell: machine.ledgers[queue].bell.subscribe(),
                }) as _)
            })
        })
    }

    fn close(&self) -> Answer<'_, ()> {
        Box::pin(async {
            drop(self.machine.lock().map(|mut machine| machine.take()));
            Ok(())
        })
    }
}

impl QueueStore for Queue {
    fn call(&self, command: Command) -> Answer<'_, Reply> {
        Box::pin(async move {
            coop::consume_budget().await;
            self.memory.with(|machine| {
                let clock = Reading {
                    now: self.now(),
                    granted: None,
                    longest_wait: LONGEST_WAIT,
                };
                machine.run(self.queue, command, &clock, &mut drop)
            })
        })
    }

    fn bell(&self) -> watch::Receiver<()> {
        self.bell.clone()
    }

    fn now(&self) -> Duration {
        self.memory.opened_since_1970 + self.memory.opened.elapsed()
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory:")
    }
}
