//! The Redis store as it is deployed: many processes, crashes, failovers, migrations and TLS.

mod cluster;
mod crashes;
mod ledger;
mod load;
mod processes;
mod sentinel;
mod support;
mod tls;
