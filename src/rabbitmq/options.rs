//! The settings of one queue handle.

use std::time::Duration;

use crate::client::payload;
use crate::error::{Error, Kind};

const SHORTEST_TIMEOUT: Duration = Duration::from_millis(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// The settings of one [`RabbitQueue`](super::RabbitQueue) handle. They are not stored on the
/// broker, so handles with one name may differ.
///
/// [`open_with`](super::RabbitQueue::open_with) refuses a value that is out of range.
#[derive(Debug, Clone)]
#[must_use]
pub struct Options {
    pub(super) prefetch: u16,
    pub(super) max_attempts: u32,
    pub(super) retry_undecodable: bool,
    pub(super) settle_timeout: Duration,
    pub(super) max_payload: usize,
    pub(super) timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            prefetch: 64,
            max_attempts: 60,
            retry_undecodable: true,
            // A handler cannot be stopped, so this is as late as the broker's default allows.
            settle_timeout: Duration::from_secs(29 * 60),
            max_payload: payload::DEFAULT_MAX_BYTES,
            timeout: Duration::from_secs(10),
        }
    }
}

impl Options {
    /// How many messages a consumer may hold unsettled, yielded or not: at least 1. The default is
    /// 64.
    ///
    /// Messages that have not been yielded after 5 seconds go to the back of the queue, at no cost
    /// in attempts. The consumer then fetches one at a time for as long as its caller is that slow.
    pub fn prefetch(mut self, messages: u16) -> Self {
        self.prefetch = messages;
        self
    }

    /// How many attempts a message gets before it is dead: at least 1. The default is 60, which
    /// with the delays of [`retry`](super::Delivery::retry) take between 24 and 50 hours.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.max_attempts = attempts;
        self
    }

    /// Whether a message that does not decode fails one attempt, and comes again with the delays of
    /// [`retry`](super::Delivery::retry). That is the default, so that during a deploy it waits for
    /// an instance that understands it. Otherwise it is dead at once.
    pub fn retry_undecodable(mut self, retry: bool) -> Self {
        self.retry_undecodable = retry;
        self
    }

    /// How long a delivery may stay unsettled before its attempt fails: at least 10 ms. The handler
    /// is not stopped, but can no longer settle it. `Duration::MAX` means no limit.
    ///
    /// The default is 29 minutes, just within the broker's default `consumer_timeout`. To allow
    /// longer, raise both.
    pub fn settle_timeout(mut self, limit: Duration) -> Self {
        self.settle_timeout = limit;
        self
    }

    /// The most bytes of JSON that `publish` accepts, up to 256 MiB. The default is 1 MiB. The
    /// broker has a limit of its own, `max_message_size`.
    pub fn max_payload(mut self, bytes: usize) -> Self {
        self.max_payload = bytes;
        self
    }

    /// The time limit of a call, and of each step of `open`: from 10 ms to an hour. The default
    /// is 10 seconds.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = limit;
        self
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let refuse = |message: &str| Err(Kind::InvalidInput.error(message));
        if self.prefetch == 0 {
            return refuse("prefetch must be at least 1");
        }
        if self.max_attempts == 0 {
            return refuse("max_attempts must be at least 1");
        }
        if self.settle_timeout < SHORTEST_TIMEOUT {
            return refuse("settle_timeout must be at least 10 ms");
        }
        if !(SHORTEST_TIMEOUT..=LONGEST_TIMEOUT).contains(&self.timeout) {
            return refuse("timeout must be from 10 ms to an hour");
        }
        payload::check_limit(self.max_payload)
    }
}
