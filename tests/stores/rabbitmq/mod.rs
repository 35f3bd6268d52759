//! `RabbitQueue` on real brokers. Tests that do not disturb a broker share one.

mod access;
mod consumers;
mod crashes;
mod delays;
mod faults;
mod orders_example;
mod refusals;
mod retries;
mod settling;
mod support;
mod topology;
mod traits;
