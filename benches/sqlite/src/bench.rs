//! One contender on a file of its own, and the count of the tasks that it should hold.

use std::cell::Cell;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use duewheel_support::bench::worker::{Handler, Worked};

use crate::contenders::{Job, Producer, Runner};

#[derive(Clone, Copy)]
pub struct Sizes {
    pub waiting: u64,
    pub rounds: usize,
    /// A comparison starts no round after this long.
    pub comparison_limit: Duration,
    /// A round of adds, cancels or orders starts no call after this long.
    pub round_limit: Duration,
    /// Enough for a few checkpoints, so that a round pays its share of them.
    pub per_round: u64,
    pub timed_for_lateness: u64,
    pub idle: Duration,
}

pub const FULL: Sizes = Sizes {
    waiting: 1_000_000,
    rounds: 7,
    comparison_limit: Duration::from_secs(12),
    round_limit: Duration::from_millis(1_500),
    per_round: 16_384,
    timed_for_lateness: 4_000,
    idle: Duration::from_secs(3),
};
pub const QUICK: Sizes = Sizes {
    waiting: 10_000,
    rounds: 1,
    comparison_limit: Duration::from_secs(2),
    round_limit: Duration::from_millis(300),
    per_round: 2_048,
    timed_for_lateness: 300,
    idle: Duration::from_millis(300),
};

pub struct Bench<P> {
    pub queue: P,
    pub file: PathBuf,
    pub sizes: Sizes,
    /// For its worker. `None` is the default.
    pub handlers: Cell<Option<usize>>,
    /// When its last worker had stored every ack.
    pub stored_at: Cell<SystemTime>,
    next_number: Cell<u64>,
    unfinished: Cell<u64>,
    done: Cell<u64>,
}

impl<P: Producer> Bench<P> {
    /// The file must hold `sizes.waiting` tasks, all waiting.
    pub async fn open(file: &Path, sizes: Sizes) -> Result<Self> {
        Ok(Self {
            queue: P::open(file).await?,
            file: file.to_owned(),
            sizes,
            handlers: Cell::new(None),
            stored_at: Cell::new(SystemTime::UNIX_EPOCH),
            next_number: Cell::new(sizes.waiting),
            unfinished: Cell::new(sizes.waiting),
            done: Cell::new(0),
        })
    }

    pub fn fresh_numbers(&self, count: u64) -> Range<u64> {
        let first = self.next_number.replace(self.next_number.get() + count);
        first..first + count
    }

    pub fn note_added(&self, count: u64) {
        self.unfinished.update(|before| before + count);
    }

    pub fn note_cancelled(&self, count: u64) {
        self.unfinished.update(|before| before - count);
    }

    /// For tasks that were both added and finished.
    pub fn note_done(&self, count: u64) {
        self.done.update(|before| before + count);
    }

    /// Fails unless the file holds what was noted. To count after each round would empty the cache.
    pub async fn check_and_close(self) -> Result<()> {
        let expected = [self.unfinished.get(), self.done.get()];
        let (found, file) = (self.queue.counts().await?, self.file.display());
        ensure!(
            found == expected,
            "{file} has {found:?} tasks unfinished and done, not {expected:?}"
        );
        self.queue.close().await
    }
}

impl<R: Runner> Worked for Bench<R> {
    async fn add_at(&self, number: u64, due: SystemTime) -> Result<()> {
        self.queue.add(vec![Job::at(number, due)]).await
    }

    async fn work_until(&self, stop: impl Future, _slots: usize, handler: Handler) -> Result<()> {
        let working = self.queue.work_until(stop, self.handlers.get(), handler);
        self.stored_at.set(working.await?);
        Ok(())
    }
}
