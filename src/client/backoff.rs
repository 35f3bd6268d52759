//! Growing, jittered waits.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// Between tries to reach a store or a broker.
    pub const OUTAGE: Self = Self {
        first: Duration::from_millis(25),
        longest: Duration::from_secs(1),
    };

    /// Between the attempts of a task or a message, unless other delays are given.
    pub const FAILED_TASK: Self = Self {
        first: Duration::from_secs(1),
        longest: Duration::from_secs(60 * 60),
    };

    /// The wait after this many failures in a row, counted from 1.
    pub fn after(self, failures: u32) -> Duration {
        // Jitter adds up to as much again, so the doubling stops at half.
        let cap = (self.longest / 2).max(self.first);
        let mut waits = ExponentialBuilder::new()
            .with_min_delay(self.first)
            .with_max_delay(cap)
            .with_jitter()
            .without_max_times()
            .build();
        let wait = waits.nth(failures.clamp(1, 64) as usize - 1);
        wait.unwrap_or(cap).min(self.longest)
    }
}
