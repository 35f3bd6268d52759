//! The conformance suite of `TaskQueue`: every case runs on every store.

#[macro_use]
mod every_store;

mod adding;
mod attempts;
mod blocking;
mod bulk;
mod cancelling;
mod consumers;
mod copying;
mod crashes;
mod cron;
mod defaults;
mod deferring;
mod events;
mod failures;
mod filters;
mod groups;
mod headers;
mod input;
mod inspection;
mod leases;
mod lost;
mod missed;
mod model;
mod neighbours;
mod operating;
mod order;
mod payloads;
mod rate_limits;
mod reopening;
mod schedule_changes;
mod schedule_runs;
mod schedules;
mod successors;
mod superseding;
mod suspects;
mod timing;
mod traits;
mod urls;
mod wake_ups;
mod worker;
mod worker_limits;
mod worker_list;
#[cfg(target_os = "linux")]
mod wrong_clock;
