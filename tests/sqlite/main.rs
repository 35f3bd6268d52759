//! What only the `sqlite:` store has: a file, and the ways in which a file goes wrong.

#![cfg(feature = "sqlite")]

#[path = "../support/child.rs"]
mod child;
mod crashes;
#[cfg(unix)]
mod crowding;
#[path = "../support/format.rs"]
mod fixture;
mod format;
mod full_disk;
mod opening;
mod refusals;
mod support;
mod waiting;
