//! This checkout's figures beside those of an earlier commit, from runs that alternate.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::report::markdown;
use crate::sample::{figures_of, medians};

/// An awkward load's figures. An unnamed one is left out.
const PHASE: &[&str] = &["mean", "slowest"];
const PHASES: &[&str] = &["insert", "slowest insert", "", "pop", "slowest pop"];

/// The arguments of each sample, and the names of the figures that it prints.
const SAMPLES: &[(&str, &[&str])] = &[
    ("sample insert duewheel", &["mean"]),
    ("sample insert duewheel --entries=1000", &["mean"]),
    ("sample reset duewheel", &["mean"]),
    ("sample reset duewheel --entries=1000", &["mean"]),
    ("sample remove duewheel", &["mean"]),
    ("sample remove duewheel --entries=1000", &["mean"]),
    ("sample drain duewheel", &["mean"]),
    ("sample drain duewheel --entries=1000", &["mean"]),
    ("ids-sample delay", &["insert", "touch", "cancel"]),
    ("sample drain-many duewheel", &["mean"]),
    ("sample backlog duewheel", &["mean"]),
    ("sample shuffled-backlog duewheel", &["mean"]),
    ("sample orders duewheel", &["mean"]),
    ("sample hold duewheel", &["longest"]),
    ("sample lateness duewheel", &["p99"]),
    ("sample heap duewheel", &["bytes"]),
    (
        "sample empty duewheel --entries=1000",
        &["new", "after one", "after all", "shrunk"],
    ),
    ("sample equal duewheel", PHASES),
    ("sample reversed duewheel", PHASES),
    ("sample reversed-in-use duewheel", PHASES),
    ("sample refill duewheel", PHASES),
    ("sample one-key duewheel", PHASE),
    ("sample peek-pop duewheel", PHASE),
    ("sample peek-remove duewheel", PHASE),
    ("cache-sample evict duewheel", &["mean"]),
    ("cache-sample reset-first duewheel", &["mean"]),
    ("cache-sample replace-any duewheel", &["mean"]),
    ("cache-sample waves duewheel", &["mean"]),
    ("map-sample delay", &["mean"]),
    ("map-sample shared", &["mean"]),
    (
        "sessions-sample delay",
        &["touch", "", "close", "", "open", "", "poll"],
    ),
];

#[derive(clap::Args)]
pub struct Comparison {
    /// This program, built with the earlier commit's library.
    earlier: PathBuf,
    /// Only the samples whose arguments contain one of these.
    only: Vec<String>,
    /// Samples from each commit.
    #[arg(long, default_value = "7")]
    pairs: std::num::NonZeroUsize,
}

impl Comparison {
    /// Each ratio is the median of the pairs' ratios, so a slow spell of the machine cancels out.
    pub fn run(self) -> Result<()> {
        let (current, mut rows) = (env::current_exe()?, Vec::new());
        for &(args, names) in SAMPLES {
            if !self.only.is_empty() && !self.only.iter().any(|part| args.contains(part)) {
                continue;
            }
            eprintln!("  {args}");
            let sample = |program| figures_of(Command::new(program).args(args.split(' ')));
            let (mut before, mut after, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
            for _ in 0..self.pairs.get() {
                let (old, new) = (sample(&self.earlier)?, sample(&current)?);
                ratios.push(old.iter().zip(&new).map(|(old, new)| old / new).collect());
                before.push(old);
                after.push(new);
            }
            let [before, after, ratios] = [before, after, ratios].map(|all| medians(&all));
            for (at, name) in names
                .iter()
                .enumerate()
                .filter(|(_, name)| !name.is_empty())
            {
                rows.push(vec![
                    format!("{args}: {name}"),
                    format!("{:.1}", before[at]),
                    format!("{:.1}", after[at]),
                    format!("{:.2}x", ratios[at]),
                ]);
            }
        }
        println!(
            "{}",
            markdown(&["Nanoseconds or bytes", "Earlier", "Now", "Gain"], &rows)
        );
        Ok(())
    }
}
