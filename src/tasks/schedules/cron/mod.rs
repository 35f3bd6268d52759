//! Cron expressions as Debian's cron reads them, in a time zone.
//!
//! croner parses an expression and finds the next time on a wall clock. It knows more syntax than we
//! promise, and has its own rules for `*/2` beside a weekday and for daylight saving. So those are here.

mod dialects;

use std::fmt;

use croner::parser::{CronParser, Year};
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};

use crate::error::{Error, Kind};

const MAX_EXPRESSION_BYTES: usize = 1024;
const SECOND: SignedDuration = SignedDuration::from_secs(1);
const FIELDS: &str =
    "minute, hour, day of month, month and day of week, with an optional second in front";
const LONG_NAMES: &str = "JANUARY FEBRUARY MARCH APRIL JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER \
    SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY";

pub(super) struct Cron {
    /// In capitals and without stray spaces, so that two spellings compare equal.
    pub expression: String,
    pub zone_name: String,
    zone: TimeZone,
    pattern: croner::Cron,
    /// Its minute or hour starts with `*`, so it is no fixed time.
    follows_clock: bool,
}

impl Cron {
    /// Refuses what its author may have meant otherwise.
    pub fn new(expression: &str, zone: &str) -> Result<Self, Error> {
        let cron = Self::stored(expression, zone)?;
        match dialects::ambiguity(&cron.expression) {
            Some(why) => Err(refusal(expression, &why)),
            None => Ok(cron),
        }
    }

    /// Takes an ambiguous expression too, since one that is stored must go on running as it did.
    pub fn stored(expression: &str, zone: &str) -> Result<Self, Error> {
        if expression.len() > MAX_EXPRESSION_BYTES {
            return Err(Kind::InvalidInput.error(format!(
                "a cron expression can be {MAX_EXPRESSION_BYTES} bytes long"
            )));
        }
        let refuse = |why: &str| refusal(expression, why);
        let expression = normalize(expression);
        let (pattern, follows_clock) = parse(&expression).map_err(|why| refuse(&why))?;
        // The zones that are compiled in need no file, which a container may lack.
        let found = TimeZoneDatabase::bundled().get(zone.trim()).ok();
        let Some((zone_name, zone)) =
            found.and_then(|zone| Some((zone.iana_name()?.to_owned(), zone)))
        else {
            return Err(Kind::InvalidInput.error(format!(
                "unknown time zone {zone:?}: expected an IANA name, such as UTC or Europe/Paris"
            )));
        };
        let cron = Self {
            expression,
            zone_name,
            zone,
            pattern,
            follows_clock,
        };
        match cron.first_from(0) {
            Some(_) => Ok(cron),
            None => Err(refuse("names a date that never comes")),
        }
    }

    /// In milliseconds since 1970.
    pub fn first_from(&self, from_ms: u64) -> Option<u64> {
        let from = Timestamp::from_second(from_ms.div_ceil(1000).try_into().ok()?).ok()?;
        let first = match self.follows_clock {
            true => self.first_on_the_clock(from),
            false => self.first_fixed_time(from),
        };
        first?.as_millisecond().try_into().ok()
    }

    /// The zone's offset from UTC at a time.
    pub fn utc_offset_s(&self, ms: u64) -> Option<i32> {
        let time = Timestamp::from_millisecond(ms.try_into().ok()?).ok()?;
        Some(self.zone.to_offset(time).seconds())
    }

    /// The new time of an occurrence that was stored under other rules for the zone, if today's rules
    /// put it later. It would otherwise run early, and then again.
    pub fn moved_later(&self, stored_ms: u64, stored_offset_s: i32) -> Option<u64> {
        let later_s = stored_offset_s.checked_sub(self.utc_offset_s(stored_ms)?)?;
        match u64::try_from(later_s).ok()? {
            0 => None,
            // Moving `* * * * *` by an hour would leave that hour without a run.
            _ if self.follows_clock => self.first_from(stored_ms),
            later_s => Some(stored_ms + later_s * 1000),
        }
    }

