//! Runs the `priority_tasks` and `monthly_billing` examples as real processes.

use std::path::PathBuf;
use std::sync::LazyLock;

use duewheel_support::example::{self, Example};
use jiff::{Timestamp, ToSpan, ZonedDateTime, tz::TimeZone};
use nix::sys::signal::Signal;
use tempfile::TempDir;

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

fn coming_runs(flags: &str) -> [ZonedDateTime; 6] {
    let mut process = billing("memory:", flags);
    [(); 6].map(|()| {
        process.stdout.wait_for("coming run: ")["coming run: ".len()..]
            .parse()
            .unwrap()
    })
}

#[test]
fn the_31st_skips_short_months_and_the_last_day_does_not() {
    assert!(
        coming_runs("--day 31")
            .iter()
            .all(|run| (run.day(), run.hour()) == (31, 9))
    );
    let runs = coming_runs("--day last --hour 22 --zone America/Los_Angeles");
    assert!(
        runs.iter()
            .all(|run| (run.day(), run.hour()) == (run.days_in_month(), 22))
    );
    assert!(
        runs.windows(2)
            .all(|pair| pair[1].month() == pair[0].month() % 12 + 1)
    );
}

#[test]
fn a_restart_changes_the_schedule_only_if_its_flags_differ() {
    let (_directory, store) = new_store();
    for (flags, outcome) in [("", "New"), ("", "Unchanged"), ("--day last", "Replaced")] {
        let mut process = billing(&store, flags);
        assert_eq!(
            process.stdout.next().unwrap(),
            format!("schedule: {outcome}")
        );
        process.signal(Signal::SIGTERM);
        assert!(process.finish().0.success());
    }
}

#[test]
fn the_months_of_a_downtime_are_billed_in_order() {
    let (directory, store) = new_store();
    billing(&store, "--hour 0").stdout.wait_for("schedule: New");
    let today = Timestamp::now().to_zoned_datetime(TimeZone::UTC).date();
    let first = today.first_of_month() - 5.months();
    let first_ms = first
        .to_zoned_datetime(TimeZone::UTC)
        .unwrap()
        .timestamp()
        .as_millisecond();
    let file = rusqlite::Connection::open(directory.path().join("billing.db")).unwrap();
    let definition = file.query_row("SELECT definition FROM duewheel_schedules", [], |row| {
        row.get(0)
    });
    let texts: [String; 2] = ["monthly".into(), definition.unwrap()];
    // As docs/reference/formats.md describes it.
    let mut summed = first_ms.to_le_bytes().to_vec();
    for text in texts {
        summed.extend(
            (text.len() as i64)
                .to_le_bytes()
                .iter()
                .chain(text.as_bytes()),
        );
    }
    let change = "UPDATE duewheel_schedules SET next_ms = ?, checksum = ?";
    file.execute(change, (first_ms, crc32fast::hash(&summed)))
        .unwrap();
    drop(file);

    let mut process = billing(&store, "--hour 0");
    for month in first.series(1.month()).take(6) {
        assert_eq!(
            process.stdout.wait_for("billed"),
            month.strftime("billed %Y-%m").to_string()
        );
    }
}

#[test]
fn bad_flags_are_refused_with_the_cause() {
    for (store, flags, cause) in [
        ("memory:", "--day 32", "0 9 32"),
        ("memory:", "--hour 24", "0 24 1"),
        ("memory:", "--zone Mars/Olympus", "Mars/Olympus"),
        ("ledger:billing", "", "unknown URL scheme"),
    ] {
        let (status, log) = billing(store, flags).finish();
        assert!(matches!(status.code(), Some(1 | 2)), "{flags}: {status}");
        assert!(log.contains(cause), "{flags}: {log}");
    }
}
