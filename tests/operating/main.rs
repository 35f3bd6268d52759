//! The admin's API, the dashboard and the `duewheel` program, on real stores.

mod admin;
mod commands;
mod copying;
mod dashboard;
mod input;
#[cfg(target_os = "linux")]
mod large_payloads;
mod on_call;
mod program;
mod serve;
mod shards;
