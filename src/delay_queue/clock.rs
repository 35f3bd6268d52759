//! Converts between tokio's `Instant` and the wheel's ticks.

use std::time::Duration;

use tokio::time::Instant;

/// The tick of any deadline beyond the clock's range. It never comes.
pub(crate) const NEVER: u64 = u64::MAX;

/// Less time than this after the origin needs no check for overflow.
const SECONDS_IN_RANGE: u64 = Clock::ORIGIN / 1_000_000_000;

/// One tick is a nanosecond. The clock's creation is the middle of the `u64` range, which leaves
/// 292 years each way.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock {
    origin: Instant,
}

impl Clock {
    pub const ORIGIN: u64 = 1 << 63;

    pub fn new() -> Self {
        Self {
            origin: Instant::now(),
        }
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.tick(Instant::now())
    }

    #[inline]
    pub fn tick(&self, instant: Instant) -> u64 {
        match instant
            .into_std()
            .checked_duration_since(self.origin.into_std())
        {
            Some(since) if since.as_secs() < SECONDS_IN_RANGE => {
                Self::ORIGIN + since.as_nanos() as u64
            }
            _ => self.distant_or_past_tick(instant),
        }
    }

    #[cold]
    fn distant_or_past_tick(&self, instant: Instant) -> u64 {
        if instant < self.origin {
            Self::ORIGIN.saturating_sub(nanos(self.origin - instant))
        } else {
            tick_after(Self::ORIGIN, instant - self.origin)
        }
    }

    #[inline]
    pub fn instant(&self, tick: u64) -> Instant {
        match tick.checked_sub(Self::ORIGIN) {
            Some(since) => self.origin + Duration::from_nanos(since),
            None => self.origin - Duration::from_nanos(Self::ORIGIN - tick),
        }
    }
}

/// `tick` plus `delay`, or [`NEVER`] if that overflows.
#[inline]
pub(crate) fn tick_after(tick: u64, delay: Duration) -> u64 {
    tick.saturating_add(nanos(delay))
}

#[inline]
fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
