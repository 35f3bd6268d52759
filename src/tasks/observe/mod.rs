//! What an operator sees of a queue at work: its log, its metrics and its health.

mod activity;
pub mod events;
mod health;
pub mod metrics;
mod monitor;
mod roster;

pub use activity::{Activity, HeldSlot, Limits};
pub use health::Health;
pub use monitor::Monitor;
pub use roster::Roster;
