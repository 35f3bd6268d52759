//! What Linux knows of this process, and samples taken in a fresh one.

use std::env;
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow, ensure};
use procfs::process::Process;

pub fn resident_bytes() -> Result<f64> {
    Ok((Process::myself()?.statm()?.resident * procfs::page_size()) as f64)
}

/// What all threads have passed to write calls, whether or not it has reached a disk.
pub fn written_bytes() -> Result<u64> {
    Ok(Process::myself()?.io()?.wchar)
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
