//! Delays on a RabbitMQ broker, 3.10 or later, with no plugin. A long delay never holds up a
//! short one.
//!
//! ```no_run
//! use duewheel::rabbitmq::RabbitQueue;
//! use futures::StreamExt;
//! use std::time::Duration;
//!
//! # async fn example() -> Result<(), duewheel::rabbitmq::Error> {
//! let queue: RabbitQueue<u32> = RabbitQueue::open("amqp://127.0.0.1", "unpaid-orders").await?;
//! queue.publish(&17, Duration::from_secs(30 * 60)).await?;
//!
//! let delivery = queue.consumer().next().await.unwrap()?;
//! println!("if order {} is still unpaid, cancel it", delivery.payload());
//! delivery.ack().await?;
//! queue.close().await
//! # }
//! ```
//!
//! A broker cannot cancel or de-duplicate, and delivery is at-least-once. So the consumer checks
//! the order's state before it acts.
//!
//! Every future here needs a tokio runtime with I/O and time enabled, and may panic without one.

mod broker;
mod connection;
mod consumer;
mod delivery;
mod feeder;
mod handle;
mod isolation;
mod ladder;
mod message;
mod options;
mod publisher;
mod queue;
mod shared;
mod source;
mod spare;
mod subscription;
mod supervisor;
mod topology;
mod version;

pub use crate::error::{Error, ErrorKind};
pub use consumer::Consumer;
pub use delivery::Delivery;
pub use ladder::MAX_DELAY;
pub use options::Options;
pub use queue::{RabbitQueue, remove_topology};
