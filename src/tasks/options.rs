//! The settings of one queue handle.

use std::time::Duration;

use super::model::Policy;
use super::model::time::{MAX_DELAY, NEVER, ceil_millis};
use crate::client::payload;
use crate::error::{Error, Kind};

/// The settings of one [`TaskQueue`](super::TaskQueue) handle. They are not stored: a lease
/// follows the options of the handle that claimed it.
///
/// [`Store::queue`](super::Store::queue) refuses a value that is out of range.
#[derive(Debug, Clone)]
#[must_use]
pub struct Options {
    lease: Duration,
    max_attempts: u32,
    remember_done: Duration,
    keep_dead: Duration,
    pub(super) max_payload: usize,
    pub(super) retry_undecodable: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            max_attempts: 10,
            remember_done: Duration::from_secs(60 * 60),
            keep_dead: Duration::MAX,
            max_payload: payload::DEFAULT_MAX_BYTES,
            retry_undecodable: false,
        }
    }
}

impl Options {
    /// How long a claim or a renewal keeps a task from other consumers. The default is 30 seconds.
    /// It must be more than zero; one over 100 years counts as 100 years.
    pub fn lease(mut self, length: Duration) -> Self {
        self.lease = length;
        self
    }

    /// How often a task is delivered before it is dead: at least 1. The default is 10.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.max_attempts = attempts;
        self
    }

    /// How long a done id refuses to run again. The default is one hour. Over 100 years, as
    /// `Duration::MAX` is, means for ever.
    pub fn remember_done(mut self, length: Duration) -> Self {
        self.remember_done = length;
        self
    }

    /// How long a dead task is kept for someone to look at or revive. Then it is deleted, and its id
    /// is free. Over 100 years means for ever, which is the default.
    ///
    /// It applies to the tasks that die after a claim by this handle, and not to those already dead.
    pub fn keep_dead(mut self, length: Duration) -> Self {
        self.keep_dead = length;
        self
    }

    /// The most bytes of JSON that `add` accepts, up to 256 MiB. The default is 1 MiB.
    pub fn max_payload(mut self, bytes: usize) -> Self {
        self.max_payload = bytes;
        self
    }

    /// Whether a payload that does not decode fails one attempt, and is tried again after a
    /// backoff that starts at one second. By default the task is dead at once.
    ///
    /// Switch this on if old and new instances run side by side during a deploy. A task that only
    /// the new ones understand then waits for one of them.
    pub fn retry_undecodable(mut self, retry: bool) -> Self {
        self.retry_undecodable = retry;
        self
    }

    pub(super) fn policy(&self) -> Result<Policy, Error> {
        let refuse = |message: &str| Err(Kind::InvalidInput.error(message));
        if self.lease.is_zero() {
            return refuse("lease must be more than zero");
        }
        if self.max_attempts == 0 {
            return refuse("max_attempts must be at least 1");
        }
        payload::check_limit(self.max_payload)?;
        Ok(Policy {
            lease_ms: ceil_millis(self.lease.min(MAX_DELAY)),
            max_attempts: self.max_attempts,
            remember_ms: retention_ms(self.remember_done),
            keep_dead_ms: retention_ms(self.keep_dead),
        })
    }
}

fn retention_ms(length: Duration) -> u64 {
    match length > MAX_DELAY {
        true => NEVER,
        false => ceil_millis(length),
    }
}
