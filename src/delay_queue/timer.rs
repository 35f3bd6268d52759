//! The queue's one tokio `Sleep`, and the waker of the consumer that waits for it.

use std::pin::Pin;
use std::task::{Context, Waker};

use tokio::runtime::{self, Handle};
use tokio::task::coop;
use tokio::time::Sleep;

use super::clock::{Clock, NEVER};

#[derive(Default)]
pub(super) struct Timer {
    current: Option<RuntimeSleep>,
    consumer: Option<Waker>,
    /// A new deadline before this tick must wake the consumer. Zero while none is waiting.
    wake_before: u64,
    /// The `Sleep` has been set from more than one runtime.
    has_changed_runtime: bool,
}

struct RuntimeSleep {
    sleep: Pin<Box<Option<Sleep>>>,
    /// A `Sleep` works only as long as the runtime that it was made on.
    runtime: runtime::Id,
}

impl Timer {
    /// Has `waker` woken at the tick `until`, or sooner if an earlier deadline arrives.
    pub fn set(&mut self, clock: &Clock, until: u64, waker: &Waker) {
        match &mut self.consumer {
            Some(consumer) => consumer.clone_from(waker),
            None => self.consumer = Some(waker.clone()),
        }
        self.wake_before = until;
        if until == NEVER {
            if let Some(current) = &mut self.current {
                // Dropping a `Sleep` is the only way to cancel it.
                current.sleep.set(None);
            }
            return;
        }
        let deadline = clock.instant(until);

        let runtime = Handle::current().id();
        let current = self.current.get_or_insert_with(|| RuntimeSleep {
            sleep: Box::pin(None),
            runtime,
        });
        if current.runtime != runtime {
            current.sleep.set(None);
            current.runtime = runtime;
            self.has_changed_runtime = true;
        }
        if current.sleep.is_none() {
            current.sleep.set(Some(tokio::time::sleep_until(deadline)));
        }
        let mut sleep = current.sleep.as_mut().as_pin_mut().expect("just set");
        if sleep.deadline() != deadline {
            sleep.as_mut().reset(deadline);
        }
        // The caller has already charged tokio's cooperative budget. If that used it up, a
        // constrained `Sleep` would return `Pending` without registering the waker.
        let mut sleep = coop::unconstrained(sleep);
        let elapsed = Pin::new(&mut sleep).poll(&mut Context::from_waker(waker));
        if elapsed.is_ready() {
            self.wake();
        }
    }

    /// Wakes the consumer if `deadline` is earlier than the tick that it is waiting for.
    #[inline]
    pub fn on_new_deadline(&mut self, deadline: u64) {
        if deadline < self.wake_before {
            self.wake();
        }
    }

    #[cold]
    pub fn wake(&mut self) {
        self.wake_before = 0;
        if let Some(consumer) = self.consumer.take() {
            consumer.wake();
        }
    }

    /// The consumer has an item and will poll again when it wants more: it needs no wake-up.
    #[inline]
    pub fn forget_consumer(&mut self) {
        self.wake_before = 0;
        self.consumer = None;
    }

    /// The tick at which the `Sleep` ends, if a consumer is waiting for one.
    pub fn wake_tick(&self) -> Option<u64> {
        (1..NEVER)
            .contains(&self.wake_before)
            .then_some(self.wake_before)
    }

    pub fn has_changed_runtime(&self) -> bool {
        self.has_changed_runtime
    }
}
