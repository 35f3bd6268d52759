//! Takes samples: one design, at one size and span, in a process of its own.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use duewheel::wheel::Wheel;
use fastrand::Rng;
use slab_wheel::Millis;
use timer_queue::TimerQueue;

use super::classics::{FlatWheel, MinHeap, RoundsWheel};
use super::rivals::{ExactMillis, Nexus, SlabWheel};
use super::sleep_tasks;
use super::workloads::{Load, polled_round, sleeping_round};
use crate::report::count;
use crate::sample::{SEED, cli_name, in_task, medians, rerun, take_turns};
use crate::workloads::expiry_cpu;

/// A small round is over too soon to time once.
const REPEAT_FOR: Duration = Duration::from_millis(150);
const TICKS_PER_MINUTE: u64 = 60_000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Design {
    /// Polled at fixed steps, as the rivals are.
    Duewheel,
    TimerQueue,
    SlabWheel,
    SlabWheelExact,
    NexusTimer,
    NexusTimerWide,
    /// Woken at each deadline, as the classics are.
    DuewheelWoken,
    MinHeap,
    FlatWheel,
    RoundsWheel,
    SleepTasks,
    /// Expiry on the real clock, within one second whatever the span.
    DelayQueueExpiry,
    SleepTasksExpiry,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Sample {
    pub design: Design,
    /// Entries in the structure.
    #[arg(long, default_value = "1000000")]
    pub entries: NonZeroUsize,
    /// Minutes to the latest deadline.
    #[arg(long, default_value = "30", value_parser = clap::value_parser!(u64).range(1..=43_200))]
    pub minutes: u64,
}

impl Sample {
    pub fn new(design: Design, entries: usize, minutes: u64) -> Self {
        let entries = entries.try_into().expect("no table has an empty row");
        Self {
            design,
            entries,
            minutes,
        }
    }

    pub fn span(self) -> u64 {
        self.minutes * TICKS_PER_MINUTE
    }

    /// Prints the median round's figures, in the order that `workloads` names them.
    pub fn run(self) -> Result<()> {
        let round = match self.design {
            Design::Duewheel => polled_round::<Wheel<u64>>,
            Design::TimerQueue => polled_round::<TimerQueue<u64>>,
            Design::SlabWheel => polled_round::<SlabWheel<Millis>>,
            Design::SlabWheelExact => polled_round::<SlabWheel<ExactMillis>>,
            Design::NexusTimer => polled_round::<Nexus<3>>,
            Design::NexusTimerWide => polled_round::<Nexus<5>>,
            Design::DuewheelWoken => sleeping_round::<Wheel<u64>>,
            Design::MinHeap => sleeping_round::<MinHeap>,
            Design::FlatWheel => sleeping_round::<FlatWheel>,
            Design::RoundsWheel => sleeping_round::<RoundsWheel>,
            Design::SleepTasks => sleep_tasks::round,
            Design::DelayQueueExpiry => delay_queue_expiry_round,
            Design::SleepTasksExpiry => sleep_tasks::expiry_round,
        };
        // Each round draws new inputs, or the branch predictor would learn them.
        let mut rng = Rng::with_seed(SEED);
        let mut rounds = Vec::new();
        let started = Instant::now();
        while rounds.is_empty() || started.elapsed() < REPEAT_FOR {
            rounds.push(round(Load::draw(self.entries.get(), self.span(), &mut rng)));
        }
        medians(&rounds)
            .iter()
            .for_each(|figure| println!("{figure}"));
        Ok(())
    }

    fn in_fresh_process(self) -> Result<Vec<f64>> {
        let entries = format!("--entries={}", self.entries);
        let minutes = format!("--minutes={}", self.minutes);
        rerun(["core-sample", &cli_name(self.design), &entries, &minutes])
    }
}

/// The median figures of contenders that share a size and a span.
pub fn compare(contenders: &[Sample], turns: usize) -> Result<Vec<Vec<f64>>> {
    let (entries, minutes) = (contenders[0].entries.get(), contenders[0].minutes);
    eprintln!("  {} entries over {minutes} min", count(entries));
    take_turns(contenders, entries, turns, Sample::in_fresh_process)
}

fn delay_queue_expiry_round(mut load: Load) -> Vec<f64> {
    in_task(async move {
        vec![expiry_cpu::<duewheel::DelayQueue<u64>>(load.deadlines.len(), &mut load.rng).await]
    })
}
