//! Runs the `priority_tasks` and `monthly_billing` examples as real processes.

use std::path::PathBuf;
use std::sync::LazyLock;

use duewheel::tasks::{Options, Store, Task};
use jiff::{Timestamp, ToSpan, ZonedDateTime, civil::Date, tz::TimeZone};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::example::{self, Example};

static BILLING: LazyLock<PathBuf> = LazyLock::new(|| example::build("monthly_billing"));

#[test]
fn priority_tasks_sends_each_message_once_by_urgency_and_ends() {
    let mut process = Example::spawn(&example::build("priority_tasks"), &[]);
    let mut lines: Vec<String> = process.stdout.by_ref().collect();
    assert!(process.finish().0.success());

    // On a busy machine the retry can fall due before the newsletter is claimed.
    lines[7..9].sort();
    let expected = [
        "add newsletter at priority 1: New",
        "add invoice at priority 2: New",
        "add receipt at priority 5: New",
        "add invoice at priority 9: Replaced",
        "add receipt at priority 3: Duplicate",
        "sent invoice to ada@example.com on attempt 1",
        "failed to send receipt on attempt 1",
        "sent newsletter to ada@example.com on attempt 1",
        "sent receipt to ada@example.com on attempt 2",
        "add invoice again: AlreadyDone",
    ];
    assert_eq!(lines, expected);
}

fn billing(store: &str, flags: &str) -> Example {
    let mut args = vec!["--store", store];
    args.extend(flags.split_whitespace());
    Example::spawn(&BILLING, &args)
}

fn new_store() -> (TempDir, String) {
    let directory = TempDir::new().unwrap();
    let url = format!("sqlite:{}/billing.db", directory.path().display());
    (directory, url)
}

/// Checks the day, hour and offset of the first runs.
#[track_caller]
fn assert_runs(flags: &str, expected: &[&str]) {
    let mut process = billing("memory:", flags);
    for time in expected {
        let line = process.stdout.wait_for("next run: ");
        let run: ZonedDateTime = line["next run: ".len()..].parse().unwrap();
        assert_eq!(run.strftime("%F %R %:z").to_string(), *time);
    }
}

/// Returns the months billed before the next run lay in the future, and that run.
fn catch_up(process: &mut Example) -> (Vec<String>, ZonedDateTime) {
    let mut billed = Vec::new();
    for line in process.stdout.by_ref() {
        if let Some(month) = line.strip_prefix("billed ") {
            billed.push(month.to_owned());
            continue;
        }
        let run: ZonedDateTime = line.strip_prefix("next run: ").unwrap().parse().unwrap();
        if run.timestamp() > Timestamp::now() {
            return (billed, run);
        }
    }
    panic!("the example ended: {:?}", process.finish());
}

fn months_ago(months: i8) -> Date {
    let today = Timestamp::now().to_zoned_datetime(TimeZone::UTC).date();
    today.first_of_month() - months.months()
}

fn months_between(first: Date, next_run: &ZonedDateTime) -> Vec<String> {
    let end = next_run.date().first_of_month();
    let months = first.series(1.month()).take_while(|month| *month < end);
    Vec::from_iter(months.map(|month| month.strftime("%Y-%m").to_string()))
}

#[test]
fn day_31_is_the_last_day_of_a_short_month_and_does_not_drift() {
    let runs = [
        "2023-12-31 09:00 +00:00",
        "2024-01-31 09:00 +00:00",
        "2024-02-29 09:00 +00:00",
        "2024-03-31 09:00 +00:00",
        "2024-04-30 09:00 +00:00",
    ];
    assert_runs("--day 31 --start 2023-12-01T00:00Z", &runs);
    let common_year = ["2023-02-28 09:00 +00:00"];
    assert_runs("--day 31 --start 2023-02-01T00:00Z", &common_year);
}

#[test]
fn an_hour_that_the_clocks_skip_runs_after_the_jump() {
    let flags = "--day 10 --hour 2 --zone America/New_York --start 2024-02-01T12:00Z";
    let runs = [
        "2024-02-10 02:00 -05:00",
        "2024-03-10 03:00 -04:00",
        "2024-04-10 02:00 -04:00",
    ];
    assert_runs(flags, &runs);
}

#[test]
fn an_hour_that_the_clocks_repeat_runs_once() {
    let flags = "--day 3 --hour 1 --zone America/New_York --start 2024-11-01T12:00Z";
    let runs = ["2024-11-03 01:00 -04:00", "2024-12-03 01:00 -05:00"];
    assert_runs(flags, &runs);
}

#[test]
fn the_first_run_is_the_earliest_from_the_start_in_the_zones_own_calendar() {
    for (start, first) in [
        ("2024-02-01T06:00:00Z", "2024-01-31 22:00 -08:00"),
        ("2024-02-01T06:00:01Z", "2024-02-29 22:00 -08:00"),
    ] {
        let flags = format!("--day 31 --hour 22 --zone America/Los_Angeles --start {start}");
        assert_runs(&flags, &[first]);
    }
}

#[test]
fn a_new_store_waits_for_the_coming_run() {
    let (billed, next) = catch_up(&mut billing("memory:", ""));
    assert!(billed.is_empty(), "{billed:?}");
    assert!(next <= ZonedDateTime::now() + 32.days(), "{next}");
}

#[test]
fn a_restart_bills_no_month_again_even_with_other_flags() {
    let (_directory, store) = new_store();
    let first = months_ago(3);
    let start = format!("--start {first}T00:00Z");
    let mut process = billing(&store, &start);
    let (billed, next) = catch_up(&mut process);
    assert_eq!(billed, months_between(first, &next));
    process.signal(Signal::SIGTERM);
    assert!(process.finish().0.success());

    // Each of these ends with SIGKILL.
    for flags in [&start, "", "--day 31 --hour 23"] {
        let after_restart = catch_up(&mut billing(&store, flags));
        assert_eq!(after_restart, (vec![], next.clone()));
    }
}

#[tokio::test]
async fn the_months_of_a_downtime_are_billed_in_order() {
    // What a process that stopped five months ago has left, before its first run or a later one.
    for version in [0, 7] {
        let (_directory, url) = new_store();
        let month = months_ago(5);
        let due = month.to_zoned_datetime(TimeZone::UTC).unwrap().timestamp();
        let store = Store::open(&url).await.unwrap();
        let queue = store.queue("billing", Options::default()).await.unwrap();
        let run = Task::new("monthly-billing", month.to_string()).at(due.try_into().unwrap());
        queue.add(run.version(version)).await.unwrap();
        store.close().await.unwrap();

        let (billed, next) = catch_up(&mut billing(&url, ""));
        assert_eq!(billed, months_between(month, &next));
    }
}

#[test]
fn bad_flags_are_refused_with_the_cause() {
    for (store, flags, cause) in [
        ("memory:", "--day 0", "1..=31"),
        ("memory:", "--day 32", "1..=31"),
        ("memory:", "--hour 24", "0..=23"),
        ("memory:", "--zone Mars/Olympus", "Mars/Olympus"),
        ("memory:", "--start yesterday", "--start"),
        ("memory:", "--start 1960-01-01T00:00Z", "1970"),
        ("ledger:billing", "", "unknown URL scheme"),
    ] {
        let (status, log) = billing(store, flags).finish();
        assert!(matches!(status.code(), Some(1 | 2)), "{flags}: {status}");
        assert!(log.contains(cause), "{flags}: {log}");
    }
}
