//! What duewheel's tests and benchmarks share. Its features keep each user's build small.

// Private servers and processes, and ways to disturb them.
#[cfg(feature = "servers")]
pub mod child;
#[cfg(feature = "servers")]
pub mod frozen_clock;
#[cfg(feature = "servers")]
pub mod pgbouncer;
#[cfg(feature = "servers")]
pub mod postgres_server;
#[cfg(feature = "servers")]
pub mod proxy;
#[cfg(feature = "servers")]
pub mod rabbitmq_server;
#[cfg(feature = "redis")]
pub mod redis_server;
#[cfg(feature = "servers")]
pub mod server;
#[cfg(feature = "servers")]
pub mod wait;

// A store of each kind, tasks to put in it, and the programs under test.
#[cfg(feature = "suites")]
pub mod browser;
#[cfg(feature = "suites")]
pub mod example;
#[cfg(feature = "suites")]
pub mod format;
#[cfg(feature = "suites")]
pub mod sleeper;
#[cfg(feature = "suites")]
pub mod stores;
#[cfg(feature = "suites")]
pub mod tasks;

#[cfg(feature = "tables")]
pub mod bench;
