//! Whole systems: the examples as real processes, RabbitMQ brokers and fleets of Redis servers.
//!
//! They share one binary, which is quicker to build than several. To run a part, name its module:
//! `scripts/test --test system rabbitmq::`.

#![cfg(unix)]

mod browser;
#[path = "../support/child.rs"]
mod child;
mod example;
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/postgres_server.rs"]
mod postgres_server;
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/proxy.rs"]
mod proxy;
#[allow(dead_code, reason = "shared with the benchmarks")]
#[path = "../support/rabbitmq_server.rs"]
mod rabbitmq_server;
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/redis_server.rs"]
mod redis_server;
#[path = "../support/server.rs"]
mod server;
mod service;

mod dashboard;
mod orders_example;
mod orders_postgres_example;
mod postgres_faults;
mod postgres_transactions;
mod rabbitmq;
mod redis_fleet;
mod shop;
mod task_examples;
mod webhooks_example;
