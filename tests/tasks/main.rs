//! The conformance suite of `TaskQueue`: every case runs on every store.

#![cfg(feature = "tasks")]

#[macro_use]
mod stores;

#[cfg(feature = "redis")]
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/redis_server.rs"]
mod redis_server;
#[cfg(feature = "redis")]
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/server.rs"]
mod server;

mod model;
mod reference;

mod adding;
mod attempts;
mod cancelling;
mod consumers;
mod events;
mod input;
mod inspection;
mod leases;
mod order;
mod reopening;
mod successors;
mod support;
mod timing;
mod traits;
mod urls;
mod worker;
