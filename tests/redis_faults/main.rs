//! One Redis server, and what goes wrong with it, with the network and with a URL.

#![cfg(feature = "redis")]

#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/child.rs"]
mod child;
#[path = "../support/format.rs"]
mod fixture;
#[cfg(feature = "postgres")]
#[allow(dead_code, reason = "the conformance suite's fixture needs it")]
#[path = "../support/postgres_server.rs"]
mod postgres_server;
#[path = "../support/proxy.rs"]
mod proxy;
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/redis_server.rs"]
mod redis_server;
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/server.rs"]
mod server;
#[allow(dead_code, reason = "shared with the conformance suite")]
#[path = "../tasks/sleeper.rs"]
mod sleeper;
#[allow(dead_code, unused_macros, reason = "the next module needs it")]
#[path = "../tasks/stores.rs"]
mod stores;
#[allow(dead_code, reason = "shared with the conformance suite")]
#[path = "../tasks/support.rs"]
mod tasks;

mod format;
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
mod support;
mod upgrade;
mod urls;
mod vetting;
mod waking;
mod worker;
