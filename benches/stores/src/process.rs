//! What Linux knows of this process, and samples taken in a fresh one.

use std::env;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};

pub fn resident_bytes() -> Result<f64> {
    Ok((Process::myself()?.statm()?.resident * procfs::page_size()) as f64)
}

/// The CPU time that this process and those of `group` use during `wait`. It leaves out a process
/// that ends meanwhile.
pub async fn cpu_time(group: i32, wait: impl Future) -> Result<Duration> {
    let stats = all_processes()?.filter_map(|process| process.ok()?.stat().ok());
    // Each child of PostgreSQL's first process leads a group of its own.
    let members = stats.filter(|stat| stat.pgrp == group || stat.ppid == group);
    let pids = members.map(|stat| Pid::from_raw(stat.pid));
    let pids = Vec::from_iter(pids.chain([Pid::this()]));
    let used = |&pid: &Pid| Some(Duration::from(clock_getcpuclockid(pid).ok()?.now().ok()?));
    let before = Vec::from_iter(pids.iter().map(used));
    wait.await;
    let pairs = pids.iter().map(used).zip(before);
    Ok((pairs.filter_map(|(after, before)| after?.checked_sub(before?))).sum())
}

/// Runs this program again, with an allocator that holds nothing yet, and reads what it prints.
pub fn in_fresh_process<const N: usize>(args: &[&str]) -> Result<[f64; N]> {
    let mut command = Command::new(env::current_exe()?);
    let output = command.args(args).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{command:?}: {}", output.status);
    let printed = String::from_utf8(output.stdout)?;
    let figures = printed.split_whitespace().map(str::parse);
    let figures: Vec<f64> = figures.collect::<Result<_, _>>()?;
    (figures.try_into()).map_err(|_| anyhow!("{command:?} printed {printed:?}"))
}
