//! What people type, and text that must not reach the terminal as it is.

use duewheel::tasks::Task;
use duewheel_support::server::free_port;
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;

use crate::program::*;

#[tokio::test]
async fn times_are_read_as_people_write_them_or_refused() {
    let fixture = Fixture::open(Kind::Memory).await;
    let (queue, url) = (fixture.jobs().await, mount(&fixture.store).await);
    add(&queue, task("a").after(FAR)).await;
    let delays = [
        ("30m", 1_800),
        ("1h 30m", 5_400),
        ("1h30m", 5_400),
        ("1H 30M", 5_400),
        ("1D2M", 86_520),
        ("2M 5S", 125),
        ("1 hour, 30 minutes", 5_400),
        ("1 HOUR AND 30 MINS", 5_400),
        ("01:30:00", 5_400),
        (" 2 Days\n", 172_800),
        ("1.5h", 5_400),
        ("90\u{a0}sec", 90),
        ("1 week", 604_800),
        ("PT5M", 300),
    ];
    for (text, seconds) in delays {
        let before = status(&queue, "a").await.due;
        json(&url, &["postpone", "jobs", "a", text]).await;
        assert_eq!(
            status(&queue, "a").await.due,
            before + secs(seconds),
            "{text}"
        );
    }
    for text in [
        "30", "", "soon", "1 month", "1M", "1M 2D", "P1M", "1,500s", "5m ago",
    ] {
        run(&url, &["postpone", "jobs", "a", text])
            .await
            .assert_fails(2, "write a delay as");
    }
    for text in [
        "2100-01-01T00:00:00Z",
        "2100-01-01 08:00+08:00",
        "2100-01-01t00:00:00z",
        "2100-01-01 01:00 +01:00",
        "2099-12-31 19:00:00 -0500",
        "2100-01-01 02:00:00.000+02",
        "2100-01-01 00:00 utc",
        " 2100-01-01\u{a0}00:00:00 GMT\r",
    ] {
        json(&url, &["add", "jobs", text, "1", "--at", text]).await;
        assert_eq!(
            status(&queue, text).await.due,
            past(4_102_444_800_000),
            "{text}"
        );
    }
    run(&url, &["add", "jobs", "b", "1", "--at", "2100-01-01 09:00"])
        .await
        .assert_fails(2, "offset");
    for text in [
        "01/02/2100 09:00 +01:00",
        "2100-01-01 09:00 IST",
        "2100-01-01 09:00 UTC+1",
    ] {
        run(&url, &["add", "jobs", "b", "1", "--at", text])
            .await
            .assert_fails(2, "write a time as");
    }
    run(
        &url,
        &["add", "jobs", "b", "1", "--at", "2900-01-01T00:00Z"],
    )
    .await
    .assert_fails(2, "100 years");
    run(&url, &["add", "jobs", "b", "hello"])
        .await
        .assert_fails(2, "not JSON");
}

#[tokio::test]
async fn rules_and_headers_are_read_as_people_write_them() {
    let fixture = Fixture::open(Kind::Memory).await;
    let (queue, url) = (fixture.jobs().await, mount(&fixture.store).await);
    add(&queue, task("a").after(FAR)).await;
    for (rule, after, outcome) in [
        ("keep_first", "1H 30M", "duplicate"),
        ("KeepFirst", "1h", "duplicate"),
        ("KEEP_BEST", "1h", "replaced"),
        ("keep-best", "2h", "duplicate"),
        ("Replace", "2h", "replaced"),
    ] {
        let add = [
            "add",
            "jobs",
            "a",
            "1",
            "--after",
            after,
            "--on-duplicate",
            rule,
        ];
        assert_eq!(json(&url, &add).await["outcome"], outcome, "{rule}");
    }
    for header in ["app:id=a=b: c", "app:id = a=b: c", "app:id: a=b: c"] {
        json(&url, &["add", "jobs", header, "1", "--task-header", header]).await;
        let shown = json(&url, &["show", "jobs", header]).await;
        assert_eq!(shown["headers"], serde_json::json!({"app:id": "a=b: c"}));
    }
}

#[tokio::test]
async fn text_from_tasks_cannot_drive_the_terminal() {
    const TEXT: &str = "a\u{1b}[2J\u{9b}\r\u{7}\u{202e}z";
    let fixture = Fixture::open(Kind::Memory).await;
    let queue = fixture.store.queue(TEXT, lasting()).await.unwrap();
    queue
        .add(
            Task::new(TEXT, TEXT.to_owned())
                .group(TEXT)
                .header(TEXT, TEXT),
        )
        .await
        .unwrap();
    queue
        .claim()
        .await
        .unwrap()
        .unwrap()
        .bury(TEXT)
        .await
        .unwrap();
    let url = mount(&fixture.store).await;
    for arguments in [
        &["queues"][..],
        &["stats"],
        &["list", TEXT],
        &["show", TEXT, TEXT],
        &["stats", "x"],
    ] {
        for format in [&[][..], &["--json"]] {
            let ran = run(&url, &[arguments, format].concat()).await;
            let printed = ran.out + &ran.err;
            assert!(printed.contains("[2J"), "{printed:?}");
            assert!(
                !printed.contains(['\u{1b}', '\u{9b}', '\r', '\u{7}', '\u{202e}']),
                "{printed:?}"
            );
        }
    }
    assert_eq!(json(&url, &["show", TEXT, TEXT]).await["last_error"], TEXT);
}

#[tokio::test]
async fn no_password_is_printed() {
    let port = free_port();
    for scheme in ["redis", "postgres", "http"] {
        let url = format!("{scheme}://shop:hunter2@127.0.0.1:{port}");
        for (arguments, code) in [
            (&["queues"][..], 5),
            (&[&*url, "queues"], 2),
            (&["--help"], 0),
        ] {
            let ran = run(&url, arguments).await;
            assert!(
                ran.code == code && !format!("{ran:?}").contains("hunter2"),
                "{ran:?}"
            );
        }
    }
}
