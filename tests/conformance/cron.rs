//! What cron expressions mean, daylight saving included.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use duewheel::tasks::Schedule;
use duewheel_support::tasks::{assert_refused, eventually};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};

fn time(text: &str) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(text.parse::<Timestamp>().unwrap().as_second() as u64)
}

#[track_caller]
fn assert_runs(expression: &str, zone: &str, after: &str, expected: &[&str]) {
    let schedule = Schedule::cron(expression, zone).unwrap();
    let mut last = time(after);
    for run in expected {
        last = schedule.next_after(last).unwrap();
        assert_eq!(
            last,
            time(run),
            "{expression:?} gave {}, not {run}",
            Timestamp::try_from(last).unwrap()
        );
    }
}

#[test]
fn fields_mean_what_they_do_in_debians_cron() {
    // 1 January 2030 is a Tuesday.
    for (expression, days) in [
        ("0 0 * * MON-FRI", ["01-02", "01-03", "01-04", "01-07"]),
        ("0 0 * * 7", ["01-06", "01-13", "01-20", "01-27"]),
        ("0 0 * * 5-7", ["01-04", "01-05", "01-06", "01-11"]),
        ("0 0 * * sat-sun", ["01-05", "01-06", "01-12", "01-13"]),
        ("0 0 9 * fri", ["01-04", "01-09", "01-11", "01-18"]),
        ("0 0 */2 * fri", ["01-11", "01-25", "02-01", "02-15"]),
        ("0 0 1-31/2 * fri", ["01-03", "01-04", "01-05", "01-07"]),
        ("0 0 1-9 * */3", ["01-02", "01-05", "01-06", "01-09"]),
        ("0 0 */10 * *", ["01-11", "01-21", "01-31", "02-01"]),
        ("0 0 1 */2 *", ["03-01", "05-01", "07-01", "09-01"]),
        ("0 0 31 * *", ["01-31", "03-31", "05-31", "07-31"]),
        ("0 0 L * *", ["01-31", "02-28", "03-31", "04-30"]),
        ("0 0 15,l jan,Feb *", ["01-15", "01-31", "02-15", "02-28"]),
        (
            " 0\t0  2, 15 January - march *\n",
            ["01-02", "01-15", "02-02", "02-15"],
        ),
        ("00 00 * * Monday", ["01-07", "01-14", "01-21", "01-28"]),
        (" @Daily ", ["01-02", "01-03", "01-04", "01-05"]),
        ("@weekly", ["01-06", "01-13", "01-20", "01-27"]),
        ("@monthly", ["02-01", "03-01", "04-01", "05-01"]),
    ] {
        let runs = days.map(|day| format!("2030-{day}T00:00Z"));
        assert_runs(
            expression,
            " utc ",
            "2030-01-01T00:00Z",
            &runs.each_ref().map(String::as_str),
        );
    }
    assert_runs(
        "*/20 0 0 * * *",
        "UTC",
        "2030-01-01T00:00:20Z",
        &["2030-01-01T00:00:40Z", "2030-01-02T00:00Z"],
    );
    assert_runs(
        "0 0 29 2 *",
        "UTC",
        "2096-03-01T00:00Z",
        &["2104-02-29T00:00Z"],
    );
    assert_runs(
        "0 2 * * *",
        "Asia/Shanghai",
        "2030-01-01T00:00Z",
        &["2030-01-02T02:00+08"],
    );
}

#[test]
fn a_skipped_time_runs_at_the_end_of_the_gap_unless_it_follows_the_clock() {
    let check = |expression, runs: &[&str]| {
        assert_runs(expression, "America/New_York", "2030-03-10T01:20-05", runs)
    };
    check(
        "30 2 * * *",
        &["2030-03-10T03:00-04", "2030-03-11T02:30-04"],
    );
    check(
        "0,30 2,3 * * *",
        &[
            "2030-03-10T03:00-04",
            "2030-03-10T03:30-04",
            "2030-03-11T02:00-04",
        ],
    );
    check(
        "30 * * * *",
        &["2030-03-10T01:30-05", "2030-03-10T03:30-04"],
    );
    check("*/30 2 * * *", &["2030-03-11T02:00-04"]);
    assert_runs(
        "@daily",
        "America/Havana",
        "2024-03-09T12:00Z",
        &["2024-03-10T01:00-04"],
    );
}

