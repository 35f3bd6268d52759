//! What the parts of an instance share, and how their calls get into the ledger.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use duewheel::tasks::{Error, TaskQueue};
use duewheel_soak::ledger::{Entry, Id, Ledger, Operation};
use fastrand::Rng;
use futures::FutureExt;

use super::Settings;
use super::handler::Plan;

pub struct Context {
    pub queue: TaskQueue<Plan>,
    pub ledger: Ledger,
    /// This many of the next calls are polled once and then dropped.
    pub calls_to_drop: AtomicU32,
    instance: u64,
    serial: AtomicU64,
    rng: Mutex<Rng>,
}

impl Context {
    pub fn new(settings: &Settings, queue: TaskQueue<Plan>) -> Self {
        Self {
            queue,
            ledger: Ledger::open(&settings.ledger),
            calls_to_drop: AtomicU32::new(0),
            instance: settings.number,
            serial: AtomicU64::new(0),
            rng: Mutex::new(Rng::with_seed(settings.seed ^ (settings.number << 32))),
        }
    }

    pub fn new_id(&self) -> Id {
        Id::new(self.instance, self.serial.fetch_add(1, SeqCst))
    }

    pub fn new_rng(&self) -> Rng {
        self.rng.lock().unwrap().fork()
    }

    /// Records that a call is about to be made.
    pub fn announce(&self, task: Id, lease: Option<Id>, operation: Operation) -> Id {
        let call = self.new_id();
        self.ledger.write(Entry::Call {
            call,
            task,
            lease,
            operation,
        });
        call
    }

    /// Makes an announced call and records its answer: whether it was applied. `None` if that is
    /// unknown.
    pub async fn send(
        &self,
        call: Id,
        future: impl Future<Output = Result<bool, Error>>,
    ) -> Option<bool> {
        let to_drop = self
            .calls_to_drop
            .fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        let result = match to_drop {
            Ok(_) => future.now_or_never(),
            Err(_) => Some(future.await),
        };
        let applied = match result {
            Some(Ok(applied)) => applied,
            Some(Err(error)) if error.is_lease_lost() => false,
            Some(Err(error)) if error.is_closed() => return None,
            Some(Err(error)) => {
                assert!(error.is_unavailable(), "call {} failed: {error}", call.0);
                self.ledger.write(Entry::Unavailable);
                return None;
            }
            None => {
                self.ledger.write(Entry::Dropped);
                return None;
            }
        };
        self.ledger.write(Entry::Answer { call, applied });
        Some(applied)
    }
}

pub async fn sleep_ms(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}
