//! What thousands of idle workers cost, and what they take from a busy queue of the same `Store`.

mod driver;
pub mod service;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use duewheel::tasks::{Options, Store};
use duewheel_support::bench::flight::in_flight;
use duewheel_support::bench::page::{Report, Rows, milliseconds, per_second, row};
use duewheel_support::bench::work::{self, Day};
use duewheel_support::proxy::Proxy;
use tokio::time::sleep;

use self::driver::Driver;
use crate::all_stores::{AllStores, HEADINGS};

const ROUND_TRIP: Duration = Duration::from_millis(2);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Arguments {
    /// How many workers are idle, in place of 5,000. The table is then only printed.
    #[arg(long)]
    idle: Option<u64>,
    #[command(flatten)]
    report: Report,
}

struct Sizes {
    idle: u64,
    pairs: usize,
    /// More than a default worker drains in a window.
    backlog: u64,
    /// In a full run, the longest period of a store's background work.
    window: Duration,
    settling: Duration,
}

const FULL: Sizes = Sizes {
    idle: 5_000,
    pairs: 3,
    backlog: 60_000,
    window: Duration::from_secs(5),
    settling: Duration::from_secs(3),
};

const QUICK: Sizes = Sizes {
    idle: 20,
    pairs: 1,
    backlog: 6_000,
    window: Duration::from_millis(500),
    settling: Duration::from_millis(300),
};

/// The figures with the idle workers, or those without.
#[derive(Default)]
struct Side {
    drained: f64,
    seconds: f64,
    lateness_ms: [f64; 2],
    resident_bytes: f64,
}

pub async fn report(arguments: &Arguments) -> Result<()> {
    let mut sizes = if arguments.report.quick { QUICK } else { FULL };
    sizes.idle = arguments.idle.unwrap_or(sizes.idle);
    let labels = [
        "",
        "A busy queue's rate, alone",
        "Its rate beside the idle workers",
        "Lateness alone: median, p99",
        "Lateness beside them: median, p99",
        "Round trips a second, with only the idle workers",
        "Their connections",
        "The process's memory with them",
        "Its memory without them",
    ];
    let mut rows: Rows = Vec::from(labels.map(|label| row![label]));
    let all = AllStores::start()?;
    let [_, _, redis, postgres] = all.urls();
    let [.., redis_heading, postgres_heading] = HEADINGS;
    for (heading, url, port) in [
        (redis_heading, redis, all.redis.port),
        (postgres_heading, postgres, all.postgres.port),
    ] {
        let cells = [row![heading], measure(&url, port, &sizes).await?].concat();
        eprintln!("{cells:?}");
        (rows.iter_mut().zip(cells)).for_each(|(row, cell)| row.push(cell));
    }
    let quick = arguments.report.quick || arguments.idle.is_some();
    Report { quick }.table("many-queues.md", "queues", rows)
}

async fn measure(url: &str, port: u16, sizes: &Sizes) -> Result<Vec<String>> {
    fill_idle_queues(url, sizes.idle).await?;
    let proxy = Proxy::start(port);
    proxy.delay(ROUND_TRIP);
    let proxied = url.replace(&format!(":{port}"), &format!(":{}", proxy.port));

    let (mut alone, mut beside) = (Side::default(), Side::default());
    let (mut round_trips, mut connections, mut added) = (0.0, 0, 0);
    for pair in 0..sizes.pairs {
        // Each goes first in turn, since finished tasks pile up.
        for is_beside in [pair % 2 == 1, pair % 2 == 0] {
            added = top_up(url, added, sizes.backlog).await?;
            let (side, idle) = match is_beside {
                true => (&mut beside, sizes.idle),
                false => (&mut alone, 0),
            };
            let mut service = Driver::start(&proxied, idle)?;
            if is_beside {
                sleep(sizes.settling).await;
            }
            if pair == 0 {
                if is_beside {
                    round_trips = round_trips_per_second(&proxy, 2 * sizes.window).await;
                    connections = proxy.connections();
                }
                [side.resident_bytes] = service.ask("memory")?;
                let count = sizes.window.as_millis() / service::ADD_GAP.as_millis();
                let first = count * u128::from(is_beside);
                side.lateness_ms = service.ask(&format!("lateness {first} {count}"))?;
            }
            let drain = format!("drain {} {}", sizes.backlog, sizes.window.as_millis());
            let [drained, seconds] = service.ask(&drain)?;
            side.drained += drained;
            side.seconds += seconds;
        }
    }

    let rate = |side: &Side| side.drained / side.seconds;
    let lateness = |side: &Side| side.lateness_ms.map(milliseconds).join(", ");
    let memory = |side: &Side| format!("{:.0} MB", side.resident_bytes / 1e6);
    Ok(row![
        per_second(rate(&alone)),
        format!("{:.0}%", 100.0 * rate(&beside) / rate(&alone)),
        lateness(&alone),
        lateness(&beside),
        format!("{round_trips:.1}"),
        connections,
        memory(&beside),
        memory(&alone),
    ])
}

/// Gives each a done task, and one that is due in an hour.
async fn fill_idle_queues(url: &str, count: u64) -> Result<()> {
    let store = Store::open(url).await?;
    let filling = in_flight(0..count, async |number| {
        let name = service::idle_name(number);
        let queue = store.queue(&name, Options::default()).await?;
        work::add(&queue, Day::PAST.task(0)).await?;
        work::finish_one(&queue).await?;
        work::add(&queue, work::task(1).after(HOUR)).await
    });
    filling.await.context("filling the idle queues")?;
    Ok(store.close().await?)
}

/// Brings the busy queue's due tasks up to `backlog`. Takes and gives how many it has had in all.
async fn top_up(url: &str, added: u64, backlog: u64) -> Result<u64> {
    let store = Store::open(url).await?;
    let queue = store.queue(service::BUSY, Options::default()).await?;
    let counts = queue.counts().await?;
    let held = counts.due + counts.leased + counts.done;
    ensure!(held == added, "of {added} tasks, there are {counts:?}");
    let end = added + backlog - counts.due;
    for first in (added..end).step_by(10_000) {
        work::preload(&queue, first..end.min(first + 10_000), Day::PAST).await?;
    }
    store.close().await?;
    Ok(end)
}

async fn round_trips_per_second(proxy: &Proxy, length: Duration) -> f64 {
    let (before, started) = (proxy.round_trips(), Instant::now());
    sleep(length).await;
    (proxy.round_trips() - before) as f64 / started.elapsed().as_secs_f64()
}