#[test]
fn a_repeated_time_runs_the_first_time_unless_it_follows_the_clock() {
    let check =
        |expression, after, runs: &[&str]| assert_runs(expression, "America/New_York", after, runs);
    let before = "2030-11-03T00:45-04";
    check(
        "30 1 * * *",
        before,
        &["2030-11-03T01:30-04", "2030-11-04T01:30-05"],
    );
    check(
        "30 1 * * *",
        "2030-11-03T01:10-05",
        &["2030-11-04T01:30-05"],
    );
    check(
        "0 1-2 * * *",
        before,
        &["2030-11-03T01:00-04", "2030-11-03T02:00-05"],
    );
    check(
        "@hourly",
        before,
        &[
            "2030-11-03T01:00-04",
            "2030-11-03T01:00-05",
            "2030-11-03T02:00-05",
        ],
    );
    check(
        "*/40 1 * * *",
        "2030-11-03T01:40-04",
        &["2030-11-03T01:00-05", "2030-11-03T01:40-05"],
    );
}

/// As cron does it: looks at the clock every minute, and remembers the latest time that it has shown.
fn minute_by_minute(
    zone: &TimeZone,
    start: Timestamp,
    follows_clock: bool,
    matches: impl Fn(i8, i8) -> bool,
) -> Vec<Timestamp> {
    let minute = SignedDuration::from_mins(1);
    let mut latest = zone.to_datetime(start);
    let mut is_due = |now: &Timestamp| {
        let (shown, mut has_passed_one) = (zone.to_datetime(*now), false);
        while latest < shown {
            latest = latest.checked_add(minute).unwrap();
            has_passed_one |= matches(latest.hour(), latest.minute());
        }
        if follows_clock {
            matches(shown.hour(), shown.minute())
        } else {
            has_passed_one
        }
    };
    (1..=2 * 24 * 60)
        .map(|count| start + minute * count)
        .filter(|now| is_due(now))
        .collect()
}

#[test]
fn it_agrees_with_a_clock_that_is_read_every_minute_around_odd_changes() {
    let mut random = fastrand::Rng::with_seed(16);
    for name in [
        "Europe/London",
        "Australia/Lord_Howe",
        "America/Havana",
        "Antarctica/Troll",
        "Pacific/Chatham",
    ] {
        let zone = TimeZoneDatabase::bundled().get(name).unwrap();
        for change in zone.following("2024-01-01T00:00Z".parse().unwrap()).take(2) {
            let start = change.timestamp() - SignedDuration::from_hours(24);
            for case in 0..12 {
                let (minute, hour, step) = (random.i8(0..60), random.i8(0..4), random.i8(5..50));
                let (expression, expected) = match case % 3 {
                    0 => (
                        format!("{minute} {hour},23"),
                        minute_by_minute(&zone, start, false, |h, m| {
                            m == minute && (h == hour || h == 23)
                        }),
                    ),
                    1 => (
                        format!("*/{step} {hour}"),
                        minute_by_minute(&zone, start, true, |h, m| h == hour && m % step == 0),
                    ),
                    _ => (
                        format!("{minute} *"),
                        minute_by_minute(&zone, start, true, |_, m| m == minute),
                    ),
                };
                let expected = Vec::from_iter(expected.iter().map(Timestamp::to_string));
                let expected = Vec::from_iter(expected.iter().map(String::as_str));
                assert_runs(
                    &format!("{expression} * * *"),
                    name,
                    &start.to_string(),
                    &expected,
                );
            }
        }
    }
}

#[test]
fn the_next_is_strictly_later_at_any_time() {
    let minutely = Schedule::cron("* * * * *", "UTC").unwrap();
    for schedule in [minutely, Schedule::every(Duration::from_secs(60))] {
        let (first, nanosecond) = (time("2030-01-01T00:00Z"), Duration::from_nanos(1));
        assert_eq!(schedule.next_after(first - nanosecond), Some(first));
        assert_eq!(schedule.next_after(first), Some(time("2030-01-01T00:01Z")));
        assert_eq!(
            schedule.next_after(UNIX_EPOCH - nanosecond),
            Some(UNIX_EPOCH)
        );
        assert_eq!(
            schedule.next_after(UNIX_EPOCH + Duration::from_secs(1 << 60)),
            None
        );
    }
}

#[test]
fn what_is_wrong_is_refused_by_name() {
    for (expression, naming) in [
        ("", "has 0 fields"),
        ("0 2 * *", "has 4 fields"),
        ("0 0 2 * * * 2030", "has 7 fields"),
        ("60 * * * *", "not valid"),
        ("0 24 * * *", "not valid"),
        ("0 0 0 * *", "not valid"),
        ("0 0 * * 8", "not valid"),
        ("*/0 * * * *", "not valid"),
        ("0 0 * * funday", "not valid"),
        ("0 0 * * é", "not valid"),
        ("0 0 * * MON+", "not valid"),
        ("0 0 12 ? * 6L", "AWS"),
        ("0 0 * * 5#2", "only `L`"),
        ("@reboot", "@daily"),
        ("0 0 30 feb *", "never comes"),
        ("0 0 31 4,6 *", "never comes"),
    ] {
        assert_refused(Schedule::cron(expression, "Europe/Paris"), naming);
    }
    for zone in ["", "Mars/Olympus", "+08:00", "Etc/Unknown", "../UTC"] {
        assert_refused(Schedule::cron("@daily", zone), "unknown time zone");
    }
}

