//! The Redis store, and what goes wrong with its servers, with the network and with a URL.

mod fleet;
mod format;
mod groups;
mod keys;
mod large_payloads;
mod log;
mod lost_keys;
mod lost_replies;
mod opening;
mod operating;
mod outages;
mod overload;
mod refusals;
mod schedules;
mod shards;
pub mod support;
mod upgrade;
mod urls;
mod vetting;
mod waking;
mod worker;
