//! A worker's rate in this checkout, as a share of its rate at an earlier commit.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::all_stores::{AllStores, HEADINGS, median_ratio};

const PAIRS: usize = 61;

/// Two builds of `bin/worker_rate.rs`.
#[derive(clap::Args)]
pub struct Programs {
    earlier: PathBuf,
    current: PathBuf,
}

/// Each build has servers of its own, since their formats may differ.
pub async fn report(programs: &Programs) -> Result<()> {
    let servers = [AllStores::start()?, AllStores::start()?];
    let [earlier, current] = servers.each_ref().map(AllStores::urls);
    for (index, store) in HEADINGS[1..].iter().enumerate() {
        let ratio = median_ratio(
            PAIRS,
            async || rate(&programs.earlier, &earlier[index]),
            async || rate(&programs.current, &current[index]),
        );
        println!("{store}: {:.0}%", ratio.await? * 100.0);
    }
    Ok(())
}

fn rate(program: &Path, url: &str) -> Result<f64> {
    let output = Command::new(program).arg(url).output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{errors}");
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}
