//! The PostgreSQL store's connections: URLs, logins, poolers, the schema, and servers that fail.

#[path = "../../support/format.rs"]
mod fixture_tasks;
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../../tasks/sleeper.rs"]
pub mod sleeper;
pub mod support;

mod format;
mod idle;
mod logins;
mod lost_replies;
mod outages;
mod pooler;
mod schema;
mod secure_server;
mod tls;
mod urls;
