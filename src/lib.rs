//! Makes things happen when they are due: cancel an order that is unpaid after 30 minutes, unless
//! the payment comes first.
//!
//! | You want | Use |
//! | --- | --- |
//! | to await due items, or to replace tokio-util's queue | [`DelayQueue`] |
//! | to cancel by order id | [`DelayMap`] |
//! | to do that from web handlers | [`SharedDelayMap`] |
//! | priorities, de-duplication, leases, retries, durability | `tasks::TaskQueue`, with the feature `tasks`, `sqlite` or `redis` |
//! | timers on a clock of your own | [`wheel::Wheel`] |
//!
//! Each type's page has an example, and [`DelayQueue`]'s lists what they promise.

#![forbid(unsafe_code)]

#[cfg(feature = "tasks")]
mod backoff;
pub mod delay_map;
pub mod delay_queue;
#[cfg(feature = "tasks")]
mod error;
mod id_hash;
#[cfg(feature = "redis")]
mod mailbox;
#[cfg(feature = "tasks")]
mod payload;
#[cfg(any(feature = "sqlite", feature = "redis"))]
mod post;
#[cfg(feature = "tasks")]
pub mod tasks;
#[cfg(feature = "redis")]
mod tls;
pub mod wheel;

pub use delay_map::{Cancel, DelayMap, Due, InsertError, SharedDelayMap};
pub use delay_queue::DelayQueue;

/// Compiles and runs the examples in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/migrating.md")]
    struct Migrating;
    #[doc = include_str!("../docs/design.md")]
    struct Design;
    #[cfg(feature = "tasks")]
    #[doc = include_str!("../docs/tasks.md")]
    struct Tasks;
    #[cfg(feature = "redis")]
    #[doc = include_str!("../docs/redis.md")]
    struct Redis;
}
