//! The conformance suite of `TaskQueue`: every case runs on every store.

#![cfg(feature = "tasks")]

#[macro_use]
mod stores;
