//! One module for each kind of row in the table.

pub mod adds;
pub mod drain;
pub mod footprint;
pub mod lateness;
pub mod orders;

use duewheel_support::bench::page::{compared, per_second};

fn rates(label: &str, [ours, theirs]: [f64; 2]) -> Vec<String> {
    compared(label, ours, theirs, per_second)
}
