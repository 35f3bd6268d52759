//! Takes one sample: one workload, on one queue, at one size.

use std::env;
use std::ffi::OsStr;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;

use crate::floor::Floor;
use crate::queue::{Contender, Queue};
use crate::workloads::Workload;

/// A small workload is over too soon to time once, so a sample repeats it up to this many entries.
const ENTRIES_PER_SAMPLE: usize = 1_000_000;
/// Cuts the repeats short for workloads that wait for deadlines.
const REPEAT_FOR: Duration = Duration::from_millis(500);
/// Above this size a sample is too slow to repeat.
const MOST_ENTRIES_TO_REPEAT: usize = 1_000_000;
/// All contenders get the same inputs.
pub const SEED: u64 = 1;

/// Runs this program again, so that a sample inherits no warm allocator from an earlier one, and
/// returns the figures that it prints.
pub fn rerun(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Vec<f64>> {
    rerun_with(args, None)
}

/// As `rerun`, with an environment variable set.
pub fn rerun_with(
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    variable: Option<&str>,
) -> Result<Vec<f64>> {
    let mut command = Command::new(env::current_exe()?);
    figures_of(command.args(args).envs(variable.map(|name| (name, "1"))))
}

/// Runs a sample's process, and returns the figures that it prints.
pub fn figures_of(command: &mut Command) -> Result<Vec<f64>> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .context("could not start a sample's process")?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        output.status
    );
    String::from_utf8(output.stdout)?
        .split_whitespace()
        .map(|figure| {
            figure
                .parse()
                .with_context(|| format!("{command:?} printed {figure:?}"))
        })
        .collect()
}

pub fn in_fresh_process(workload: Workload, queue: Contender, entries: usize) -> Result<Vec<f64>> {
    let entries = format!("--entries={entries}");
    rerun(["sample", &cli_name(workload), &cli_name(queue), &entries])
}

/// The median figures of each contender. Taking turns spreads any drift in the machine's speed
/// over all of them.
pub fn take_turns<C: Copy>(
    contenders: &[C],
    entries: usize,
    turns: usize,
    sample: impl Fn(C) -> Result<Vec<f64>>,
) -> Result<Vec<Vec<f64>>> {
    let turns = if entries > MOST_ENTRIES_TO_REPEAT {
        1
    } else {
        turns
    };
    let mut samples = vec![Vec::new(); contenders.len()];
    for _ in 0..turns {
        for (&contender, samples) in contenders.iter().zip(&mut samples) {
            samples.push(sample(contender)?);
        }
    }
    Ok(samples.iter().map(|samples| medians(samples)).collect())
}

pub fn in_this_process(workload: Workload, queue: Contender, entries: usize) -> Vec<f64> {
    match queue {
        Contender::Duewheel => in_task(repeat::<duewheel::DelayQueue<u64>>(workload, entries)),
        Contender::Floor => in_task(repeat::<Floor>(workload, entries)),
        Contender::TokioUtil => in_task(repeat::<tokio_util::time::DelayQueue<u64>>(
            workload, entries,
        )),
    }
}

/// Runs `work` as a task on a new current-thread runtime with only the time driver.
pub fn in_task<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .expect("a runtime with only a timer needs nothing");
    runtime
        .block_on(runtime.spawn(work))
        .expect("the workload's checks pass")
}

async fn repeat<Q: Queue>(workload: Workload, entries: usize) -> Vec<f64> {
    // Each round draws new inputs, or the branch predictor would learn them.
    let mut rng = Rng::with_seed(SEED);
    let started = Instant::now();
    let mut rounds = Vec::new();
    while rounds.len() * entries < ENTRIES_PER_SAMPLE && started.elapsed() < REPEAT_FOR {
        rounds.push(workload.run::<Q>(entries, &mut rng).await);
    }
    medians(&rounds)
}

/// The median of the samples' first figures, of their second figures, and so on.
pub fn medians(samples: &[Vec<f64>]) -> Vec<f64> {
    (0..samples[0].len())
        .map(|column| median(samples.iter().map(|sample| sample[column]).collect()))
        .collect()
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
}

pub fn cli_name(choice: impl ValueEnum) -> String {
    let value = choice.to_possible_value().expect("no choice is hidden");
    value.get_name().to_owned()
}
