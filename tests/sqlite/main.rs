//! What only the `sqlite:` store has: a file, and the ways in which a file goes wrong.

#![cfg(feature = "sqlite")]

mod backups;
#[path = "../support/child.rs"]
mod child;
#[cfg(target_os = "linux")]
mod clock_steps;
mod crashes;
#[cfg(unix)]
mod crowding;
#[path = "../support/format.rs"]
mod fixture;
mod format;
#[cfg(target_os = "linux")]
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/frozen_clock.rs"]
mod frozen_clock;
mod full_disk;
#[cfg(target_os = "linux")]
mod mounts;
mod opening;
#[cfg(target_os = "linux")]
mod ownership;
#[cfg(all(target_os = "linux", feature = "redis"))]
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/redis_server.rs"]
mod redis_server;
mod refusals;
#[cfg(all(target_os = "linux", feature = "redis"))]
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/server.rs"]
mod server;
mod shrinking;
mod support;
mod waiting;
