//! The sections that set `DelayQueue` beside tokio-util's.

pub mod awkward;
pub mod floor;
pub mod headline;
pub mod memory;
pub mod scale;

use std::collections::HashMap;

use anyhow::Result;

use crate::queue::Contender;
use crate::report::{FEW, count};
use crate::sample::{cli_name, in_fresh_process, take_turns};
use crate::workloads::Workload;

const OURS: &str = "duewheel";
const THEIRS: &str = "tokio-util";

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
        let queues = [Contender::Duewheel, Contender::TokioUtil];
        let sample = |queue| in_fresh_process(workload, queue, entries);
        let figures: [_; 2] = take_turns(&queues, entries, self.samples, sample)?
            .try_into()
            .expect("figures for each queue");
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
