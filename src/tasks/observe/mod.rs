//! What an operator sees of a queue at work: its log, its metrics and its health.

pub mod events;
mod health;
pub mod metrics;

pub use health::Health;
