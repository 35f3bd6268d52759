//! Makes things happen when they are due: cancel an order that is unpaid after 30 minutes, unless
//! the payment comes first.
//!
//! In memory, [`DelayQueue`] yields items as they fall due, and replaces tokio-util's queue.
//! [`DelayMap`] adds cancelling by id, and [`SharedDelayMap`] does that from any task, such as a web
//! handler. All three are built on [`wheel::Wheel`], which runs on a clock of your own.
//!
//! For priorities, de-duplication, retries, schedules, rate limits and durability there is
//! `tasks::TaskQueue`, with the feature `tasks`, `sqlite`, `redis` or `postgres`. The feature `cron` adds
//! cron expressions. With the feature `rabbitmq`, `rabbitmq::RabbitQueue` has your broker do the waiting.
//!
//! To run it in production, the feature `metrics` reports to Prometheus and the like, `admin` has a
//! dashboard, and `cli` builds the `duewheel` program.
//!
//! Each type's page has an example, and [`DelayQueue`]'s lists what they promise.

#![forbid(unsafe_code)]
// Labels each item with the feature that it needs.
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "admin")]
pub mod admin;
mod chunked;
#[cfg(any(feature = "tasks", feature = "rabbitmq"))]
mod client;
pub mod delay_map;
pub mod delay_queue;
#[cfg(any(feature = "tasks", feature = "rabbitmq"))]
mod error;
mod id_hash;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "rabbitmq")]
pub mod rabbitmq;
#[cfg(feature = "tasks")]
pub mod tasks;
pub mod wheel;

pub use delay_map::{Cancel, DelayMap, Due, InsertError, SharedDelayMap};
pub use delay_queue::DelayQueue;

#[cfg(doctest)]
mod manual;
