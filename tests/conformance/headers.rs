//! Headers: text that travels beside the payload.

use std::collections::BTreeMap;

use duewheel::tasks::{Added, State};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;

on_every_store!(
    any_text_reaches_the_lease_and_the_status,
    headers_last_until_the_task_is_done,
    headers_past_a_limit_are_refused,
);

async fn any_text_reaches_the_lease_and_the_status(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let texts = [
        "traceparent",
        "TraceParent",
        "é\u{1f4a5}",
        "'\"\\",
        "a\0b\n",
        "1e3",
    ];
    let mut headers = BTreeMap::from(texts.map(|text| (text.to_owned(), text.repeat(2))));
    headers.insert("empty".to_owned(), String::new());
    let with_headers = (headers.iter()).fold(task("a"), |task, (name, value)| {
        task.header(name, "replaced").header(name, value)
    });
    add(&queue, with_headers).await;

    assert_eq!(status(&queue, "a").await.headers, headers);
    assert_eq!(everything(&queue).await[0].headers, headers);
    let lease = claim(&queue).await;
    for (name, value) in &headers {
        assert_eq!(lease.header(name), Some(&**value));
    }
    assert_eq!(lease.header("TRACEPARENT"), None);
    assert_eq!(queue.remove("a").await.unwrap().unwrap().headers, headers);
}

async fn headers_last_until_the_task_is_done(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let first = lease(&queue, task("a").header("trace", "1")).await;
    first.retry_after(millis(0)).await.unwrap();
    claim(&queue).await.bury("broken").await.unwrap();
    assert!(queue.revive("a").await.unwrap());
    let revived = claim(&queue).await;
    assert_eq!(revived.header("trace"), Some("1"));

    add(&queue, task("a").version(1).header("other", "2")).await;
    revived.ack().await.unwrap();
    let successor = claim(&queue).await;
    assert_eq!(successor.header("trace"), None);
    assert_eq!(successor.header("other"), Some("2"));
    successor.ack().await.unwrap();
    let done = status(&queue, "a").await;
    assert_eq!((done.state, done.headers.len()), (State::Done, 0));
}

async fn headers_past_a_limit_are_refused(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let many = |count| (0..count).fold(task("many"), |task, n| task.header(format!("{n}"), ""));
    let large = |bytes: usize| task("large").header("n", "\u{1}".repeat(bytes - 1));

    assert_refused(queue.add(many(33)).await, "32 headers");
    assert_refused(queue.add(large(8193)).await, "8192 bytes");
    assert_refused(queue.add(task("a").header("", "1")).await, "name");
    assert_refused(queue.add_all([task("a"), many(33)]).await, "index 1");
    assert_eq!(counts(&queue).await, [0; 5]);

    assert_eq!(add(&queue, many(32)).await, Added::New);
    assert_eq!(add(&queue, large(8192)).await, Added::New);
    assert_eq!(status(&queue, "large").await.headers["n"].len(), 8191);
}
