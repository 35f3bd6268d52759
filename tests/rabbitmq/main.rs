//! `RabbitQueue` on real brokers. Tests that do not disturb a broker share one.

#![cfg(all(unix, feature = "rabbitmq"))]

#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/example.rs"]
mod example;
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/proxy.rs"]
mod proxy;
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/rabbitmq_server.rs"]
mod rabbitmq_server;
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/server.rs"]
mod server;

mod access;
mod consumers;
mod delays;
mod faults;
mod orders_example;
mod refusals;
mod settling;
mod support;
mod topology;
mod traits;
