//! The JSON of `docs/reference/admin-api.md`, as types that the admin and the `duewheel` program share.
//! They are public only because the program is a crate of its own, and may change in any release.
//!
//! The two ends may be of different releases. A request refuses an unknown field, which is probably
//! mistyped, so a new one must be left out unless it is used. A reply ignores an unknown field, and
//! a new one needs a default.

mod failure;
mod fields;
mod replies;
mod requests;

pub use failure::{Failed, Failure, Kind};
pub use fields::Millis;
pub use replies::*;
pub use requests::*;
