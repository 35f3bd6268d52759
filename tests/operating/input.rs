//! What people type, and text that must not reach the terminal as it is.

use duewheel::tasks::Task;

use crate::program::*;
use crate::stores::{Fixture, Kind};
use crate::tasks::*;

#[tokio::test]
async fn times_are_read_as_people_write_them_or_refused() {
    let fixture = Fixture::open(Kind::Memory).await;
    let (queue, url) = (fixture.jobs().await, mount(&fixture.store).await);
    add(&queue, task("a").after(FAR)).await;
    let delays = [
        ("30m", 1_800),
        ("1h 30m", 5_400),
        ("1h30m", 5_400),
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
    for text in ["30", "", "soon", "1 month", "1M", "1,500s", "5m ago"] {
        run(&url, &["postpone", "jobs", "a", text])
            .await
            .assert_fails(2, "write a delay as");
    }
    for text in [
        "2100-01-01T00:00:00Z",
        "2100-01-01 08:00+08:00",
        "2100-01-01t00:00:00z",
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
async fn text_from_tasks_cannot_drive_the_terminal() {
    const TEXT: &str = "a\u{1b}[2J\u{9b}\r\u{7}\u{202e}z";
    let fixture = Fixture::open(Kind::Memory).await;
    let queue = fixture.store.queue(TEXT, lasting()).await.unwrap();
    queue
        .add(Task::new(TEXT, TEXT.to_owned()).header(TEXT, TEXT))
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
    let port = crate::server::free_port();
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
