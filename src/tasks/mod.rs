//! Tasks with priorities, run-once ids, leases, retries, schedules and rate limits, in memory or durable.
//!
//! ```
//! use duewheel::tasks::{Added, Options, Store, Task, TaskQueue};
//! use futures::StreamExt;
//! use std::time::Duration;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), duewheel::tasks::Error> {
//! let store = Store::open("memory:").await?; // Or "sqlite:shop.db".
//! let queue: TaskQueue<u32> = store.queue("unpaid-orders", Options::default()).await?;
//!
//! let task = Task::new("order-17", 2).after(Duration::from_secs(30 * 60));
//! assert_eq!(queue.add(task).await?, Added::New);
//!
//! let lease = queue.consumer().next().await.unwrap()?;
//! assert_eq!((lease.id(), *lease.payload()), ("order-17", 2));
//! lease.ack().await?;
//! store.close().await
//! # }
//! ```
//!
//! A task is waiting, then due, then leased, and then done, waiting again, or dead. These rules
//! hold on every store:
//!
//! - Among due tasks, a higher priority goes first, then an earlier due time, then arrival.
//!   [Groups](Task::group) take turns within a priority.
//! - An id has one entry: see [`TaskQueue::add`].
//! - Delivery is at-least-once: see [`Lease`].
//! - No answer comes before the state behind it is committed. A call that fails with
//!   [`Error::is_unavailable`] may or may not have taken effect. Any other error changed nothing,
//!   except that a call on many tasks keeps the steps that it had finished.
//! - A call whose future is dropped happens wholly or not at all, except for `add_all` and the
//!   calls on many tasks, which say so.
//!
//! Every future here needs a tokio runtime with time enabled, and may panic without one.

// Each module uses only those that are listed after it. `docs/architecture.md` follows a task through them.
mod operate;

mod store;

mod queue;

mod worker;

mod claim;

mod lease;
mod schedules;

mod handle;

mod observe;

mod background;
mod limits;
mod options;

mod backend;

mod model;

mod filter;
mod status;
mod task;

mod millis;

#[doc(no_inline)]
pub use crate::Cancel;
pub use crate::error::{Error, ErrorKind};
pub use backend::password::Account;
#[cfg(feature = "postgres")]
pub(crate) use backend::postgres::SCHEMA as POSTGRES_SCHEMA;
#[cfg(feature = "admin")]
pub(crate) use backend::{Bulk, BulkStep};
pub use claim::Consumer;
pub use filter::Filter;
pub use lease::Lease;
pub use observe::Monitor;
pub use options::Options;
pub use queue::TaskQueue;
#[cfg(any(feature = "postgres", feature = "with-sqlx-sqlite-0_9"))]
pub use queue::Transaction;
pub use schedules::{Missed, Schedule, ScheduleStatus, Scheduled};
pub use status::{Backlog, Counts, Failure, Page, State, Stats, Status, WorkerStatus};
pub use store::Store;
pub use task::{Added, OnDuplicate, Task};
pub use worker::Worker;
