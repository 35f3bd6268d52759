//! Delays and times, as people type and read them. Nothing here needs a time zone database.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::fmt::friendly::SpanPrinter;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, civil};

const DELAY_FORMS: &str = "write a delay as 30m, \"1h 30m\" or \"2 days\"";
const TIME_FORMS: &str = "write a time as 2030-01-31T09:00:00Z or \"2030-01-31 09:00 +01:00\"";

/// Reads a delay, as milliseconds. A day is 24 hours.
pub fn parse_delay(text: &str) -> Result<u64, String> {
    let refuse = |why: &str| format!("{why}: {DELAY_FORMS}");
    let text = single_spaced(text);
    // jiff would read 1,500s as a second and a half, and the task would run early.
    if (text.split(',').skip(1)).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
        return Err(refuse("a comma in a number is ambiguous"));
    }
    // Beside another unit, its place shows which it is.
    if text.matches(char::is_alphabetic).eq(["M"]) {
        return Err(refuse("M alone could be minutes or months"));
    }
    let span: Span = (text.to_lowercase().replace(" and ", " ").parse())
        .map_err(|_| refuse("expected numbers with units, largest first, and only whole days"))?;
    if span.get_years() != 0 || span.get_months() != 0 {
        return Err(refuse("months and years have no fixed length"));
    }
    let delay = span.to_duration(SpanRelativeTo::days_are_24_hours());
    let delay = delay.map_err(|_| refuse("it is too long"))?;
    ceil_millis(delay).ok_or_else(|| refuse("a delay cannot be negative"))
}

/// Reads an RFC 3339 time, as milliseconds since 1970. Its offset may stand apart, and `Z` may be `UTC`.
pub fn parse_time(text: &str) -> Result<u64, String> {
    let spellings = [
        ("UTC", "Z"),
        ("GMT", "Z"),
        (" Z", "Z"),
        (" +", "+"),
        (" -", "-"),
    ];
    let text = (spellings.iter()).fold(
        single_spaced(text).to_uppercase(),
        |text, (typed, standard)| text.replace(typed, standard),
    );
    match text.parse::<Timestamp>() {
        Ok(time) => ceil_millis(time.as_duration()).ok_or("it is before 1970".to_owned()),
        // This machine's zone may not be the one that was meant.
        Err(_) if text.parse::<civil::DateTime>().is_ok() => {
            Err(format!("it needs an offset, or Z for UTC: {TIME_FORMS}"))
        }
        Err(_) => Err(format!(
            "it is not a valid date, time and offset: {TIME_FORMS}"
        )),
    }
}

/// Pasted text brings no-break spaces and line ends.
fn single_spaced(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// Rounds up, so that no task is early. `None` if it is negative.
fn ceil_millis(length: SignedDuration) -> Option<u64> {
    let nanos = u128::try_from(length.as_nanos()).ok()?;
    u64::try_from(nanos.div_ceil(1_000_000)).ok()
}

/// A time in UTC, to the second.
pub fn show_time(time: SystemTime) -> String {
    let ms = time
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis();
    match Timestamp::from_second((ms / 1000) as i64) {
        Ok(time) => time.to_string(),
        Err(_) => format!("{ms} ms after 1970"),
    }
}

/// A length of time, to the second unless it is shorter than one.
pub fn show_length(length: Duration) -> String {
    show_exact_length(match length.as_secs() {
        0 => length,
        seconds => Duration::from_secs(seconds),
    })
}

pub fn show_exact_length(length: Duration) -> String {
    SpanPrinter::new().unsigned_duration_to_string(&length)
}
