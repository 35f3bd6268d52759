//! How long filters take, and how long they hold up other calls.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use duewheel::tasks::{Filter, Options, State, Store};
use duewheel_support::bench::flight::in_flight;
use duewheel_support::bench::page::{Report, Rows, milliseconds, row};
use duewheel_support::bench::work::Queue;
use tokio::time::sleep;

use crate::all_stores::{AllStores, HEADINGS};
use crate::fill::fill;

const CHOSEN: u64 = 725;
const LABELS: [&str; 5] = [
    HEADINGS[0],
    "Reviving 725 of 100,000 dead tasks, by group and error",
    "Counting 725 of 1M due tasks, by group",
    "The slowest `status` call meanwhile",
    "`backlogs` of those 1M",
];

pub async fn report(report: &Report) -> Result<()> {
    let dead = if report.quick { 5_000 } else { 100_000 };
    let mut rows: Rows = LABELS.iter().map(|label| row![label]).collect();
    let all = AllStores::start()?;
    for (heading, url) in HEADINGS[1..].iter().zip(all.urls()) {
        let store = Store::open(&url).await?;
        let mut column = row![heading, milliseconds(revive(&store, dead).await?)];
        column.extend(search(&store, 10 * dead).await?.map(milliseconds));
        eprintln!("{column:?}");
        (rows.iter_mut().zip(column)).for_each(|(row, cell)| row.push(cell));
        store.close().await?;
    }
    report.table("operating.md", "on-call", rows)
}

/// The group `chosen` is spread evenly among 100 others.
async fn filled(store: &Store, name: &str, count: u64) -> Result<Queue> {
    let options = Options::default().group_concurrency(1_000);
    let (queue, stride) = (store.queue(name, options).await?, count / CHOSEN);
    let group = |number: u64| match number.is_multiple_of(stride) && number / stride < CHOSEN {
        true => "chosen".to_owned(),
        false => format!("merchant-{}", number % 100),
    };
    fill(&queue, count, |task, number| task.group(group(number))).await?;
    Ok(queue)
}

fn elapsed_ms(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

async fn revive(store: &Store, count: u64) -> Result<f64> {
    let queue = filled(store, "dead", count).await?;
    let bury = async |_| {
        let lease = queue.claim().await?.context("no task was due")?;
        Ok(lease
            .bury("the TLS handshake failed: the certificate has expired")
            .await?)
    };
    in_flight(0..count, bury).await?;

    let (filter, started) = (
        Filter::default().group("chosen").error_contains("TLS"),
        Instant::now(),
    );
    let revived = queue.revive_where(filter).await?;
    ensure!(revived == CHOSEN, "{revived} tasks were revived");
    Ok(elapsed_ms(started))
}

async fn search(store: &Store, count: u64) -> Result<[f64; 3]> {
    let queue = filled(store, "due", count).await?;
    let (mut slowest_ms, started) = (0.0_f64, Instant::now());
    let keep_looking = async {
        loop {
            let asked = Instant::now();
            queue.status("absent").await?;
            slowest_ms = slowest_ms.max(elapsed_ms(asked));
            sleep(Duration::from_millis(5)).await;
        }
    };
    let counted = tokio::select! {
        counted = queue.count_where(State::Due, Filter::default().group("chosen")) => counted,
        failed = keep_looking => failed,
    }?;
    ensure!(counted == CHOSEN, "{counted} tasks were counted");
    let (counting_ms, started) = (elapsed_ms(started), Instant::now());
    ensure!(
        queue.backlogs().await?.len() == 10,
        "too few groups were named"
    );
    Ok([counting_ms, slowest_ms, elapsed_ms(started)])
}
