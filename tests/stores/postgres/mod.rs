//! The PostgreSQL store: URLs, logins, poolers, the schema, transactions, and servers that fail.

mod support;

mod environment;
mod format;
mod idle;
mod logins;
mod lost_replies;
mod outages;
mod pooler;
mod restores;
mod rivals;
mod schema;
pub mod secure_server;
mod standby;
mod tls;
mod transactions;
mod upgrade;
mod urls;
