//! Single calls on a queue whose backlog is all in blocked groups.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use duewheel::tasks::{Options, Store};
use duewheel_support::bench::flight::in_flight;
use duewheel_support::bench::stats::median_of;
use duewheel_support::bench::work::{self, Queue};

use super::Sizes;
use crate::fill::fill;

const BLOCKED_TASKS: u64 = 1_000;
const REMOVED_TASKS: u64 = 5;
const HOUR: Duration = Duration::from_secs(3600);

/// Median milliseconds: a claim beside a normal one, and `remove_group` beside a `remove` of each task.
pub async fn measure(store: &Store, sizes: &Sizes) -> Result<[[f64; 2]; 2]> {
    let options = || Options::default().lease(HOUR);
    let large: Queue = store.queue("large", options()).await?;
    let normal: Queue = store.queue("normal", options()).await?;
    let backlog = sizes.blocked_groups * BLOCKED_TASKS;
    fill(&large, backlog, |task, number| {
        task.group(format!("blocked-{}", number / BLOCKED_TASKS))
    })
    .await?;
    let hold = async |_| large.claim().await?.context("a group was not served");
    let holders = in_flight(0..sizes.blocked_groups, hold).await?;
    let groups = HashSet::<_>::from_iter(holders.iter().map(|lease| lease.group()));
    ensure!(groups.len() == holders.len(), "a group has two leases");
    ensure!(large.claim().await?.is_none(), "a group is not blocked");

    let claims = medians(
        sizes.pairs,
        async |pair| claim(&large, pair).await,
        async |pair| claim(&normal, pair).await,
    );
    let claims = claims.await?;
    // These tasks' numbers come after the claimed ones'.
    let first = |pair| sizes.pairs + pair * 2 * REMOVED_TASKS;
    let removals = medians(
        sizes.pairs,
        async |pair| remove_group(&large, first(pair)).await,
        async |pair| remove_each(&large, first(pair) + REMOVED_TASKS).await,
    );
    let removals = removals.await?;
    let counts = large.counts().await?;
    ensure!(
        (counts.waiting, counts.due + counts.leased) == (0, backlog),
        "the backlog changed: {counts:?}"
    );
    Ok([claims, removals])
}

/// Each of the two goes first in turn.
async fn medians(
    pairs: u64,
    measured: impl AsyncFn(u64) -> Result<Duration>,
    usual: impl AsyncFn(u64) -> Result<Duration>,
) -> Result<[f64; 2]> {
    let mut samples = Vec::new();
    for pair in 0..pairs {
        let times = match pair % 2 {
            0 => [measured(pair).await?, usual(pair).await?],
            _ => {
                let usual = usual(pair).await?;
                [measured(pair).await?, usual]
            }
        };
        samples.push(times.map(|time| time.as_secs_f64() * 1e3));
    }
    Ok([0, 1].map(|side| median_of(&samples, side)))
}

/// Times the claim of a new group's task, which fell due after the whole backlog.
async fn claim(queue: &Queue, number: u64) -> Result<Duration> {
    work::add(queue, work::task(number).group(work::id(number))).await?;
    let started = Instant::now();
    let lease = queue.claim().await?.context("no task was due")?;
    let time = started.elapsed();
    ensure!(lease.id() == work::id(number), "a blocked task was claimed");
    lease.ack().await?;
    Ok(time)
}

async fn remove_group(queue: &Queue, first: u64) -> Result<Duration> {
    let group = add_group(queue, first).await?;
    let started = Instant::now();
    let count = queue.remove_group(&group).await?;
    let time = started.elapsed();
    ensure!(count == REMOVED_TASKS, "{count} tasks were removed");
    Ok(time)
}

async fn remove_each(queue: &Queue, first: u64) -> Result<Duration> {
    add_group(queue, first).await?;
    let ids = Vec::from_iter((first..first + REMOVED_TASKS).map(work::id));
    let started = Instant::now();
    for id in &ids {
        queue.remove(id).await?.context("a task was missing")?;
    }
    Ok(started.elapsed())
}

async fn add_group(queue: &Queue, first: u64) -> Result<String> {
    let group = work::id(first);
    let task = |number| work::task(number).group(&group).after(HOUR);
    queue
        .add_all((first..first + REMOVED_TASKS).map(task))
        .await?;
    Ok(group)
}
