//! The item that a `DelayQueue` yields.

use std::fmt;

use tokio::time::Instant;

use super::clock::Clock;
use crate::wheel::{self, Key};

/// An item that has left a [`DelayQueue`](super::DelayQueue), by falling due or being removed.
#[derive(Clone)]
pub struct Expired<T> {
    pub(super) entry: wheel::Expired<T>,
    // Few callers ask for the deadline, so it becomes an `Instant` only on demand.
    pub(super) clock: Clock,
}

impl<T> Expired<T> {
    /// The value.
    pub fn get_ref(&self) -> &T {
        &self.entry.value
    }

    /// The value, to change in place.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.entry.value
    }

    /// Takes the value.
    pub fn into_inner(self) -> T {
        self.entry.value
    }

    /// The deadline exactly as it was given, not the time of delivery.
    pub fn deadline(&self) -> Instant {
        self.clock.instant(self.entry.deadline)
    }

    /// The key that the item had, which now finds nothing.
    pub fn key(&self) -> Key {
        self.entry.key
    }
}

impl<T: fmt::Debug> fmt::Debug for Expired<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expired")
            .field("value", self.get_ref())
            .field("deadline", &self.deadline())
            .field("key", &self.key())
            .finish()
    }
}
