//! The workloads. Each prepares its inputs, measures, and panics on a wrong result.

mod awkward;
mod edits;
mod expiry;
mod memory;

use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use crate::queue::Queue;

pub use awkward::Timing;
pub use edits::distant_deadlines;
pub use expiry::{CPU_SPAN, PERCENT_LATER, expiry_cpu, start_times};

#[derive(Clone, Copy, PartialEq, Eq, Hash, ValueEnum)]
pub enum Workload {
    Insert,
    Reset,
    Remove,
    Drain,
    DrainMany,
    Backlog,
    ShuffledBacklog,
    Orders,
    Hold,
    Lateness,
    Heap,
    PeakHeap,
    Allocations,
    Empty,
    Equal,
    Reversed,
    ReversedInUse,
    OneKey,
    Refill,
    PeekPop,
    PeekRemove,
}

impl Workload {
    /// One round on a new queue. Times are in nanoseconds and sizes in bytes.
    pub async fn run<Q: Queue>(self, entries: usize, rng: &mut Rng) -> Vec<f64> {
        match self {
            Self::Insert => vec![edits::insert::<Q>(entries, rng)],
            Self::Reset => vec![edits::reset::<Q>(entries, rng)],
            Self::Remove => vec![edits::remove::<Q>(entries, rng)],
            Self::Drain => vec![expiry::drain::<Q>(entries, rng).await],
            Self::DrainMany => vec![expiry::drain_many::<Q>(entries, rng).await],
            Self::Backlog => vec![awkward::backlog::<Q>(entries, None).await],
            Self::ShuffledBacklog => vec![awkward::backlog::<Q>(entries, Some(rng)).await],
            Self::PeakHeap => vec![edits::peak_heap::<Q>(entries, rng)],
            Self::Orders => vec![expiry::orders::<Q>(entries, rng).await],
            Self::Hold => vec![expiry::longest_hold::<Q>(entries, rng).await],
            Self::Lateness => expiry::lateness::<Q>(entries, rng).await,
            Self::Heap => vec![edits::heap::<Q>(entries, rng)],
            Self::Allocations => vec![memory::allocations::<Q>(entries, rng).await],
            Self::Empty => memory::empty::<Q>(entries, rng).await,
            Self::Equal => awkward::equal::<Q>(entries).await,
            Self::Reversed => awkward::reversed::<Q>(entries, 0).await,
            Self::ReversedInUse => awkward::reversed::<Q>(entries, awkward::WAITING).await,
            Self::OneKey => awkward::one_key::<Q>(entries, rng),
            Self::Refill => awkward::refill::<Q>(entries, rng).await,
            Self::PeekPop => awkward::peek_pop::<Q>(entries, rng).await,
            Self::PeekRemove => awkward::peek_remove::<Q>(entries, rng),
        }
    }

    /// Names the workload's first figure.
    pub fn label(self) -> &'static str {
        match self {
            Self::Insert => "`insert_at`, 1 to 30 minutes ahead",
            Self::Reset => "`reset_at`, in random order",
            Self::Remove => "`remove`, in random order",
            Self::Drain => "Drain through `next().await`, all overdue",
            Self::DrainMany => "The same, with `recv_many` for duewheel",
            Self::Backlog => "Insert and deliver a backlog, latest first",
            Self::ShuffledBacklog => "Insert and deliver a backlog, shuffled",
            Self::PeakHeap => "Most heap per entry, from 100,000 to 10M",
            Self::Orders => "CPU per order, 80% removed, 20% expired",
            Self::Hold => "Longest hold of the thread, due in 200 ms",
            Self::Lateness => "p99 lateness, due within one second",
            Self::Heap => "Heap per entry",
            Self::Allocations => "Allocations per million items, steady state",
            Self::Empty => "Empty queue, new",
            Self::Equal => "Equal deadlines: insert",
            Self::Reversed => "Overdue, latest first, empty queue: insert",
            Self::ReversedInUse => "Overdue, latest first, queue in use: insert",
            Self::OneKey => "One entry, reset again and again",
            Self::Refill => "Refill after a full drain: insert",
            Self::PeekPop => "`peek` before every pop",
            Self::PeekRemove => "`peek`, then `remove` that entry",
        }
    }

    pub fn with_unit(self, figure: f64) -> String {
        match self {
            Self::Heap | Self::PeakHeap => format!("{figure:.1} B"),
            Self::Empty => format!("{figure:.0} B"),
            Self::Allocations => format!("{figure:.0}"),
            _ => crate::report::time(figure),
        }
    }
}

pub fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).expect("no workload spans centuries")
}

pub fn nanos_per_entry(total: Duration, entries: usize) -> f64 {
    nanos(total) as f64 / entries as f64
}
