//! The soak's ledger, and what is concluded from it. `main.rs` makes the run that fills it.
//! `docs/reference/soak.md` describes both.

#![forbid(unsafe_code)]

pub mod checks;
pub mod clock_history;
pub mod coverage;
pub mod history;
pub mod ledger;

/// Short, so that a fault can outlast a lease without slowing the run.
pub const LEASE_MS: u64 = 600;

/// The default, which the instances do not set.
pub const MAX_ATTEMPTS: u32 = 60;

/// A task is dead when this many of its leases have expired in a row, whatever the cause.
pub const FATAL_EXPIRIES: u32 = 5;
