//! `Wheel` beside other crates and the textbook designs, with time as an argument.

mod classics;
mod classics_tables;
mod rivals;
mod rivals_table;
mod sample;
mod sleep_tasks;
mod timers;
mod workloads;

pub use classics_tables::report_classics;
pub use rivals_table::report_rivals;
pub use sample::Sample;