/// The spellings that the refusal of an expression offers.
#[track_caller]
fn offered_for(expression: &str) -> Vec<String> {
    let error = Schedule::cron(expression, "UTC").unwrap_err();
    assert!(error.is_invalid_input());
    let message = error.to_string();
    message
        .split('"')
        .skip(3)
        .step_by(2)
        .map(str::to_owned)
        .collect()
}

#[test]
fn what_other_tools_read_differently_is_refused_with_spellings_that_are_accepted() {
    for (expression, offered) in [
        (
            "0 0 9 * * 2-6",
            &["0 0 9 * * TUE-SAT", "0 0 9 * * MON-FRI"][..],
        ),
        (
            "0 0 9 * * 7,wed",
            &["0 0 9 * * SUN,WED", "0 0 9 * * SAT,WED"],
        ),
        (
            "0 0 9 * * 1-7/2",
            &["0 0 9 * * MON-SUN/2", "0 0 9 * * SUN-SAT/2"],
        ),
        ("0 0 9 * * 0", &["0 0 9 * * SUN"]),
        ("0 0 9 * * 0-7", &["0 0 9 * * SUN-SAT"]),
        ("0 0 9 * * */2", &["0 0 9 * * SUN-SAT/2"]),
        ("0 0 9 1-7 * +2", &["0 0 9 1-7 * +TUE", "0 0 9 1-7 * +MON"]),
        ("0 0 9 1-7 * MON", &["0 0 9 1-7 * +MON", "0 9 1-7 * MON"]),
        ("30 0 9 L * MON", &["30 0 9 L * +MON"]),
        ("0 0 9 */2 * MON", &["0 0 9 */2 * +MON"]),
        // Quartz
        ("0 0 12 ? * 2", &["0 0 12 * * MON"]),
        ("0 0/5 * * * ?", &["0 */5 * * * *"]),
        ("0 15 10 * * ? *", &["0 15 10 * * *"]),
        ("0 15 10 * * ? 2030", &[]),
        // AWS
        ("0 12 * * ? *", &["0 12 * * *"]),
        ("0 9 ? * 2-6 *", &["0 9 * * MON-FRI"]),
        // Kubernetes
        ("0 9 ? * 1", &["0 9 * * MON"]),
    ] {
        assert_eq!(offered_for(expression), offered, "{expression}");
        for spelling in offered {
            assert!(Schedule::cron(spelling, "UTC").is_ok(), "{spelling}");
        }
    }
}

#[test]
fn six_fields_with_named_weekdays_run_on_those_days() {
    for (expression, days) in [
        ("0 0 9 1-7 * +MON", ["01-07", "02-04", "03-04"]),
        ("0 9 1-7 * +MON", ["01-07", "02-04", "03-04"]),
        ("0 0 9 * * MON-SUN/2", ["01-02", "01-04", "01-06"]),
    ] {
        let runs = days.map(|day| format!("2030-{day}T09:00Z"));
        assert_runs(
            expression,
            "UTC",
            "2030-01-01T00:00Z",
            &runs.each_ref().map(String::as_str),
        );
    }
}

#[tokio::test]
async fn an_ambiguous_expression_that_is_stored_goes_on_running() {
    use duewheel_support::stores::{Fixture, Kind};
    use futures::StreamExt;

    const KEY: &str = "duewheel:{jobs}:schedules";
    let mut fixture = Fixture::open(Kind::Redis).await;
    let queue = fixture.jobs().await;
    let secondly = Schedule::cron("* * * * * *", "UTC").unwrap();
    queue
        .schedule("tick", secondly.overlap(true), 0)
        .await
        .unwrap();
    // Or this instance would put its own definition back.
    fixture.reopen().await;
    let queue = fixture.jobs().await;
    let mut redis = redis::Client::open(&*fixture.url).unwrap();
    // As release 0.2 stored it. Either day field may match, so it is due on every day.
    let edit = r#"local record = redis.call('HGET', KEYS[1], 'tick')
        redis.call('HSET', KEYS[1], 'tick', (record:gsub('%* %* %*"', '1 * 0-6"')))"#;
    redis::cmd("EVAL")
        .arg((edit, 1, KEY))
        .exec(&mut redis)
        .unwrap();
    let stored = queue.schedules().await.unwrap().remove(0).cron.unwrap();
    assert_eq!(stored, "* * * 1 * 0-6");
    assert_refused(Schedule::cron(&stored, "UTC"), "six fields");

    // The second has a time that only the stored expression can give.
    let runs = eventually(queue.consumer().take(2).collect::<Vec<_>>()).await;
    assert!(
        runs.iter()
            .all(|run| run.as_ref().unwrap().id().starts_with("tick@"))
    );
}
