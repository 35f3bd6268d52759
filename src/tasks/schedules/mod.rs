//! Stored schedules, written once for all the stores.
//!
//! A store keeps each schedule with the time of its next occurrence, and reads nothing else of it. A
//! claim says when that time has come. `advance` then makes a `draft` of the schedule, looks at its earlier `runs`,
//! works out the due `occurrences`, and has the store add their tasks and move the schedule on in one call. That
//! call is refused if another instance was first, so there is no leader. While a worker is too busy to claim, its
//! `ticker` does the same. The `keeper` puts back the definitions that another instance has replaced.

mod advance;
pub mod calls;
#[cfg(feature = "cron")]
mod cron;
mod definition;
mod draft;
mod keeper;
mod occurrences;
mod rewind;
mod runs;
mod schedule;
mod status;
mod ticker;
mod whole_queue;

pub(super) use advance::advance_or_warn;
pub use schedule::{Missed, Schedule};
pub use status::{ScheduleStatus, Scheduled};
pub(super) use ticker::Ticker;
pub(super) use whole_queue::{copy_all, remove_all};
