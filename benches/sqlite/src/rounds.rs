//! Rounds of calls, and how rounds become a figure.

use std::array;
use std::fmt::Debug;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use duewheel_support::bench::stats::median_of;
use futures_util::{StreamExt, TryStreamExt, future, stream};

use crate::bench::Sizes;

#[derive(Clone, Copy)]
pub struct Calls {
    tasks_each: u64,
    in_flight: usize,
}

impl Calls {
    pub const fn new(tasks_each: u64, in_flight: usize) -> Self {
        Self {
            tasks_each,
            in_flight,
        }
    }

    /// Starts no call after `limit`. Gives how many tasks the calls took, and how many a second.
    pub async fn make(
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
        let count = (counts.try_fold(0, |sum, count| future::ok(sum + count))).await?;
        Ok((count, count as f64 / started.elapsed().as_secs_f64()))
    }
}

/// The median of each side's rounds. They take turns to go first, since the machine's speed drifts.
pub async fn in_turn(
    sizes: Sizes,
    ours: impl AsyncFn() -> Result<f64>,
    theirs: impl AsyncFn() -> Result<f64>,
) -> Result<[f64; 2]> {
    let (started, mut rounds) = (Instant::now(), Vec::new());
    // Only an odd number of rounds has a middle one.
    let may_end = |count| count % 2 == 1 && started.elapsed() > sizes.comparison_limit;
    while rounds.len() < sizes.rounds && !may_end(rounds.len()) {
        let round = if rounds.len() % 2 == 0 {
            [ours().await?, theirs().await?]
        } else {
            let theirs = theirs().await?;
            [ours().await?, theirs]
        };
        eprintln!("  {:.1} beside {:.1}", round[0], round[1]);
        rounds.push(round);
    }
    Ok(array::from_fn(|side| median_of(&rounds, side)))
}

/// Tries each setting for one round, and leaves the one with the best rate applied.
pub async fn tune<S: Copy + Debug>(
    settings: &[S],
    apply: impl Fn(S),
    round: impl AsyncFn() -> Result<f64>,
) -> Result<()> {
    let mut best = (settings[0], 0.0);
    for &setting in settings {
        apply(setting);
        let rate = round().await?;
        eprintln!("  {rate:.1} with {setting:?}");
        if rate > best.1 {
            best = (setting, rate);
        }
    }
    apply(best.0);
    Ok(())
}
