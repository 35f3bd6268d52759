//! What only one store has: its URLs, its formats and its faults. `client` has what Redis and
//! PostgreSQL share.
//!
//! To run one store's tests, name its module: `scripts/test --test stores redis::`.

mod client;
mod postgres;
mod proxy;
mod rabbitmq;
mod redis;
mod sqlite;
