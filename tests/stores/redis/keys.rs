//! Keys that are not ours, and names that must not be confused.

use duewheel::tasks::{Added, Error, Store, Task};

use super::support::*;

async fn try_jobs(server: &Redis) -> Result<Queue, Error> {
    let store = Store::open(&server.url()).await.unwrap();
    store.queue("jobs", lasting()).await
}

#[tokio::test]
async fn a_foreign_key_is_named_and_left_untouched() {
    let server = Redis::start("");
    for part in ["meta", "tasks", "pending", "leased", "done", "dead"] {
        let key = format!("duewheel:{{jobs}}:{part}");
        for (command, value) in [("SET", "x"), ("HSET", "format x"), ("ZADD", "1 x")] {
            server.ask::<()>("FLUSHALL");
            server.ask::<()>(&format!("{command} {key} {value}"));
            let before = server.dump();
            let naming = format!("{key} was not written by duewheel");
            assert_fails(try_jobs(&server).await, Error::is_incompatible, &naming);
            assert_eq!(server.dump(), before);
        }
    }
}

#[tokio::test]
async fn a_foreign_key_that_appears_later_stops_only_its_own_queue() {
    let server = Redis::start("");
    let store = Store::open(&server.url()).await.unwrap();
    let queue = store.queue("jobs", lasting()).await.unwrap();
    let other = store.queue("other", lasting()).await.unwrap();
    let held = lease(&queue, task("a")).await;
    server.ask::<()>("SET duewheel:{jobs}:done x");

    let before = server.dump();
    assert_fails(held.ack().await, Error::is_incompatible, "{jobs}:done");
    assert_eq!(server.dump(), before);
    assert_eq!(add(&other, task("a")).await, Added::New);
    server.ask::<()>("DEL duewheel:{jobs}:done");
    held.ack().await.unwrap();
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_untouched() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    let held = lease(&queue, task("held")).await;
    put_in_every_state(&queue).await;
    server.ask::<()>("HSET duewheel:{jobs}:meta format 4");

    let before = server.dump();
    for answer in [
        try_jobs(&server).await.map(drop),
        queue.add(task("a")).await.map(drop),
        queue.claim().await.map(drop),
        queue.cancel("Waiting").await.map(drop),
        queue.remove("Dead").await.map(drop),
        queue.counts().await.map(drop),
        held.ack().await,
    ] {
        assert_fails(answer, Error::is_incompatible, "format 4");
    }
    assert_eq!(server.dump(), before);
}

#[tokio::test]
async fn awkward_prefixes_and_names_stay_apart() {
    let server = Redis::start("");
    // As written in a URL.
    let prefixes = ["", "a", "A", "a:", "a:{a}", "a:%257Ba%257D", "a+b", "a%20b"];
    let names = [
        "a", "A", "a ", "a:a", "{a}", "%7Ba%7D", "a}:{a", "{}", "}", "*", "é", "e\u{301}", "\0",
        "a\r\n",
    ];
    let mut queues: Vec<Queue> = Vec::new();
    for prefix in prefixes {
        let url = format!("{}?prefix={prefix}", server.url());
        let store = Store::open(&url).await.unwrap();
        for name in names {
            let queue = store.queue(name, lasting()).await.unwrap();
            let added = add(&queue, Task::new("same", queues.len() as u32)).await;
            assert_eq!(added, Added::New, "{prefix:?} and {name:?}");
            queues.push(queue);
        }
    }
    for (number, queue) in (0..).zip(&queues) {
        assert_eq!(*claim(queue).await.payload(), number);
    }
    // One hash tag that is not empty, as a Cluster needs.
    for key in server.ask::<Vec<String>>("KEYS *") {
        let parts: Vec<_> = key.split(['{', '}']).collect();
        assert!(matches!(parts[..], [_, tag, _] if !tag.is_empty()), "{key}");
    }
}
