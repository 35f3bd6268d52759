//! The promises of `DelayQueue`, `DelayMap` and `SharedDelayMap`, checked through the public API.

#[macro_use]
mod kinds;
mod support;

mod batches;
mod crowds;
mod deadlines;
mod ids;
mod keys;
mod model;
mod runtimes;
mod sessions;
mod shared;
mod threads;
mod traits;
mod wake_ups;