    /// Searches from one change of the clocks to the next. So a skipped time never comes, and a
    /// repeated one comes twice.
    fn first_on_the_clock(&self, mut from: Timestamp) -> Option<Timestamp> {
        loop {
            let offset = self.zone.to_offset(from);
            let wall_time = self.first_wall_time(offset.to_datetime(from))?;
            let found = offset.to_timestamp(wall_time).ok()?;
            match self.zone.following(from).next() {
                Some(change) if change.timestamp() <= found => from = change.timestamp(),
                _ => return Some(found),
            }
        }
    }

    fn first_fixed_time(&self, from: Timestamp) -> Option<Timestamp> {
        // From the second before, since `from` may be the end of a gap that holds a match.
        let mut wall_time = self.zone.to_datetime(from.checked_sub(SECOND).ok()?);
        loop {
            wall_time = self.first_wall_time(wall_time.checked_add(SECOND).ok()?)?;
            let ambiguous = self.zone.to_ambiguous_timestamp(wall_time);
            let is_skipped = matches!(ambiguous.offset(), AmbiguousOffset::Gap { .. });
            let mut found = ambiguous.earlier().ok()?;
            if is_skipped {
                found = self.zone.following(found).next()?.timestamp();
            }
            if found >= from {
                return Some(found);
            }
        }
    }

    fn first_wall_time(&self, from: DateTime) -> Option<DateTime> {
        self.pattern.find_next_occurrence(&from, true).ok()
    }
}

fn refusal(expression: &str, why: &str) -> Error {
    Kind::InvalidInput.error(format!("the cron expression {expression:?} {why}"))
}

fn normalize(expression: &str) -> String {
    let mut text = Vec::from_iter(expression.split_whitespace())
        .join(" ")
        .to_uppercase();
    // No field starts or ends with one of these. `1, 15` would otherwise be read as two fields.
    for mark in [",", "-", "/"] {
        text = text
            .replace(&format!(" {mark}"), mark)
            .replace(&format!("{mark} "), mark);
    }
    LONG_NAMES
        .split(' ')
        .fold(text, |text, name| text.replace(name, &name[..3]))
}

/// Gives the pattern and whether it follows the clock, or why it is refused.
fn parse(expression: &str) -> Result<(croner::Cron, bool), String> {
    let expression = match expression {
        "@YEARLY" | "@ANNUALLY" => "0 0 1 1 *",
        "@MONTHLY" => "0 0 1 * *",
        "@WEEKLY" => "0 0 * * 0",
        "@DAILY" | "@MIDNIGHT" => "0 0 * * *",
        "@HOURLY" => "0 * * * *",
        name if name.starts_with('@') => {
            return Err("is not one of @yearly, @monthly, @weekly, @daily and @hourly".to_owned());
        }
        fields => fields,
    };
    let fields = Vec::from_iter(expression.split_whitespace());
    if expression.contains('?') {
        return Err(dialects::question_mark(&fields));
    }
    let ([minute, hour, day, _, weekday] | [_, minute, hour, day, _, weekday]) = fields[..] else {
        return Err(format!(
            "has {} fields, and needs five: {FIELDS}",
            fields.len()
        ));
    };
    let is_plain_day = |item: &str| item == "L" || !item.contains(['L', 'W']);
    if !day.split(',').all(is_plain_day) || weekday.contains(['L', '#']) {
        return Err(
            "uses `#`, `W` or `L`: of these, only `L` for the last day of the month is supported"
                .to_owned(),
        );
    }
    let parser = CronParser::builder()
        .year(Year::Disallowed)
        // Either day field is enough to match, unless one of them starts with `*`. croner reads `+` itself.
        .dom_and_dow(day.starts_with('*') || weekday.starts_with('*'));
    match parser.build().parse(expression) {
        Ok(pattern) => Ok((pattern, minute.starts_with('*') || hour.starts_with('*'))),
        Err(error) => Err(format!("is not valid ({error}): its fields are {FIELDS}")),
    }
}

impl fmt::Debug for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} in {}", self.expression, self.zone_name)
    }
}
