//! The stores that one process owns. `memory:` and `sqlite:` both keep every record in memory and
//! run the model on it. `sqlite:` also writes each change to a file.
//!
//! A call starts in `calls`, which hands it to the store's executor. That finds the `queue` in
//! the store's `state`. The queue looks the id up in its `index`, applies a rule of the model,
//! and puts the new record back.

mod calls;
#[cfg(test)]
mod clock_test;
mod context;
mod index;
mod memory;
mod memory_clock;
mod queue;
#[cfg(feature = "sqlite")]
mod sqlite;
mod state;

pub use memory::Memory;
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;
