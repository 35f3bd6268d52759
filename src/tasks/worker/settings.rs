//! What a worker's builder methods set.

use std::time::Duration;

use crate::client::backoff::Backoff;

#[derive(Debug)]
pub(super) struct Settings {
    pub concurrency: usize,
    pub retry: RetryDelays,
    pub timeout: Option<Duration>,
    pub shutdown_grace: Option<Duration>,
    pub stuck_after: Duration,
}

#[derive(Debug)]
pub(super) enum RetryDelays {
    Backoff(Backoff),
    /// Never empty. The last one repeats.
    Fixed(Vec<Duration>),
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            concurrency: 16,
            retry: RetryDelays::Backoff(Backoff::FAILED_TASK),
            timeout: Some(Duration::from_secs(5 * 60)),
            // Kubernetes kills a process 30 seconds after it asks it to stop.
            shutdown_grace: Some(Duration::from_secs(20)),
            stuck_after: Duration::from_secs(4 * 60),
        }
    }
}

impl RetryDelays {
    /// The wait after this attempt has failed. Attempts count from 1.
    pub fn after(&self, attempt: u32) -> Duration {
        match self {
            Self::Backoff(backoff) => backoff.after(attempt),
            Self::Fixed(delays) => delays[(attempt as usize).clamp(1, delays.len()) - 1],
        }
    }
}
