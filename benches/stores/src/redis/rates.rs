//! Operations per second, on the same work for both contenders.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use duewheel_support::bench::flight::in_flight;
use duewheel_support::bench::work::{self, Day, Queue};
use duewheel_support::bench::worker::{Arrivals, Worked, while_working};
use tokio::time::timeout;

/// For how long duewheel keeps a done task, and how many BullMQ keeps, where forgetting is measured.
pub const BRIEF_MEMORY: Duration = Duration::from_millis(5);
pub const MOST_KEPT: u64 = 1_000;
const LAST_ACKS: Duration = Duration::from_secs(10);

/// As the server counts them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tally {
    pub unfinished: u64,
    pub done: u64,
}

pub trait Contender: Worked {
    async fn cancel(&self, number: u64) -> Result<()>;
    async fn tally(&self) -> Result<Tally>;
}

/// The labels of what `round` returns.
pub const RATES: [&str; 3] = ["Add a delayed task", "Cancel by id", "Claim and ack"];

/// Uses `count` numbers from `first` for tasks that it cancels, and the next for tasks that it runs.
pub async fn round(queue: &impl Contender, first: u64, count: u64) -> Result<[f64; 3]> {
    let (delayed, due) = (first..first + count, first + count..first + 2 * count);
    let before = queue.tally().await?;
    let adds = add(queue, delayed.clone(), Day::future()?).await?;
    // Ids and due times are random, so this order is no help to either side.
    let cancels = rate(delayed, async |number| queue.cancel(number).await).await?;
    let after = queue.tally().await?;
    ensure!(after == before, "cancels left {after:?}, not {before:?}");
    add(queue, due.clone(), Day::PAST).await?;
    Ok([adds, cancels, drain(queue, due).await?])
}

pub async fn add(queue: &impl Contender, numbers: Range<u64>, day: Day) -> Result<f64> {
    let expected = queue.tally().await?.unfinished + (numbers.end - numbers.start);
    let rate = rate(numbers, async |n| queue.add_at(n, day.due(n)).await).await?;
    let found = queue.tally().await?.unfinished;
    ensure!(found == expected, "adds left {found}, not {expected}");
    Ok(rate)
}

/// Timed from the first delivery, which leaves out connecting, until the server has every ack.
pub async fn drain(queue: &impl Contender, numbers: Range<u64>) -> Result<f64> {
    let (before, count) = (queue.tally().await?, numbers.end - numbers.start);
    let expected = Tally {
        unfinished: before.unfinished - count,
        done: before.done + count,
    };
    let acknowledged = async {
        while queue.tally().await? != expected {}
        anyhow::Ok(())
    };
    let watch = async |arrivals: Arrivals| {
        let (started, _) = arrivals.of(numbers).await?[0];
        let waited = timeout(LAST_ACKS, acknowledged).await;
        waited.with_context(|| format!("the queue never had {expected:?}"))??;
        Ok(count as f64 / started.elapsed()?.as_secs_f64())
    };
    while_working(queue, watch).await
}

/// As `drain`, on a queue that keeps a done task only briefly, so that nearly all are freed meanwhile.
pub async fn drain_and_forget(queue: &impl Contender, numbers: Range<u64>) -> Result<f64> {
    let count = numbers.end - numbers.start;
    let watch = async |arrivals: Arrivals| {
        let (started, _) = arrivals.of(numbers).await?[0];
        // Counting frees what has lapsed, so that work is timed even if the worker had left it.
        while queue.tally().await?.unfinished > 0 {}
        let (elapsed, kept) = (started.elapsed()?, queue.tally().await?.done);
        ensure!(
            kept <= MOST_KEPT.max(count / 4),
            "{kept} done tasks were not freed"
        );
        Ok(count as f64 / elapsed.as_secs_f64())
    };
    while_working(queue, watch).await
}

async fn rate(numbers: Range<u64>, call: impl AsyncFn(u64) -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    let calls = in_flight(numbers, call).await?.len();
    Ok(calls as f64 / started.elapsed().as_secs_f64())
}

impl Contender for Queue {
    async fn cancel(&self, number: u64) -> Result<()> {
        work::cancel(self, number).await
    }

    async fn tally(&self) -> Result<Tally> {
        let counts = self.counts().await?;
        Ok(Tally {
            unfinished: counts.waiting + counts.due + counts.leased + counts.dead,
            done: counts.done,
        })
    }
}
