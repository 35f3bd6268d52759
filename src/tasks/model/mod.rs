//! The rules of a task's life, with no I/O and no clock: each rule is handed the time.
//!
//! This is the specification. `memory:` and `sqlite:` run it as it is. A store on a server
//! restates it in that server's language, and the model test compares the two answer by answer.
//!
//! A [`Record`] is all that is kept for one id, and [`Entry`] has the rules that change it. The
//! order of delivery is `Job::rank`, and `group` has the rules that involve several ids.

mod failures;
mod group;
mod headers;
mod rate;
mod record;
mod request;
mod rules;
pub mod time;

pub use failures::Failures;
pub use group::{Group, GroupPolicy, Members, SCHEDULE_GROUP, alarms, users_group};
pub use headers::Headers;
pub use rate::{LoggedClaim, RateLimit};
#[cfg(any(feature = "sqlite", feature = "redis", feature = "postgres"))]
pub use record::{ActiveLease, Ended, Holder};
pub use record::{Job, Phase, Rank, Record};
pub use request::{Cancelling, Edit, Edited, Ending, NewTask, Policy, Suspects};
pub use rules::{Entry, Transition, is_suspect};
