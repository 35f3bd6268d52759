//! The workloads. Each prepares its inputs, measures one thing, and panics on a wrong result.

mod edits;
mod expiry;
mod tally;

use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use crate::queue::Queue;

#[derive(Clone, Copy, ValueEnum)]
pub enum Workload {
    Insert,
    Reset,
    Remove,
    Drain,
    Orders,
    Hold,
    Heap,
}

impl Workload {
    /// One round on a new queue. The figure is in bytes for `Heap` and otherwise in nanoseconds.
    pub async fn run<Q: Queue>(self, entries: usize, rng: &mut Rng) -> f64 {
        match self {
            Self::Insert => edits::insert::<Q>(entries, rng),
            Self::Reset => edits::reset::<Q>(entries, rng),
            Self::Remove => edits::remove::<Q>(entries, rng),
            Self::Drain => expiry::drain::<Q>(entries, rng).await,
            Self::Orders => expiry::orders::<Q>(entries, rng).await,
            Self::Hold => expiry::longest_hold::<Q>(entries, rng).await,
            Self::Heap => edits::heap::<Q>(entries, rng),
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Insert => "`insert_at`, 1 to 30 minutes ahead",
            Self::Reset => "`reset_at`, in random order",
            Self::Remove => "`remove`, in random order",
            Self::Drain => "Drain through `next().await`, all overdue",
            Self::Orders => "CPU per order, 80% removed, 20% expired",
            Self::Hold => "Longest hold of the thread, due in 200 ms",
            Self::Heap => "Heap per entry",
        }
    }

    pub fn with_unit(self, figure: f64) -> String {
        match self {
            Self::Hold => format!("{:.3} ms", figure / 1e6),
            Self::Heap => format!("{figure:.1} B"),
            _ => format!("{figure:.1} ns"),
        }
    }
}

fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).expect("no workload spans centuries")
}

fn nanos_per_entry(total: Duration, entries: usize) -> f64 {
    nanos(total) as f64 / entries as f64
}
