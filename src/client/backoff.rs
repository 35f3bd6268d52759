//! Growing, jittered waits, and repeating a call with them.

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

/// Repeats a call while the store is unavailable, for up to `patience` after its first failure. That
/// failure may be only a time limit that ran out while handlers were blocking the runtime.
#[cfg(feature = "tasks")]
pub(crate) async fn retry_unavailable<T, Fut>(
    patience: Duration,
    call: impl Fn() -> Fut,
) -> Result<T, crate::error::Error>
where
    Fut: Future<Output = Result<T, crate::error::Error>>,
{
    let (mut first_failure, mut failures) = (None, 0);
    loop {
        match call().await {
            Err(error)
                if error.is_unavailable()
                    && first_failure
                        .get_or_insert_with(tokio::time::Instant::now)
                        .elapsed()
                        < patience => {}
            result => return result,
        }
        failures += 1;
        tokio::time::sleep(Backoff::OUTAGE.after(failures)).await;
    }
}
