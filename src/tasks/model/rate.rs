//! Rate limits, and the log of claims against which they are checked.

use std::collections::VecDeque;

use super::time::is_set_back;

/// The log keeps at least this many entries, for a handle with a longer window that has yet to claim.
const FEWEST_KEPT: usize = 256;

/// No window of this length may hold more than `count` claims.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RateLimit {
    pub count: u32,
    pub window_us: u64,
}

/// The tasks that one call claimed under a rate limit.
#[derive(Clone, Copy)]
pub struct LoggedClaim {
    /// Since 1970. It is never before that of the entry in front.
    pub at_us: u64,
    /// How many were claimed before these, and how many with them. A window's count is a difference.
    pub total_before: u64,
    pub total: u64,
    /// The largest count and the longest window so far, which say how much of the log is needed.
    pub widest: RateLimit,
}

/// Oldest first.
#[derive(Default)]
pub struct ClaimLog(pub VecDeque<LoggedClaim>);

impl ClaimLog {
    /// If the clock has been set back, the claims that still count become one entry, made now. Gives
    /// that entry and all that it replaces.
    pub fn rewind(&mut self, now_us: u64) -> Option<(LoggedClaim, Vec<LoggedClaim>)> {
        let last = *(self.0.back()).filter(|last| is_set_back(last.at_us / 1000, now_us / 1000))?;
        let merged = LoggedClaim {
            at_us: now_us,
            total_before: self.0[self.count_outside(last.widest.window_us, now_us)].total_before,
            ..last
        };
        let replaced = std::mem::replace(&mut self.0, [merged].into());
        Some((merged, replaced.into()))
    }

    /// How many tasks may be claimed now, and when to ask again if that is none.
    pub fn allowance(&self, limit: RateLimit, now_us: u64) -> (u64, u64) {
        let first = self.0.get(self.count_outside(limit.window_us, now_us));
        let Some((first, last)) = first.zip(self.0.back()) else {
            return (limit.count.into(), now_us);
        };
        let allowed = u64::from(limit.count).saturating_sub(last.total - first.total_before);
        (allowed, first.at_us + limit.window_us)
    }

    /// Logs a claim, and gives the entries that are no longer needed.
    pub fn record(
        &mut self,
        count: u64,
        limit: RateLimit,
        now_us: u64,
    ) -> (LoggedClaim, Vec<LoggedClaim>) {
        let (total_before, at_us, widest) = (self.0.back()).map_or((0, now_us, limit), |last| {
            (last.total, last.at_us, last.widest)
        });
        let widest = RateLimit {
            count: widest.count.max(limit.count),
            window_us: widest.window_us.max(limit.window_us),
        };
        let entry = LoggedClaim {
            at_us: at_us.max(now_us),
            total_before,
            total: total_before + count,
            widest,
        };
        self.0.push_back(entry);
        let needed = (self.0.len() - self.count_outside(widest.window_us, now_us))
            .min(widest.count as usize);
        // Two for each one added is enough to shrink it, and keeps this call short.
        let surplus = self.0.len().saturating_sub(needed.max(FEWEST_KEPT)).min(2);
        (entry, self.0.drain(..surplus).collect())
    }

    fn count_outside(&self, window_us: u64, now_us: u64) -> usize {
        self.0
            .partition_point(|entry| entry.at_us + window_us <= now_us)
    }
}
