//! What schedules and rate limits promise, on each store.

pub mod kills;

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use duewheel::tasks::{Lease, Options, Schedule, State, Store};
use duewheel_support::bench::page::{Report, Rows};
use duewheel_support::bench::stats::percentile;
use duewheel_support::bench::work::{self, Day, Queue};
use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::all_stores::{AllStores, HEADINGS, median_ratio, worker_rate};
use crate::process::cpu_time;

const SECOND: Duration = Duration::from_secs(1);
const PERIOD: Duration = Duration::from_millis(25);
const LIMIT: usize = 100;

pub async fn report(report: &Report) -> Result<()> {
    let (length, idle_schedules, pairs) = if report.quick {
        (2 * SECOND, 500, 1)
    } else {
        (10 * SECOND, 10_000, 11)
    };
    let labels = [
        "Occurrences under kills: each was exactly one task",
        "Lateness of an occurrence: median, p99",
        "Lateness of an ordinary task: median, p99",
        "CPU time a second when idle, with no schedule",
        "The same with 10,000 schedules",
        "A worker's rate beside those schedules",
        "Claims a second by three instances, with a limit of 100",
        "The most in any one second",
    ];
    let mut rows: Rows = vec![Vec::from(HEADINGS.map(String::from))];
    rows.extend(labels.map(|label| vec![label.to_owned()]));
    let all = AllStores::start()?;
    let redis = all
        .redis
        .process
        .as_ref()
        .context("no Redis")?
        .group()
        .as_raw();
    let groups = [-1, -1, redis, all.postgres.process_id().as_raw()];
    for (url, group) in all.urls().iter().zip(groups) {
        let mut cells = vec![kills::run(url, length).await?];
        let store = Store::open(url).await?;
        cells.extend(lateness(&store, length).await?);
        cells.extend(idle(&store, group, idle_schedules, length / 2, pairs).await?);
        cells.extend(limited(&store, url, length).await?);
        eprintln!("{store:?}: {cells:?}");
        (rows[1..].iter_mut().zip(cells)).for_each(|(row, cell)| row.push(cell));
        store.close().await?;
    }
    report.table("schedules.md", "schedules", rows)
}

/// Whether several processes can open it.
fn is_shared(url: &str) -> bool {
    url != "memory:"
}

async fn work_for(queue: &Queue, length: Duration) {
    queue
        .worker()
        .run_until(sleep(length), async |_| anyhow::Ok(()))
        .await;
}

/// Two queues run side by side, and the ordinary tasks fall due halfway between the occurrences.
async fn lateness(store: &Store, length: Duration) -> Result<Vec<String>> {
    let scheduled = store.queue("scheduled", Options::default()).await?;
    let ordinary = store.queue("ordinary", Options::default()).await?;
    let first = Schedule::every(PERIOD)
        .next_after(SystemTime::now() + SECOND / 2)
        .context("no time")?;
    let task = |number: u32| work::task(number.into()).at(first + PERIOD * number + PERIOD / 2);
    ordinary
        .add_all((0..length.div_duration_f64(PERIOD) as u32).map(task))
        .await?;
    scheduled
        .schedule("tick", Schedule::every(PERIOD), work::payload(0))
        .await?;
    let measure = async |queue: &Queue| {
        let (note, mut noted) = mpsc::unbounded_channel();
        let handler =
            move |lease: Lease<String>| std::future::ready(note.send(lease.due().elapsed()));
        queue
            .worker()
            .run_until(sleep(length + SECOND), handler)
            .await;
        let mut late_ms = Vec::new();
        while let Ok(lateness) = noted.try_recv() {
            late_ms.push(lateness.context("a task was early")?.as_secs_f64() * 1e3);
        }
        anyhow::Ok(format!(
            "{:.1} ms, {:.1} ms",
            percentile(&late_ms, 50),
            percentile(&late_ms, 99)
        ))
    };
    try_join_all([&scheduled, &ordinary].map(measure)).await
}

async fn idle(
    store: &Store,
    group: i32,
    count: u32,
    length: Duration,
    pairs: usize,
) -> Result<Vec<String>> {
    let without = store.queue("without", Options::default()).await?;
    let with = store.queue("with", Options::default()).await?;
    let schedule = async |number: u32| {
        let leap_day = Schedule::cron(
            &format!("{} {} 29 2 *", number % 60, number % 24),
            "Europe/Paris",
        )?;
        with.schedule(&number.to_string(), leap_day, work::payload(0))
            .await
    };
    for first in (0..count).step_by(100) {
        try_join_all((first..first + 100).map(schedule)).await?;
    }
    let mut cells = Vec::new();
    for queue in [&without, &with] {
        let settled = async {
            sleep(SECOND).await;
            cpu_time(group, sleep(length)).await
        };
        let ((), used) = tokio::join!(work_for(queue, length + SECOND * 3 / 2), settled);
        cells.push(format!("{:.2} ms", used?.div_duration_f64(length) * 1e3));
    }
    let ratio = median_ratio(
        pairs,
        async || worker_rate(&without, 10_000).await,
        async || worker_rate(&with, 10_000).await,
    );
    cells.push(format!("{:.0}%", ratio.await? * 100.0));
    Ok(cells)
}

async fn limited(store: &Store, url: &str, length: Duration) -> Result<Vec<String>> {
    let options = Options::default()
        .lease(3600 * SECOND)
        .rate_limit(LIMIT as u32, SECOND);
    let mut queues: Vec<Queue> = Vec::new();
    for _ in 0..3 {
        let own = if is_shared(url) {
            Store::open(url).await?
        } else {
            store.clone()
        };
        queues.push(own.queue("limited", options.clone()).await?);
    }
    work::preload(&queues[0], 0..5_000, Day::PAST).await?;
    // The leases are kept, since their ends tell when the store granted them.
    let take = async |queue: &Queue| {
        let leases = queue.consumer().take_until(sleep(length + SECOND / 2));
        leases.count().await
    };
    join_all(queues.iter().map(take)).await;
    let leased = queues[0].list(State::Leased, None, usize::MAX).await?.tasks;
    let mut ends = Vec::from_iter(leased.iter().filter_map(|task| task.leased_until));
    ends.sort_unstable();
    let within_a_second = |(first, start): (usize, &SystemTime)| {
        ends.partition_point(|&end| end < *start + SECOND) - first
    };
    let most = ends
        .iter()
        .enumerate()
        .map(within_a_second)
        .max()
        .context("nothing was claimed")?;
    ensure!(most <= LIMIT, "{most} claims were made in one second");
    // Without the first window's claims, which needed no waiting.
    let seconds = ends[ends.len() - 1]
        .duration_since(ends[LIMIT - 1])?
        .as_secs_f64();
    Ok(vec![
        format!("{:.1}", (ends.len() - LIMIT) as f64 / seconds),
        most.to_string(),
    ])
}
