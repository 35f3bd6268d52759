//! One module for each kind of row in the table.

pub mod adds;
pub mod drain;
pub mod orders;
pub mod promptness;
pub mod rivals;
pub mod snapshot;
pub mod turnovers;

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, future, stream};

/// A figure with the best settings that were tried, and with the defaults.
#[derive(Clone, Copy)]
pub struct Both<T> {
    pub tuned: T,
    pub default: T,
}

#[derive(Clone, Copy, Debug)]
pub struct Calls {
    tasks_each: u64,
    in_flight: usize,
}

impl Calls {
    /// Starts no call after `limit`. Returns how many tasks were added, and how many a second.
    async fn make(
        self,
        numbers: Range<u64>,
        limit: Duration,
        call: impl AsyncFn(Range<u64>) -> Result<()>,
    ) -> Result<(u64, f64)> {
        let started = Instant::now();
        let firsts = numbers.clone().step_by(self.tasks_each as usize);
        let calls = stream::iter(firsts.take_while(|_| started.elapsed() < limit));
        let calls = calls.map(async |first| {
            let end = numbers.end.min(first + self.tasks_each);
            call(first..end).await.map(|()| end - first)
        });
        let counts = calls.buffer_unordered(self.in_flight);
        let added = (counts.try_fold(0, |sum, count| future::ok(sum + count))).await?;
        Ok((added, added as f64 / started.elapsed().as_secs_f64()))
    }
}
