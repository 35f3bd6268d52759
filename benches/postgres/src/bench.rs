//! One contender on a server of its own, and the count of the tasks that it should hold.

use std::cell::Cell;
use std::fmt::Debug;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use duewheel_support::bench::page::per_second;
use duewheel_support::bench::stats::percentile;
use duewheel_support::bench::work::Day;

use crate::contenders::Producer;
use crate::database::Database;
use crate::loader::Loader;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub waiting: u64,
    pub rounds: usize,
    /// A round of adds or orders starts no call after this long.
    pub round_limit: Duration,
    pub adds: u64,
    pub orders: u64,
    pub backlog: u64,
    /// For default settings, which are slow.
    pub small_backlog: u64,
    pub timed_for_lateness: u64,
    pub idle: Duration,
    pub under_snapshot: u64,
    pub per_turnover: u64,
}

pub const FULL: Sizes = Sizes {
    waiting: 1_000_000,
    rounds: 3,
    round_limit: Duration::from_millis(1_500),
    adds: 20_480,
    orders: 5_000,
    backlog: 40_000,
    small_backlog: 2_000,
    timed_for_lateness: 3_000,
    idle: Duration::from_secs(3),
    under_snapshot: 200_000,
    per_turnover: 1_000_000,
};
pub const QUICK: Sizes = Sizes {
    waiting: 20_000,
    rounds: 1,
    round_limit: Duration::from_millis(500),
    adds: 4_096,
    orders: 1_000,
    backlog: 10_000,
    small_backlog: 500,
    timed_for_lateness: 500,
    idle: Duration::from_secs(1),
    under_snapshot: 10_000,
    per_turnover: 2_000,
};

pub struct Bench<P> {
    pub queue: P,
    pub database: Database,
    pub sizes: Sizes,
    next_number: Cell<u64>,
    unfinished: Cell<u64>,
    loader: Loader,
}

impl<P: Producer> Bench<P> {
    /// With one task waiting. `settings` is more lines of `postgresql.conf`.
    pub async fn new(sizes: Sizes, settings: &str) -> Result<Self> {
        let database = Database::start(settings).await?;
        let queue = P::open(&database).await?;
        queue.add_batch(0..1, Day::future()?).await?;
        Ok(Self {
            queue,
            loader: Loader::new::<P>(&database).await?,
            database,
            sizes,
            next_number: Cell::new(1),
            unfinished: Cell::new(1),
        })
    }

    /// With `sizes.waiting` tasks waiting.
    pub async fn crowded(sizes: Sizes) -> Result<Self> {
        let (started, day) = (Instant::now(), Day::future()?);
        let bench = Self::new(sizes, "").await?;
        let numbers = bench.fresh_numbers(sizes.waiting - 1);
        (bench.loader.load_many(&bench.database, numbers, day)).await?;
        // The count shows whether the contender knows a loaded id when it is added again.
        let last = sizes.waiting - 1..sizes.waiting;
        bench.queue.add_batch(last, day).await?;
        bench.check_added(sizes.waiting - 1).await?;
        let version = bench.database.server.sql("show server_version");
        let (name, took) = (P::NAME, started.elapsed());
        eprintln!("{name}, on PostgreSQL {version}: loaded in {took:.0?}");
        Ok(bench)
    }

    pub fn fresh_numbers(&self, count: u64) -> Range<u64> {
        let first = self.next_number.replace(self.next_number.get() + count);
        first..first + count
    }

    /// Loads tasks that are due on a past day. The caller must finish them before the next check.
    pub async fn backlog(&self, count: u64, day: Day) -> Result<Range<u64>> {
        let numbers = self.fresh_numbers(count);
        (self.loader.load(&self.database, numbers.clone(), day)).await?;
        Ok(numbers)
    }

    /// Fails unless the server holds `added` more unfinished tasks than at the last check.
    pub async fn check_added(&self, added: u64) -> Result<()> {
        let expected = self.unfinished.get() + added;
        self.unfinished.set(expected);
        let count = format!("select count(*) from {} where {}", P::TABLE, P::UNFINISHED);
        let found = self.database.number(&count).await?;
        let name = P::NAME;
        ensure!(
            found == expected,
            "{name} has {found} tasks, not {expected}"
        );
        Ok(())
    }

    /// Tries each setting for one round, and gives the median rate of the best in further rounds.
    pub async fn best_rate<S: Copy + Debug>(
        &self,
        label: &str,
        settings: &[S],
        round: impl AsyncFn(S) -> Result<f64>,
    ) -> Result<f64> {
        let round = async |setting| {
            let rate = round(setting).await?;
            eprintln!("  {label}, {setting:?}: {}", per_second(rate));
            anyhow::Ok(rate)
        };
        let (mut best, mut rates) = (settings[0], vec![0.0]);
        for &setting in settings {
            let rate = round(setting).await?;
            if rate > rates[0] {
                (best, rates[0]) = (setting, rate);
            }
        }
        while rates.len() < self.sizes.rounds {
            rates.push(round(best).await?);
        }
        Ok(percentile(&rates, 50))
    }
}
