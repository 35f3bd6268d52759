//! The clock of the store under test. Times are milliseconds since 1970.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

#[cfg(target_os = "linux")]
use duewheel_support::frozen_clock::FrozenClock;

pub const HOUR: u64 = 3_600_000;

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

pub enum Clock {
    /// tokio's paused time, which `memory:` follows.
    Paused,
    /// The system clock as libfaketime shows it to the store.
    #[cfg(target_os = "linux")]
    Frozen(FrozenClock),
    /// The test cannot move it, and it moves during a call.
    Real,
}

impl Clock {
    pub fn is_exact(&self) -> bool {
        !matches!(self, Self::Real)
    }

    pub async fn advance(&self, from: u64, to: u64) {
        match self {
            Self::Paused => tokio::time::advance(ms(to - from)).await,
            #[cfg(target_os = "linux")]
            Self::Frozen(clock) => clock.set(UNIX_EPOCH + ms(to)),
            Self::Real => panic!("a real clock cannot be moved"),
        }
    }
}
