//! The sections that set `DelayQueue` beside tokio-util's.

pub mod awkward;
pub mod headline;
pub mod memory;
pub mod scale;

use std::collections::HashMap;

use anyhow::Result;

use crate::queue::Contender;
use crate::report::count;
use crate::sample::{cli_name, in_fresh_process, medians};
use crate::workloads::Workload;

const OURS: &str = "duewheel";
const THEIRS: &str = "tokio-util";
/// The size of a small queue.
const FEW: usize = 1_000;
/// Above this size a sample is too slow to repeat.
const MOST_ENTRIES_TO_REPEAT: usize = 1_000_000;

/// Measures both queues. It remembers results, so that tables which share a figure agree.
pub struct Duel {
    samples: usize,
    results: HashMap<(Workload, usize), [Vec<f64>; 2]>,
}

impl Duel {
    pub fn new(samples: usize) -> Self {
        Self {
            samples,
            results: HashMap::new(),
        }
    }

    /// The median figures of duewheel and of tokio-util.
    fn figures(&mut self, workload: Workload, entries: usize) -> Result<[Vec<f64>; 2]> {
        if let Some(known) = self.results.get(&(workload, entries)) {
            return Ok(known.clone());
        }
        eprintln!("  {}, {} entries", cli_name(workload), count(entries));
        let samples = if entries > MOST_ENTRIES_TO_REPEAT {
            1
        } else {
            self.samples
        };
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        // Taking turns spreads any drift in the machine's speed over both queues.
        for _ in 0..samples {
            ours.push(in_fresh_process(workload, Contender::Duewheel, entries)?);
            theirs.push(in_fresh_process(workload, Contender::TokioUtil, entries)?);
        }
        let figures = [medians(&ours), medians(&theirs)];
        self.results.insert((workload, entries), figures.clone());
        Ok(figures)
    }

    fn first_figures(&mut self, workload: Workload, entries: usize) -> Result<[f64; 2]> {
        Ok(self.figures(workload, entries)?.map(|figures| figures[0]))
    }
}

fn ratio(over: f64, under: f64) -> String {
    format!("{:.1}x", over / under)
}
