//! Durable operations per second, on the same work for both contenders.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use duewheel_support::bench::flight::in_flight;
use duewheel_support::bench::work::{self, Day, Queue};

/// Each method fails on a wrong result. Those that finish tasks return their numbers.
pub trait Contender {
    async fn add(&self, numbers: Range<u64>, day: Day) -> Result<()>;
    async fn cancel(&self, numbers: &[u64]) -> Result<()>;
    /// Claims and acknowledges as many tasks as there are numbers.
    async fn finish(&self, numbers: Range<u64>) -> Result<Vec<u64>>;
    /// Claims and acknowledges a task after each add.
    async fn add_and_finish(&self, numbers: Range<u64>) -> Result<Vec<u64>>;
}

/// The labels of what `Round::run` returns.
pub const RATES: [&str; 4] = [
    "Adds",
    "Cancels",
    "Add, claim and ack, task by task",
    "Add a backlog, then claim and ack it",
];

/// It adds as many tasks as it takes out.
pub struct Round<'a> {
    pub victims: &'a [u64],
    pub future: Day,
    /// For adds, single lives and the backlog.
    pub fresh: [Range<u64>; 3],
}

impl Round<'_> {
    pub async fn run(&self, store: &impl Contender) -> Result<[f64; 4]> {
        let [adds, lives, backlog] = self.fresh.clone();
        let live =
            async { work::check_each_once(store.add_and_finish(lives.clone()).await?, lives) };
        let drain = async {
            store.add(backlog.clone(), Day::PAST).await?;
            work::check_each_once(store.finish(backlog.clone()).await?, backlog)
        };
        Ok([
            self.rate(store.add(adds, self.future)).await?,
            self.rate(store.cancel(self.victims)).await?,
            self.rate(live).await?,
            self.rate(drain).await?,
        ])
    }

    async fn rate(&self, workload: impl Future<Output = Result<()>>) -> Result<f64> {
        let started = Instant::now();
        workload.await?;
        Ok(self.victims.len() as f64 / started.elapsed().as_secs_f64())
    }
}

impl Contender for Queue {
    async fn add(&self, numbers: Range<u64>, day: Day) -> Result<()> {
        let add = async |number| work::add(self, day.task(number)).await;
        in_flight(numbers, add).await.map(drop)
    }

    async fn cancel(&self, numbers: &[u64]) -> Result<()> {
        let cancel = async |index| work::cancel(self, numbers[index as usize]).await;
        in_flight(0..numbers.len() as u64, cancel).await.map(drop)
    }

    async fn finish(&self, numbers: Range<u64>) -> Result<Vec<u64>> {
        in_flight(numbers, async |_| work::finish_one(self).await).await
    }

    async fn add_and_finish(&self, numbers: Range<u64>) -> Result<Vec<u64>> {
        let live = async |number| {
            work::add(self, Day::PAST.task(number)).await?;
            work::finish_one(self).await
        };
        in_flight(numbers, live).await
    }
}
