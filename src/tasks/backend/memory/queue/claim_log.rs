//! The claims that were made under a rate limit.

use std::collections::VecDeque;
use std::time::Duration;

use crate::tasks::model::{LoggedClaim, RateLimit};

/// Oldest first.
#[derive(Default)]
pub(super) struct ClaimLog(VecDeque<LoggedClaim>);

impl ClaimLog {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many tasks may be claimed now, and how long to wait if that is none.
    pub fn allowance(&mut self, limit: RateLimit, now_us: u64) -> (u64, Duration) {
        if let Some(&last) = self
            .0
            .back()
            .filter(|last| last.is_from_later_clock(now_us))
        {
            let first = self.first_within(last.widest.window_us, now_us);
            self.0 = [last.merged_from(first.unwrap_or(last), now_us)].into();
        }
        let first = self.first_within(limit.window_us, now_us);
        limit.allowance(first.zip(self.0.back().copied()), now_us)
    }

    pub fn record(&mut self, count: u64, limit: RateLimit, now_us: u64) {
        let entry = LoggedClaim::after(self.0.back().copied(), count, limit, now_us);
        self.0.push_back(entry);
        for _ in 0..LoggedClaim::MOST_DROPPED {
            if entry.makes_needless(self.0[0], self.0.len(), now_us) {
                self.0.pop_front();
            }
        }
    }

    fn first_within(&self, window_us: u64, now_us: u64) -> Option<LoggedClaim> {
        let outside = (self.0).partition_point(|entry| !entry.is_within(window_us, now_us));
        self.0.get(outside).copied()
    }
}
