//! Makes things happen when they are due: cancel an order that is unpaid after 30 minutes, unless
//! the payment comes first.
//!
//! | You want | Use |
//! | --- | --- |
//! | to await due items, or to replace tokio-util's queue | [`DelayQueue`] |
//! | to cancel by order id | [`DelayMap`] |
//! | to do that from web handlers | [`SharedDelayMap`] |
//! | priorities, de-duplication, leases, retries, durability | `tasks::TaskQueue`, with the feature `tasks`, `sqlite` or `redis` |
//! | your RabbitMQ broker to do the waiting | `rabbitmq::RabbitQueue`, with the feature `rabbitmq` |
//! | timers on a clock of your own | [`wheel::Wheel`] |
//!
//! Each type's page has an example, and [`DelayQueue`]'s lists what they promise.

#![forbid(unsafe_code)]
// Labels each item with the feature that it needs.
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(any(feature = "tasks", feature = "rabbitmq"))]
mod backoff;
pub mod delay_map;
pub mod delay_queue;
#[cfg(any(feature = "tasks", feature = "rabbitmq"))]
mod error;
mod id_hash;
#[cfg(any(feature = "redis", feature = "rabbitmq"))]
mod mailbox;
#[cfg(any(feature = "tasks", feature = "rabbitmq"))]
mod payload;
#[cfg(any(feature = "sqlite", feature = "redis", feature = "rabbitmq"))]
mod post;
#[cfg(feature = "rabbitmq")]
pub mod rabbitmq;
#[cfg(feature = "tasks")]
pub mod tasks;
#[cfg(any(feature = "redis", feature = "rabbitmq"))]
mod tls;
pub mod wheel;

pub use delay_map::{Cancel, DelayMap, Due, InsertError, SharedDelayMap};
pub use delay_queue::DelayQueue;

#[cfg(doctest)]
mod manual;
