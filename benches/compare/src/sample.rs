//! Takes one sample: one workload, on one queue, at one size.

use std::env;
use std::ffi::OsStr;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;

use crate::queue::{Contender, Queue};
use crate::workloads::Workload;

pub use crate::allocator::ALLOCATOR;

/// A small workload is over too soon to time once, so a sample repeats it up to this many entries.
const ENTRIES_PER_SAMPLE: usize = 1_000_000;
/// Cuts the repeats short for workloads that wait for deadlines.
const REPEAT_FOR: Duration = Duration::from_millis(500);
/// Both queues get the same inputs.
const SEED: u64 = 1;

/// Runs this program again, so that a sample inherits no warm allocator from an earlier one, and
/// returns the figures that it prints.
pub fn rerun(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Vec<f64>> {
    let mut command = Command::new(env::current_exe()?);
    let output = command
        .args(args)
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

pub fn in_this_process(workload: Workload, queue: Contender, entries: usize) -> Result<Vec<f64>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()?;
    let task = match queue {
        Contender::Duewheel => {
            runtime.spawn(repeat::<duewheel::DelayQueue<u64>>(workload, entries))
        }
        Contender::TokioUtil => runtime.spawn(repeat::<tokio_util::time::DelayQueue<u64>>(
            workload, entries,
        )),
    };
    Ok(runtime.block_on(task)?)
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

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
}

pub fn cli_name(choice: impl ValueEnum) -> String {
    let value = choice.to_possible_value().expect("no choice is hidden");
    value.get_name().to_owned()
}
