//! The examples, as real processes. RabbitMQ's is in `tests/stores/rabbitmq`, whose broker it shares.

mod orders;
mod orders_postgres;
mod service;
mod shop;
mod tasks;
mod webhooks;
