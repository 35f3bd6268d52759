//! How times are counted and rounded. A stored time is whole milliseconds since 1970.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A hundred years, leap days included.
pub const MAX_DELAY: Duration = Duration::from_secs(36_525 * 24 * 60 * 60);
/// As a time, never. As a length, for ever.
pub const NEVER: u64 = u64::MAX;
/// A time that the store noted shows that the clock has been set back, once it is this far ahead of it.
/// A smaller step is waited out.
pub const CLOCK_SLACK_MS: u64 = 5_000;

/// A due time as the caller gave it. Only the store can resolve it, since only its clock counts.
#[derive(Debug, Clone, Copy)]
pub enum When {
    After(Duration),
    /// Since 1970.
    At(Duration),
}

impl When {
    /// A future time rounds up, so that it is never early. Any other rounds down, so that it is
    /// due at once.
    pub fn due_ms(self, now: Duration) -> u64 {
        let time = match self {
            Self::After(delay) => now + delay,
            Self::At(time) => time,
        };
        if time > now {
            ceil_millis(time)
        } else {
            floor_millis(time)
        }
    }
}

/// Whether the clock has been set back since it showed `noted_ms`.
pub fn is_set_back(noted_ms: u64, now_ms: u64) -> bool {
    noted_ms > now_ms + CLOCK_SLACK_MS
}

/// How long it is from `now` until that time.
pub fn until(time_ms: u64, now: Duration) -> Duration {
    match time_ms {
        NEVER => Duration::MAX,
        ms => Duration::from_millis(ms).saturating_sub(now),
    }
}

pub fn floor_millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

pub fn ceil_millis(time: Duration) -> u64 {
    floor_millis(time + Duration::from_nanos(999_999))
}

pub fn system_time(millis: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis)
}
