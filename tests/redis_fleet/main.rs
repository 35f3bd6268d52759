//! The Redis store as it is deployed: many processes, crashes, failovers, migrations and TLS.

#![cfg(feature = "redis")]

#[path = "../support/child.rs"]
mod child;
mod cluster;
mod crashes;
mod ledger;
mod load;
mod processes;
#[path = "../support/redis_server.rs"]
mod redis_server;
mod sentinel;
#[path = "../support/server.rs"]
mod server;
mod support;
mod tls;
