//! The calls that are waiting for the write lock. Each has a caller, which bounds their number.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Database;
use super::failure::LOCKED;
use super::message::{Access, Call};
use crate::error::Kind;
use crate::tasks::backend::CLOSE_LIMIT;

/// How often the calls that have run out of time or lost their caller are taken out.
const PRUNE_EVERY: Duration = Duration::from_millis(50);
/// A wait is reported once it has lasted this long, and then at each doubling.
const FIRST_WARNING: Duration = Duration::from_secs(5);

/// A call, and when it began to wait.
pub(super) type Waiting = (Box<dyn Call>, Instant);

pub(super) struct Backlog {
    pub on_leases: VecDeque<Waiting>,
    pub others: VecDeque<Waiting>,
    pruned: Instant,
    warn_after: Duration,
}

impl Backlog {
    pub fn new() -> Self {
        Self {
            on_leases: VecDeque::new(),
            others: VecDeque::new(),
            pruned: Instant::now(),
            warn_after: FIRST_WARNING,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.on_leases.is_empty() && self.others.is_empty()
    }

    fn line_of(&mut self, call: &dyn Call) -> &mut VecDeque<Waiting> {
        match call.access() {
            Access::OnLease => &mut self.on_leases,
            Access::Reads | Access::Writes => &mut self.others,
        }
    }

    pub fn push(&mut self, call: Box<dyn Call>) {
        self.line_of(&*call).push_back((call, Instant::now()));
    }

    /// For calls whose transaction was rolled back.
    pub fn put_back(&mut self, calls: Vec<Waiting>) {
        for waiting in calls.into_iter().rev() {
            self.line_of(&*waiting.0).push_front(waiting);
        }
    }

    /// To be called while another connection has the lock. False if it was too soon.
    pub fn prune(&mut self, database: &Database) -> bool {
        if self.pruned.elapsed() < PRUNE_EVERY {
            return false;
        }
        self.pruned = Instant::now();
        let path = database.path.display();
        let fronts = [self.on_leases.front(), self.others.front()]
            .into_iter()
            .flatten();
        let waited = fronts
            .map(|(_, since)| since.elapsed())
            .max()
            .unwrap_or_default();
        if waited >= self.warn_after {
            tracing::warn!(%path, ?waited, "another connection is holding the write lock");
            self.warn_after = 2 * waited;
        } else if waited < FIRST_WARNING {
            self.warn_after = FIRST_WARNING;
        }
        let limits = match database.closing.is_set() {
            true => [2 * CLOSE_LIMIT; 2],
            false => [Duration::MAX, database.time_limit],
        };
        for (line, limit) in [&mut self.on_leases, &mut self.others]
            .into_iter()
            .zip(limits)
        {
            line.retain(|(call, _)| !call.is_abandoned());
            let late = line.partition_point(|(_, since)| since.elapsed() >= limit);
            for (call, _) in line.drain(..late) {
                call.answer(Err(Kind::Unavailable.error(format!(
                    "{path} {LOCKED}, and has been for {limit:?}. Within your own transaction, use the `_in` calls"
                ))));
            }
        }
        true
    }
}
