//! The conformance suite of `TaskQueue`: every case runs on every store.

#![cfg(feature = "tasks")]

#[macro_use]
mod stores;

#[cfg(any(feature = "sqlite", feature = "redis", feature = "postgres"))]
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/child.rs"]
mod child;
#[cfg(all(
    target_os = "linux",
    any(feature = "sqlite", feature = "redis", feature = "postgres")
))]
#[allow(dead_code, reason = "each store uses a part")]
#[path = "../support/frozen_clock.rs"]
mod frozen_clock;
#[cfg(feature = "postgres")]
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/postgres_server.rs"]
mod postgres_server;
#[cfg(feature = "redis")]
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/redis_server.rs"]
mod redis_server;
#[cfg(any(feature = "redis", feature = "postgres"))]
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/server.rs"]
mod server;

mod adding;
mod attempts;
#[cfg(any(feature = "sqlite", feature = "redis", feature = "postgres"))]
mod blocking;
mod bulk;
mod cancelling;
mod consumers;
mod copying;
#[cfg(any(feature = "sqlite", feature = "redis", feature = "postgres"))]
mod crashes;
#[cfg(feature = "cron")]
mod cron;
mod defaults;
mod deferring;
mod events;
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
mod schedules;
mod sleeper;
mod successors;
mod support;
mod suspects;
mod timing;
mod traits;
mod urls;
mod wake_ups;
mod worker;
mod worker_limits;
#[cfg(all(
    target_os = "linux",
    any(feature = "sqlite", feature = "redis", feature = "postgres")
))]
mod wrong_clock;
