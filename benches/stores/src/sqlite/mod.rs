//! The `sqlite` block of `docs/sqlite.md`.

mod baseline;
mod rates;
mod sample;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use duewheel::tasks::{Options, Store};
use duewheel_support::bench::lateness;
use duewheel_support::bench::page::{Report, Rows, compared, per_second, row};
use duewheel_support::bench::stats::{median_of, percentile};
use duewheel_support::bench::work::{self, Day, ID_BYTES, PAYLOAD_BYTES, Queue};
use fastrand::Rng;
use futures_util::StreamExt;

use crate::process::{in_fresh_process, written_bytes};
use baseline::Table;
use rates::{RATES, Round};
pub use sample::Sample;
use sample::TURNOVERS;

struct Sizes {
    resident: u64,
    rounds: usize,
    per_round: u64,
    timed_for_lateness: u64,
    idle: Duration,
    turned_over: u64,
}

const FULL: Sizes = Sizes {
    resident: 1_000_000,
    rounds: 3,
    per_round: 12_800,
    timed_for_lateness: 5_000,
    idle: Duration::from_secs(3),
    turned_over: 10_000,
};
const QUICK: Sizes = Sizes {
    resident: 10_000,
    rounds: 1,
    per_round: 1_280,
    timed_for_lateness: 300,
    idle: Duration::from_millis(200),
    turned_over: 500,
};

pub async fn report(report: &Report) -> Result<()> {
    let sizes = if report.quick { &QUICK } else { &FULL };
    // Not the system's temporary directory, which may be in memory, where a sync costs nothing.
    let directory = tempfile::tempdir_in(std::env::current_exe()?.with_file_name(""))?;
    let path = |name| directory.path().join(name);
    let (file, resident, future) = (path("ours.db"), 0..sizes.resident, Day::future()?);

    eprintln!("Loading {} tasks", sizes.resident);
    let (store, queue) = open(&file, Options::default()).await?;
    work::preload(&queue, resident.clone(), future).await?;
    store.close().await?;
    let reopening = reopening(&file, sizes)?;
    let (store, queue) = open(&file, Options::default()).await?;
    let table = Table::preloaded(&path("baseline.db"), resident, future)?;

    let mut rows = vec![row!["", "`sqlite:`", "Baseline", "Ratio"]];
    let mut next = sizes.resident;
    let mut fresh = |count| {
        next += count;
        next - count..next
    };
    let mut victims: Vec<u64> = (0..sizes.resident).collect();
    Rng::with_seed(1).shuffle(&mut victims);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for victims in victims.chunks(sizes.per_round as usize).take(sizes.rounds) {
        eprintln!("Round {} of {}", ours.len() + 1, sizes.rounds);
        let fresh = std::array::from_fn(|_| fresh(sizes.per_round));
        let round = Round {
            victims,
            future,
            fresh,
        };
        ours.push(round.run(&queue).await?);
        theirs.push(round.run(&table).await?);
    }
    let left = [queue.counts().await?.waiting, table.waiting()?];
    ensure!(left == [sizes.resident; 2], "{left:?} tasks were left");
    for (index, label) in RATES.into_iter().enumerate() {
        let [ours, theirs] = [&ours, &theirs].map(|rounds| median_of(rounds, index));
        rows.push(compared(label, ours, theirs, per_second));
    }

    eprintln!("Lateness, idling and turnover");
    let lateness = lateness::measure(&queue, fresh(sizes.timed_for_lateness)).await?;
    let [p50, p99] = [50, 99].map(|percent| percentile(&lateness, percent));
    let lateness = format!("{p50:.1} ms, {p99:.1} ms");
    rows.push(row!["Lateness at 1,000 tasks/s: median, p99", lateness]);
    let written = written_while_idle(&queue, sizes.idle).await?;
    rows.push(row!["Written while idle", format!("{written} B")]);
    store.close().await?;
    rows.extend(reopening);
    rows.extend(turnover(&path("turnover.db"), sizes)?);
    report.table("sqlite.md", "sqlite", rows)
}

async fn open(file: &Path, options: Options) -> Result<(Store, Queue)> {
    let store = Store::open(&format!("sqlite:{}", file.display())).await?;
    let queue = store.queue("bench", options).await?;
    Ok((store, queue))
}

async fn written_while_idle(queue: &Queue, length: Duration) -> Result<u64> {
    let before = written_bytes()?;
    let waited = tokio::time::timeout(length, queue.consumer().next()).await;
    ensure!(waited.is_err(), "the consumer did not stay idle");
    Ok(written_bytes()? - before)
}

fn reopening(file: &Path, sizes: &Sizes) -> Result<Rows> {
    let mut rounds = Vec::new();
    for _ in 0..sizes.rounds {
        let [scan] = sample("scan", file, sizes.resident)?;
        let [reopen, memory] = sample("reopen", file, sizes.resident)?;
        rounds.push([scan, reopen, memory]);
    }
    let [scan, reopen, memory] = [0, 1, 2].map(|index| median_of(&rounds, index));
    let overhead = memory / sizes.resident as f64 - (ID_BYTES + PAYLOAD_BYTES) as f64;
    let show = |seconds: f64| format!("{seconds:.2} s");
    Ok(vec![
        compared("Time to reopen, beside a bare scan", reopen, scan, show),
        row![
            "Memory per task, beyond id and payload",
            format!("{overhead:.0} B")
        ],
    ])
}

fn turnover(file: &Path, sizes: &Sizes) -> Result<Rows> {
    let [first_disk, first_memory, disk, memory] = sample("turnover", file, sizes.turned_over)?;
    let growth = |what: &str, first: f64, last: f64| {
        let label = format!("{what} after 1 and {TURNOVERS} turnovers");
        row![
            label,
            format!("{:.1} MB, {:.1} MB", first / 1e6, last / 1e6)
        ]
    };
    Ok(vec![
        growth("File and log", first_disk, disk),
        growth("Memory", first_memory, memory),
    ])
}

fn sample<const N: usize>(name: &str, file: &Path, tasks: u64) -> Result<[f64; N]> {
    let file = file.to_str().context("the path is not UTF-8")?;
    in_fresh_process(&["sqlite-sample", name, file, &tasks.to_string()])
}
