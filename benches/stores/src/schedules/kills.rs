//! Instances that share a schedule and are killed at random. No done id is remembered, so only the schedule
//! itself can keep an occurrence from becoming a second task.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use duewheel::tasks::{Lease, Missed, Options, Schedule, Store};
use duewheel_support::bench::work::now_ms;
use tokio::time::sleep;

const INSTANCES: usize = 3;
const PERIOD_MS: u64 = 10;
const LEASE: Duration = Duration::from_millis(500);

/// Prints the time and the attempt of each task that it is given.
pub async fn instance(url: &str) -> Result<()> {
    let options = Options::default()
        .lease(LEASE)
        .max_attempts(u32::MAX)
        .remember_done(Duration::ZERO);
    let queue = Store::open(url).await?.queue("killed", options).await?;
    queue
        .schedule(
            "tick",
            Schedule::every(Duration::from_millis(PERIOD_MS))
                .missed(Missed::RunAll)
                .overlap(true),
            (),
        )
        .await?;
    let handler = async |lease: Lease<()>| {
        println!(
            "{} {}",
            lease.id().trim_start_matches("tick@"),
            lease.attempt()
        );
        sleep(Duration::from_millis(PERIOD_MS)).await;
        anyhow::Ok(())
    };
    queue
        .worker()
        .run_until(std::future::pending::<()>(), handler)
        .await;
    Ok(())
}

/// Dropping it kills it.
struct Instance(Child);

impl Instance {
    fn start(url: &str, log: &Path) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let log = File::options().create(true).append(true).open(log)?;
        Ok(Self(
            command
                .args(["schedules-instance", url])
                .stdout(log)
                .spawn()?,
        ))
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Gives the table's cell. `memory:` does not outlive its instance.
pub async fn run(url: &str, length: Duration) -> Result<String> {
    if url == "memory:" {
        return Ok(String::new());
    }
    let directory = tempfile::tempdir()?;
    let (log, mut random) = (directory.path().join("log"), fastrand::Rng::with_seed(16));
    let mut instances = (0..INSTANCES)
        .map(|_| Instance::start(url, &log))
        .collect::<Result<Vec<_>>>()?;
    let (started, mut kills) = (Instant::now(), 0);
    while started.elapsed() < length {
        sleep(Duration::from_millis(random.u64(20..200))).await;
        instances.swap_remove(random.usize(..INSTANCES));
        instances.push(Instance::start(url, &log)?);
        kills += 1;
    }
    let last_ms = now_ms()?;
    sleep(LEASE * 4).await;
    drop(instances);

    // A second task of an occurrence would count its attempts from 1 again.
    let mut attempts = BTreeSet::new();
    for line in fs::read_to_string(log)?.lines() {
        let (time, attempt) = line.split_once(' ').context("a strange line")?;
        ensure!(
            attempts.insert((time.parse::<u64>()?, attempt.to_owned())),
            "{line} came twice"
        );
    }
    let times = BTreeSet::from_iter(
        attempts
            .iter()
            .map(|(time, _)| *time)
            .filter(|&time| time <= last_ms),
    );
    let first_ms = *times.first().context("nothing ran")?;
    ensure!(
        times
            .iter()
            .copied()
            .eq((first_ms..=last_ms).step_by(PERIOD_MS as usize)),
        "an occurrence was lost"
    );
    Ok(format!("{} in {kills} kills", times.len()))
}
