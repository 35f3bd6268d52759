//! Rate limits, and the log of claims against which they are checked.

use std::time::Duration;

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

impl RateLimit {
    /// How many tasks may be claimed now, and how long to wait if that is none. `within` is the first and the last
    /// entry that are within the window, if any is.
    pub fn allowance(
        self,
        within: Option<(LoggedClaim, LoggedClaim)>,
        now_us: u64,
    ) -> (u64, Duration) {
        let Some((first, last)) = within else {
            return (self.count.into(), Duration::ZERO);
        };
        let allowed = u64::from(self.count).saturating_sub(last.total - first.total_before);
        (
            allowed,
            Duration::from_micros(first.at_us + self.window_us - now_us),
        )
    }
}

impl LoggedClaim {
    /// Two for each one added is enough to shrink the log, and keeps a claim short.
    pub const MOST_DROPPED: usize = 2;

    /// The entry that follows `last` for a claim of `count` tasks.
    pub fn after(last: Option<Self>, count: u64, limit: RateLimit, now_us: u64) -> Self {
        let (total_before, at_us, widest) = last.map_or((0, now_us, limit), |last| {
            (last.total, last.at_us, last.widest)
        });
        Self {
            at_us: at_us.max(now_us),
            total_before,
            total: total_before + count,
            widest: RateLimit {
                count: widest.count.max(limit.count),
                window_us: widest.window_us.max(limit.window_us),
            },
        }
    }

    pub fn is_within(self, window_us: u64, now_us: u64) -> bool {
        self.at_us + window_us > now_us
    }

    /// Whether the oldest of the log's `length` entries can go, now that this one is its last.
    pub fn makes_needless(self, oldest: Self, length: usize, now_us: u64) -> bool {
        length > FEWEST_KEPT
            && (length > self.widest.count as usize
                || !oldest.is_within(self.widest.window_us, now_us))
    }

    pub fn is_from_later_clock(self, now_us: u64) -> bool {
        is_set_back(self.at_us / 1000, now_us / 1000)
    }

    /// After the clock was set back, one entry that is made now replaces the log. This one was its last, and `first`
    /// is the first within the longest window.
    pub fn merged_from(self, first: Self, now_us: u64) -> Self {
        Self {
            at_us: now_us,
            total_before: first.total_before,
            ..self
        }
    }
}
