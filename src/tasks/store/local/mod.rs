//! The stores that one process owns. `memory:` and `sqlite:` are one state machine, which is told
//! the time; `sqlite:` also writes its changes to a file.
//!
//! A command goes from `machine` to the queue's `ledger`, which finds the id's `record`, applies
//! one of the `rules` to it, and files the result in the `index`.

mod index;
mod ledger;
mod machine;
mod memory;
mod record;
mod rules;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(test)]
mod tests;

pub(super) use memory::Memory;
#[cfg(feature = "sqlite")]
pub(super) use sqlite::Sqlite;
