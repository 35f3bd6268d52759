//! The admin's API and the `duewheel` program, on real stores.

#![cfg(all(unix, feature = "cli"))]

#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/postgres_server.rs"]
mod postgres_server;
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/redis_server.rs"]
mod redis_server;
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/server.rs"]
mod server;
#[allow(dead_code, unused_macros, reason = "shared with the conformance suite")]
#[path = "../tasks/stores.rs"]
mod stores;
#[allow(dead_code, reason = "shared with the conformance suite")]
#[path = "../tasks/support.rs"]
mod tasks;

mod admin;
mod commands;
mod copying;
mod input;
#[cfg(target_os = "linux")]
mod large_payloads;
mod program;
mod serve;
mod shards;
