//! When a recurring task is due.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Kind};
use crate::tasks::model::time::{MAX_DELAY, ceil_millis, system_time};

const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

/// When a recurring task is due. Store it with [`TaskQueue::schedule`](crate::tasks::TaskQueue::schedule).
///
/// ```
/// use duewheel::tasks::{Missed, Schedule};
/// use std::time::{Duration, UNIX_EPOCH};
///
/// let hourly = Schedule::every(Duration::from_secs(3600)).missed(Missed::Skip);
/// let half_past = UNIX_EPOCH + Duration::from_secs(1800);
/// assert_eq!(hourly.next_after(half_past), Some(UNIX_EPOCH + Duration::from_secs(3600)));
/// ```
#[derive(Debug, Clone)]
#[must_use = "a schedule does nothing until a queue stores it"]
pub struct Schedule {
    pub(super) rule: Rule,
    pub(super) version: u64,
    pub(super) missed: Missed,
    pub(super) overlap: bool,
}

#[derive(Debug, Clone)]
pub(super) enum Rule {
    Every(Duration),
    #[cfg(feature = "cron")]
    Cron(std::sync::Arc<super::cron::Cron>),
}

/// What becomes of missed occurrences. One is *missed* if it falls due while an earlier run is running or
/// has yet to start. So is one that is first noticed when the next is due too, or over a minute late, as after
/// downtime or a pause.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Missed {
    /// The latest of them runs, unless a later occurrence does.
    #[default]
    RunOnce,
    /// None of them runs.
    Skip,
    /// Each runs, in order, up to the latest 1,000.
    RunAll,
}

impl Missed {
    /// How many of the latest occurrences may still run.
    pub(super) fn most_kept(self) -> usize {
        match self {
            Self::RunOnce | Self::Skip => 1,
            Self::RunAll => 1_000,
        }
    }
}

impl Schedule {
    pub(super) fn new(rule: Rule) -> Self {
        Self {
            rule,
            version: 0,
            missed: Missed::default(),
            overlap: false,
        }
    }

    /// At each multiple of `period` since 1970, so it never drifts. An hourly one is due on the hour,
    /// and a daily one at midnight UTC.
    ///
    /// The period is rounded up to whole milliseconds. Storing the schedule fails unless it is from
    /// 10 ms to 100 years.
    pub fn every(period: Duration) -> Self {
        Self::new(Rule::Every(period))
    }

    /// By a cron expression, in an IANA time zone such as `Europe/Paris` or `UTC`.
    ///
    /// The expression means what it does in Debian's cron. Beyond that, `L` is the last day of the
    /// month, `+` in front of the weekdays means that both day fields must match, and a sixth field, in
    /// front, is the second. A fixed time that daylight saving skips is due at the end of the gap, and
    /// one that it repeats is due the first time. An expression whose minute or hour starts with `*`
    /// simply follows the clock.
    ///
    /// ```
    /// use duewheel::tasks::Schedule;
    ///
    /// let weekdays = Schedule::cron("30 9 * * MON-FRI", "America/New_York")?;
    /// let month_end = Schedule::cron("0 18 L * *", "Asia/Shanghai")?;
    /// let first_monday = Schedule::cron("0 9 1-7 * +MON", "UTC")?;
    /// assert!(Schedule::cron("0 0 30 feb *", "UTC").is_err());
    /// # Ok::<(), duewheel::tasks::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::is_invalid_input`] for a bad expression, an unknown zone, or a date that never comes.
    /// Also for six fields that other tools read differently: a weekday as a number, or both day fields
    /// restricted without `+`. The message then gives a spelling that is not ambiguous.
    #[cfg(feature = "cron")]
    pub fn cron(expression: &str, zone: &str) -> Result<Self, Error> {
        let cron = super::cron::Cron::new(expression, zone)?;
        Ok(Self::new(Rule::Cron(cron.into())))
    }

    /// A stored schedule is never replaced by one with a lower version. The default is 0.
    ///
    /// Instances that give different definitions with the same version each keep putting their own back, so
    /// a deploy needs no new version. A change that only one of the running instances makes does.
    pub fn version(mut self, version: u64) -> Self {
        self.version = version;
        self
    }

    /// What to do about missed occurrences. The default is [`Missed::RunOnce`].
    pub fn missed(mut self, missed: Missed) -> Self {
        self.missed = missed;
        self
    }

    /// Whether a run may start while another is running. The default is `false`.
    ///
    /// Runs still do not pile up: while one has yet to start, later occurrences are [`Missed`].
    pub fn overlap(mut self, overlap: bool) -> Self {
        self.overlap = overlap;
        self
    }

    /// The first occurrence that is strictly later than `time`, and not before 1970. `None` if there is
    /// none before the year 5000, or the period is out of range.
    #[must_use]
    pub fn next_after(&self, time: SystemTime) -> Option<SystemTime> {
        self.check().ok()?;
        let from_ms = match time.duration_since(UNIX_EPOCH) {
            Ok(time) => u64::try_from(time.as_millis() + 1).ok()?,
            Err(_) => 0,
        };
        self.rule.first_from(from_ms).map(system_time)
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        match self.rule {
            Rule::Every(period) if !(SHORTEST_PERIOD..=MAX_DELAY).contains(&period) => Err(Kind::InvalidInput
                .error(format!("a schedule's period must be from 10 ms to 100 years, and this one is {period:?}"))),
            _ => Ok(()),
        }
    }
}

/// The start of the year 5000, at which every schedule ends.
pub(super) const END_MS: u64 = 95_617_584_000_000;

impl Rule {
    /// The first occurrence at or after a time. Both are milliseconds since 1970.
    pub fn first_from(&self, from_ms: u64) -> Option<u64> {
        let first = match self {
            Self::Every(period) => from_ms.checked_next_multiple_of(ceil_millis(*period)),
            #[cfg(feature = "cron")]
            Self::Cron(cron) => cron.first_from(from_ms),
        };
        first.filter(|&ms| ms < END_MS)
    }

    /// `None` if it has no time zone.
    #[cfg_attr(not(feature = "cron"), expect(unused_variables))]
    pub fn utc_offset_s(&self, ms: u64) -> Option<i32> {
        match self {
            Self::Every(_) => None,
            #[cfg(feature = "cron")]
            Self::Cron(cron) => cron.utc_offset_s(ms),
        }
    }

    /// When to run an occurrence that was stored with this offset from UTC. One that new rules for the
    /// zone put earlier keeps its stored time, since nothing looks at it before then.
    pub fn time_to_run(&self, stored_ms: u64, stored_offset_s: Option<i32>) -> u64 {
        match (self, stored_offset_s) {
            #[cfg(feature = "cron")]
            (Self::Cron(cron), Some(offset_s)) => {
                cron.moved_later(stored_ms, offset_s).unwrap_or(stored_ms)
            }
            _ => stored_ms,
        }
    }
}
