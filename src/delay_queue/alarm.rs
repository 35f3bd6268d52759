//! The one `Sleep`, and the consumer that waits for it.

use std::pin::Pin;
use std::task::{Context, Waker};

use tokio::runtime::{self, Handle};
use tokio::task::coop;
use tokio::time::Sleep;

use super::clock::{Clock, NEVER};

/// Before tokio 1.54, a sleep of about two years could stall the runtime's other timers.
const LONGEST_SLEEP_NANOS: u64 = 24 * 60 * 60 * 1_000_000_000;

#[derive(Default)]
pub(super) struct Alarm {
    timer: Option<Timer>,
    consumer: Option<Waker>,
    /// A new deadline before this tick must wake the consumer. Zero while none is waiting.
    wake_before: u64,
    changed_runtime: bool,
}

struct Timer {
    sleep: Pin<Box<Option<Sleep>>>,
    /// A `Sleep` works only as long as the runtime that it was made on.
    runtime: runtime::Id,
}

impl Alarm {
    /// Has `waker` woken at the tick `until`, or sooner if an earlier deadline arrives.
    pub fn set(&mut self, clock: &Clock, now: u64, until: u64, waker: &Waker) {
        match &mut self.consumer {
            Some(consumer) => consumer.clone_from(waker),
            None => self.consumer = Some(waker.clone()),
        }
        if until == NEVER {
            self.wake_before = NEVER;
            if let Some(timer) = &mut self.timer {
                // tokio has no other way to take a `Sleep` off its driver.
                timer.sleep.set(None);
            }
            return;
        }
        self.wake_before = until.min(now.saturating_add(LONGEST_SLEEP_NANOS));
        let deadline = clock.instant(self.wake_before);

        let runtime = Handle::current().id();
        let timer = self.timer.get_or_insert_with(|| Timer {
            sleep: Box::pin(None),
            runtime,
        });
        if timer.runtime != runtime {
            timer.sleep.set(None);
            timer.runtime = runtime;
            self.changed_runtime = true;
        }
        if timer.sleep.is_none() {
            timer.sleep.set(Some(tokio::time::sleep_until(deadline)));
        }
        let mut sleep = timer.sleep.as_mut().as_pin_mut().expect("just set");
        if sleep.deadline() != deadline {
            sleep.as_mut().reset(deadline);
        }
        // The caller answers for the budget. Out of it, a `Sleep` would not register the waker.
        let mut sleep = coop::unconstrained(sleep);
        let rang = Pin::new(&mut sleep).poll(&mut Context::from_waker(waker));
        if rang.is_ready() {
            self.wake();
        }
    }

    #[inline]
    pub fn note_deadline(&mut self, deadline: u64) {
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

    pub fn tick(&self) -> Option<u64> {
        (1..NEVER)
            .contains(&self.wake_before)
            .then_some(self.wake_before)
    }

    pub fn changed_runtime(&self) -> bool {
        self.changed_runtime
    }
}
