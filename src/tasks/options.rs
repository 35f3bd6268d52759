//! The settings of one queue handle.

use std::time::Duration;

use super::model::time::{MAX_DELAY, NEVER, ceil_millis};
use super::model::{GroupPolicy, Policy, RateLimit};
use crate::client::payload;
use crate::error::{Error, Kind};

/// A group keeps the time of each claim that still counts.
const MAX_GROUP_RATE: u32 = 10_000;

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
    rate_limit: Option<(u32, Duration)>,
    pub(super) groups: GroupPolicy,
    pub(super) max_payload: usize,
    pub(super) retry_undecodable: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            max_attempts: 60,
            remember_done: Duration::from_secs(60 * 60),
            keep_dead: Duration::MAX,
            rate_limit: None,
            groups: GroupPolicy::DEFAULT,
            max_payload: payload::DEFAULT_MAX_BYTES,
            retry_undecodable: true,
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

    /// How often a task is delivered before it is dead: at least 1. The default is 60, which with a
    /// worker's default [backoff](super::Worker::backoff) spans 24 to 50 hours.
    ///
    /// A task is also dead once five of its leases have expired in a row: see
    /// [Crashes](super::Worker#crashes).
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

    /// Lets no window of this length hold more than `claims` claims, over all instances together. By
    /// default there is no limit. Neither may be zero, and a window over 100 years counts as 100 years.
    ///
    /// Each delivery counts, retries included. A task that waits for the limit spends no attempt, and
    /// priorities still hold. Meanwhile [`claim`](super::TaskQueue::claim) gives `None`.
    ///
    /// The store keeps one record of the claims, and each handle checks its own limit against it. A
    /// handle with no limit is neither held nor counted.
    pub fn rate_limit(mut self, claims: u32, window: Duration) -> Self {
        self.rate_limit = Some((claims, window));
        self
    }

    /// How many tasks of one [group](super::Task::group) may be leased at once, over all instances: at least 1, which is
    /// the default. A task that waits for its turn spends no attempt.
    ///
    /// Give every handle that claims from a queue the same options for groups. New ones reach a blocked group once one of
    /// its tasks is added, changed or ends.
    pub fn group_concurrency(mut self, tasks: u32) -> Self {
        self.groups.concurrency = tasks;
        self
    }

    /// As [`rate_limit`](Self::rate_limit), for each group by itself. `claims` is from 1 to 10,000, and the window is
    /// rounded up to whole milliseconds.
    pub fn group_rate_limit(mut self, claims: u32, window: Duration) -> Self {
        self.groups.rate_limit = Some((claims, ceil_millis(window.min(MAX_DELAY))));
        self
    }

    /// Whether a task that has started keeps its place in its group through retries and snoozes, until it is done, dead or
    /// removed. With a concurrency of 1, no later task of the group then overtakes it. The default is off.
    pub fn ordered_groups(mut self, is_ordered: bool) -> Self {
        self.groups.is_ordered = is_ordered;
        self
    }

    /// The most bytes of JSON that `add` accepts, up to 256 MiB. The default is 1 MiB.
    pub fn max_payload(mut self, bytes: usize) -> Self {
        self.max_payload = bytes;
        self
    }

    /// Whether a payload that does not decode fails one attempt, as it does by default, or makes its
    /// task dead at once. Retrying lets a task that only new instances understand outlast a deploy.
    ///
    /// A worker waits as it does after any failure. Otherwise the waits are a worker's default ones.
    pub fn retry_undecodable(mut self, retry: bool) -> Self {
        self.retry_undecodable = retry;
        self
    }

    pub(super) fn limit(&self) -> Option<RateLimit> {
        self.rate_limit.map(|(count, window)| RateLimit {
            count,
            window_us: window.min(MAX_DELAY).as_nanos().div_ceil(1_000) as u64,
        })
    }

    pub(super) fn policy(&self) -> Result<Policy, Error> {
        let refuse = |message: &str| Err(Kind::InvalidInput.error(message));
        if self.lease.is_zero() {
            return refuse("lease must be more than zero");
        }
        if self.max_attempts == 0 {
            return refuse("max_attempts must be at least 1");
        }
        if (self.rate_limit).is_some_and(|(claims, window)| claims == 0 || window.is_zero()) {
            return refuse(
                "rate_limit needs at least 1 claim and a window of more than zero: to stop claims, pause the queue",
            );
        }
        if self.groups.concurrency == 0 {
            return refuse("group_concurrency must be at least 1");
        }
        let is_bad =
            |(claims, window_ms)| !(1..=MAX_GROUP_RATE).contains(&claims) || window_ms == 0;
        if self.groups.rate_limit.is_some_and(is_bad) {
            return refuse(
                "group_rate_limit needs 1 to 10000 claims and a window of more than zero",
            );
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
