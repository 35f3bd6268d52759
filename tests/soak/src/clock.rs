//! The store's clock. It moves only when this process sets it, so the ledger has every time that
//! the store can have read.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, UNIX_EPOCH};

use duewheel_soak::ledger::{Entry, Ledger};
use duewheel_support::frozen_clock::FrozenClock;
use fastrand::Rng;

/// In 2033, so that a store which read the real clock would be found out.
const START_MS: u64 = 2_000_000_000_000;

pub struct Clock {
    /// The variables that put a process on this clock.
    pub environment: Vec<(&'static str, String)>,
    steps: Sender<i64>,
    thread: JoinHandle<()>,
}

impl Clock {
    /// It keeps roughly to real time, and falls behind on a busy machine.
    pub fn start(ledger: &Path, mut rng: Rng) -> Self {
        let (clock, ledger) = (FrozenClock::start(), Ledger::open(ledger));
        let environment = clock.environment();
        let set = move |ms| {
            ledger.write(Entry::Clock { ms });
            clock.set(UNIX_EPOCH + Duration::from_millis(ms));
            ledger.write(Entry::Clock { ms });
        };
        let mut now_ms = START_MS;
        set(now_ms);
        let (steps, requested) = mpsc::channel();
        let thread = thread::spawn(move || {
            loop {
                let tick_ms = rng.u64(5..=20);
                match requested.recv_timeout(Duration::from_millis(tick_ms)) {
                    Ok(step_ms) => now_ms = now_ms.strict_add_signed(step_ms),
                    Err(RecvTimeoutError::Timeout) => now_ms += tick_ms,
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                set(now_ms);
            }
        });
        Self {
            environment,
            steps,
            thread,
        }
    }

    pub fn step(&self, ms: i64) {
        self.steps.send(ms).expect("the clock runs");
    }

    /// Waits until the clock's files are deleted.
    pub fn stop(self) {
        drop(self.steps);
        self.thread.join().expect("the clock ran");
    }
}
