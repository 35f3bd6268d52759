//! Many small groups, beside the same tasks with no groups.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use duewheel::tasks::{Added, Options, Store};
use duewheel_support::bench::flight::IN_FLIGHT;
use duewheel_support::bench::work::{self, Day, Queue};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Sizes;

const GROUP_TASKS: u64 = 10;
/// The two sides take turns this often, so that a slow spell of the machine falls on both.
const SLICES: u64 = 10;

/// Tasks a second.
#[derive(Clone, Copy)]
pub struct Rates {
    pub grouped: f64,
    pub plain: f64,
}

struct Side {
    queue: Queue,
    is_grouped: bool,
    adding: Duration,
    draining: Duration,
    handled: Vec<u64>,
}

/// The rates of adds, and of a worker.
pub async fn measure(store: &Store, sizes: &Sizes) -> Result<[Rates; 2]> {
    let count = sizes.small_groups * GROUP_TASKS;
    let step = count / SLICES;
    let mut sides = [
        Side::open(store, true).await?,
        Side::open(store, false).await?,
    ];
    let turns = |slice: u64| [slice as usize % 2, 1 - slice as usize % 2];
    for slice in 0..SLICES {
        for side in turns(slice) {
            sides[side].add(slice * step..(slice + 1) * step).await?;
        }
    }
    let started = Instant::now();
    for slice in (0..SLICES).take_while(|_| started.elapsed() < sizes.draining) {
        for side in turns(slice) {
            sides[side]
                .drain((slice + 1) * step, sizes.draining)
                .await?;
        }
    }
    for side in &mut sides {
        side.check(count).await?;
    }
    let rates = |rate: &dyn Fn(&Side) -> f64| Rates {
        grouped: rate(&sides[0]),
        plain: rate(&sides[1]),
    };
    Ok([
        rates(&|side| count as f64 / side.adding.as_secs_f64()),
        rates(&|side| side.handled.len() as f64 / side.draining.as_secs_f64()),
    ])
}

impl Side {
    async fn open(store: &Store, is_grouped: bool) -> Result<Self> {
        let name = if is_grouped { "grouped" } else { "plain" };
        Ok(Self {
            queue: store.queue(name, Options::default()).await?,
            is_grouped,
            adding: Duration::ZERO,
            draining: Duration::ZERO,
            handled: Vec::new(),
        })
    }

    async fn add(&mut self, numbers: Range<u64>) -> Result<()> {
        let tasks = Vec::from_iter(numbers.map(|number| match self.is_grouped {
            true => Day::PAST.task(number).group(work::id(number / GROUP_TASKS)),
            false => Day::PAST.task(number),
        }));
        let started = Instant::now();
        let added = self.queue.add_all(tasks).await?;
        self.adding += started.elapsed();
        ensure!(
            added.iter().all(|&added| added == Added::New),
            "a duplicate"
        );
        Ok(())
    }

    /// Runs a worker until `total` tasks have been handled in all, or for `limit`.
    async fn drain(&mut self, total: u64, limit: Duration) -> Result<()> {
        let (sender, mut numbers) = mpsc::unbounded_channel();
        let mut handled = Vec::new();
        let wanted = (total as usize).saturating_sub(self.handled.len());
        let enough = async {
            while handled.len() < wanted && numbers.recv_many(&mut handled, wanted).await > 0 {}
        };
        let (worker, started) = (self.queue.worker().concurrency(IN_FLIGHT), Instant::now());
        let working = worker.run_until(timeout(limit, enough), move |lease| {
            std::future::ready(sender.send(work::number_of(lease.id(), lease.payload())))
        });
        working.await;
        self.draining += started.elapsed();
        handled.extend(std::iter::from_fn(|| numbers.try_recv().ok()));
        for number in handled {
            self.handled.push(number?);
        }
        Ok(())
    }

    async fn check(&mut self, count: u64) -> Result<()> {
        self.handled.sort_unstable();
        let is_each_once = self.handled.is_sorted_by(|first, second| first < second);
        let (counts, handled) = (self.queue.counts().await?, self.handled.len() as u64);
        ensure!(
            handled > 0 && is_each_once && (counts.done, counts.due) == (handled, count - handled),
            "tasks were lost or repeated: {handled} were handled, and the queue has {counts:?}"
        );
        Ok(())
    }
}
