//! The time to open, memory, idle writes and the size of the file.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use duewheel_support::bench::page::{Rows, compared, milliseconds, row};
use duewheel_support::bench::stats::percentile;
use duewheel_support::bench::work::Day;

use super::{adds, drain};
use crate::bench::{Bench, FULL, QUICK, Sizes};
use crate::contenders::{Current, Job, Producer, Release, Version};
use crate::files::{self, Files, Filled, LARGER};
use crate::rounds::in_turn;

const LARGE_PAYLOAD_BYTES: usize = 2_048;

/// What needs a fresh process.
#[derive(clap::Args)]
pub struct Sample {
    file: PathBuf,
    /// Opens the file with release 0.2.
    #[arg(long)]
    release: bool,
    /// Puts the store to work, and prints the peak memory and the bytes written while idle. The file
    /// must hold this many tasks. Without this, it prints the milliseconds to open.
    #[arg(long)]
    serve: Option<u64>,
    #[arg(long)]
    quick: bool,
}

impl Sample {
    pub fn run(&self) -> Result<()> {
        // Without the I/O driver, whose wake-ups would count as bytes written.
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().build()?;
        match self.release {
            true => runtime.block_on(self.take::<Release>()),
            false => runtime.block_on(self.take::<Current>()),
        }
    }

    async fn take<V: Version>(&self) -> Result<()> {
        let sizes = if self.quick { QUICK } else { FULL };
        match self.serve {
            Some(waiting) => serve::<V>(&self.file, Sizes { waiting, ..sizes }).await,
            None => open::<V>(&self.file).await,
        }
    }
}

async fn open<V: Version>(file: &Path) -> Result<()> {
    let started = Instant::now();
    let queue = V::open(file).await?;
    queue.claim_nothing().await?;
    println!("{}", started.elapsed().as_secs_f64() * 1e3);
    queue.close().await
}

/// Works first, since a store that has only been opened has an empty page cache.
async fn serve<V: Version>(file: &Path, sizes: Sizes) -> Result<()> {
    let (bench, day) = (Bench::<V>::open(file, sizes).await?, Day::future()?);
    let add_and_cancel = async |at: Range<u64>| {
        bench.queue.add(vec![Job::on(day, at.start)]).await?;
        bench.queue.cancel(&[at.start]).await
    };
    let numbers = bench.fresh_numbers(sizes.per_round);
    (adds::SINGLES.make(numbers, Duration::MAX, add_and_cancel)).await?;
    drain::rate(&bench).await?;

    // A checkpoint may still be writing for that work.
    bench.queue.idle(sizes.idle / 3).await?;
    let before = own_figure("io", "wchar:")?;
    bench.queue.idle(sizes.idle).await?;
    let written = own_figure("io", "wchar:")? - before;
    bench.check_and_close().await?;
    println!("{} {written}", own_figure("status", "VmHWM:")? * 1_024);
    Ok(())
}

fn own_figure(file: &str, name: &str) -> Result<u64> {
    let text = fs::read_to_string(Path::new("/proc/self").join(file))?;
    let mut words = text.split_whitespace().skip_while(|&word| word != name);
    Ok(words.nth(1).context("Linux gave no figure")?.parse()?)
}

pub async fn beside_release(files: &Files) -> Result<Rows> {
    let sizes = files.sizes;
    let (ours, theirs) = (files.copy(Filled::Current)?, files.copy(Filled::Release)?);
    let times = in_turn(
        sizes,
        async || time_to_open(&ours, &[]),
        async || time_to_open(&theirs, &["--release"]),
    );
    let [our_time, their_time] = times.await?;
    let [our_memory, our_writes] = after_serving(&ours, &[], sizes)?;
    let [their_memory, their_writes] = after_serving(&theirs, &["--release"], sizes)?;
    let [our_writes, their_writes] = [our_writes, their_writes].map(|count| format!("{count} B"));
    // As a ratio, this one would round to 0.
    let [our_time, their_time] = [our_time, their_time].map(milliseconds);
    let memory = "Peak memory, beside 0.2";
    Ok(vec![
        row!["Written while idle, beside 0.2", our_writes, their_writes],
        row!["Time to open, beside 0.2", our_time, their_time],
        compared(memory, our_memory, their_memory, megabytes),
    ])
}

/// No other row uses this file, so it needs no copy.
pub fn when_large(files: &Files) -> Result<Rows> {
    let (file, sizes) = (files.original(Filled::Large), files.sizes);
    let times = (0..sizes.rounds).map(|_| time_to_open(&file, &[]));
    let time = percentile(&times.collect::<Result<Vec<_>>>()?, 50);
    let waiting = sizes.waiting * LARGER;
    let [memory, _] = after_serving(&file, &[], Sizes { waiting, ..sizes })?;
    let tasks = format!("with {}M tasks", waiting as f64 / 1e6);
    Ok(vec![
        row![format!("Time to open {tasks}"), milliseconds(time)],
        row![format!("Peak memory {tasks}"), megabytes(memory)],
    ])
}

pub async fn on_disk(files: &Files) -> Result<Rows> {
    let count = files.sizes.per_round;
    let ours = bytes_per_task::<Current>(&files.path("sized.db"), count).await?;
    let theirs = bytes_per_task::<Release>(&files.path("sized-release.db"), count).await?;
    let label = "File for each task with a 2 KB payload, beside 0.2";
    let show = |bytes| format!("{bytes:.0} B");
    Ok(vec![compared(label, ours, theirs, show)])
}

async fn bytes_per_task<P: Producer>(file: &Path, count: u64) -> Result<f64> {
    let day = Day::future()?;
    let job = |number| Job {
        // JSON adds two quotes.
        payload: "x".repeat(LARGE_PAYLOAD_BYTES - 2),
        ..Job::on(day, number)
    };
    files::fill::<P>(file, count, job).await?;
    Ok(file.metadata()?.len() as f64 / count as f64)
}

fn time_to_open(file: &Path, options: &[&str]) -> Result<f64> {
    in_fresh_process(file, options).map(|[time]| time)
}

fn after_serving(file: &Path, options: &[&str], sizes: Sizes) -> Result<[f64; 2]> {
    let serve = format!("--serve={}", sizes.waiting);
    let mut options = [options, &[&serve]].concat();
    options.extend((sizes.per_round == QUICK.per_round).then_some("--quick"));
    in_fresh_process(file, &options)
}

fn in_fresh_process<const N: usize>(file: &Path, options: &[&str]) -> Result<[f64; N]> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("sample").arg(file).args(options);
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{command:?}: {}", output.status);
    let printed = String::from_utf8(output.stdout)?;
    let figures = printed.split_whitespace().map(str::parse);
    let figures: Vec<f64> = figures.collect::<Result<_, _>>()?;
    (figures.try_into()).map_err(|_| anyhow!("{command:?} printed {printed:?}"))
}

fn megabytes(bytes: f64) -> String {
    format!("{:.0} MB", bytes / 1e6)
}
