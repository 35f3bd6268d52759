//! One queue of one store, without its payload type: the state that every stage of a task's life shares.

mod declared;
mod reporter;
mod schedule_progress;
mod turns;
mod workers;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::backend::QueueStore;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
use super::backend::transaction::Target;
use super::background::Background;
use super::model::{GroupPolicy, Policy, RateLimit};
use super::observe::metrics::{Metrics, Samplers};
use super::observe::{Health, Roster};
pub use declared::{Declaration, Declared};
pub use reporter::Reporter;
pub use schedule_progress::ScheduleProgress;
pub use turns::{Turn, Turns};
pub use workers::{IN_HANDLER, Workers};

pub struct Handle {
    pub name: String,
    pub store: Arc<dyn QueueStore>,
    pub policy: Policy,
    pub rate_limit: Option<RateLimit>,
    pub groups: GroupPolicy,
    pub schedules: ScheduleProgress,
    pub max_payload: usize,
    pub retry_undecodable: bool,
    pub shared: Arc<Shared>,
    pub health: Arc<Health>,
    pub metrics: Metrics,
}

/// What the handles of one `Store` share.
pub struct Shared {
    pub background: Arc<Background>,
    pub suspects: Turns,
    pub workers: Workers,
    pub roster: Arc<Roster>,
    pub reporter: Reporter,
    pub samplers: Samplers,
    pub declared: Declared,
}

impl Handle {
    pub fn lease_length(&self) -> Duration {
        Duration::from_millis(self.policy.lease_ms)
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn target(&self) -> Target<'_> {
        Target {
            store: &*self.store,
            queue: &self.name,
        }
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
