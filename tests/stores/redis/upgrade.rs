//! The upgrade from format 1, beside other instances, crashes and the old release.

use std::time::UNIX_EPOCH;

use duewheel::tasks::{Error, State, Store};
use duewheel_support::format::read_every_state;
use futures::future::join_all;
use redis::{RedisResult, Value};

use super::format::{FORMAT_1, open_fixture};
use super::support::*;

/// Adds tasks to `jobs` as release 0.1.0 does. Each one's payload is its number.
fn add_as_the_old_release(server: &Redis, numbers: std::ops::Range<u32>) -> RedisResult<Value> {
    let keys = ["meta", "tasks", "pending", "leased", "done", "dead"]
        .map(|part| format!("duewheel:{{jobs}}:{part}"));
    let mut script = redis::cmd("EVAL");
    script.arg(include_str!("../../fixtures/redis-format-1-add.lua"));
    script
        .arg(keys.len())
        .arg(&keys)
        .arg(("duewheel:{jobs}:wake", 0));
    for number in numbers {
        script.arg((
            number,
            number,
            "at",
            due_ms(number) * 1_000,
            priority(number),
            0,
            0,
            "first",
            0,
        ));
    }
    script.query(&mut redis::Client::open(server.url())?)
}

fn due_ms(number: u32) -> u64 {
    u64::from(number % 7)
}

fn priority(number: u32) -> u8 {
    (number % 3) as u8
}

/// `DUEWHEEL_UPGRADE_TASKS=1000000` tries a large queue.
#[tokio::test]
async fn it_takes_bounded_steps_through_crashes_and_several_instances_and_keeps_the_order() {
    let count =
        std::env::var("DUEWHEEL_UPGRADE_TASKS").map_or(20_000, |count| count.parse().unwrap());
    let mut server = Redis::start("appendonly yes\nappendfsync always");
    for first in (0..count).step_by(500) {
        add_as_the_old_release(&server, first..first + 500).unwrap();
    }
    let cursor = |server: &Redis| server.ask::<Option<String>>("HGET duewheel:{jobs}:meta upgrade");
    for _ in 0..2 {
        let before = cursor(&server);
        let store = Store::open(&server.url()).await.unwrap();
        let has_begun = async {
            while cursor(&server).is_none_or(|now| Some(&now) == before.as_ref() || now == "1 0") {
                tokio::task::yield_now().await;
            }
        };
        tokio::select! {
            _ = store.queue::<u32>("jobs", lasting()) => panic!("it was over too soon"),
            () = has_begun => {}
        }
        server.restart();
        until(async || server.try_ask::<()>("DBSIZE").is_ok()).await;
        assert!(cursor(&server).is_some());
        assert!(add_as_the_old_release(&server, count..count + 1).is_err());
    }

    let started = std::time::Instant::now();
    let open = async |_| {
        Store::open(&server.url())
            .await?
            .queue("jobs", lasting())
            .await
    };
    let queue: Queue = join_all([(); 3].map(open))
        .await
        .into_iter()
        .map(Result::unwrap)
        .next_back()
        .unwrap();
    println!("{count} tasks took {:?}", started.elapsed());
    assert!(server.script_runs() >= u64::from(count) / 512);
    assert_eq!(counts(&queue).await, [0, count.into(), 0, 0, 0]);

    let mut expected = Vec::from_iter(0..count);
    expected.sort_by_key(|&number| (255 - priority(number), due_ms(number)));
    let listed = queue
        .list(State::Due, None, usize::MAX)
        .await
        .unwrap()
        .tasks;
    assert_eq!(listed.len(), expected.len());
    for (task, &number) in listed.iter().zip(&expected) {
        assert_eq!(task.payload.as_ref(), Some(&number.to_string()));
        assert_eq!(
            (&task.id, task.due),
            (&number.to_string(), UNIX_EPOCH + millis(due_ms(number)))
        );
    }
    for &number in &expected[..100] {
        assert_eq!(*claim(&queue).await.payload(), number);
    }
}

#[tokio::test]
async fn the_old_release_gets_a_clear_error_and_changes_nothing() {
    let server = Redis::start("");
    // Opened while the queue was empty, so that it meets format 1 only in a later call.
    let queue = jobs(&server.url()).await;
    add_as_the_old_release(&server, 0..2).unwrap();
    assert_eq!(claim(&queue).await.id(), "1");

    let before = server.dump();
    let error = add_as_the_old_release(&server, 2..3)
        .unwrap_err()
        .to_string();
    assert!(error.contains("format 3, newer than format 1"), "{error}");
    assert_eq!(server.dump(), before);
}

#[tokio::test]
async fn a_queue_in_format_1_that_has_lost_its_meta_is_upgraded_too() {
    let (server, store) = open_fixture(FORMAT_1).await;
    assert_eq!(server.ask::<u32>("DEL duewheel:{orders}:meta"), 1);
    read_every_state(&store).await;
    assert_eq!(server.ask::<u32>("EXISTS duewheel:{orders}:upgrade"), 0);
}

#[tokio::test]
async fn it_carries_on_if_meta_is_lost_in_the_middle() {
    const COUNT: u32 = 10_000;
    let server = Redis::start("");
    for first in (0..COUNT).step_by(500) {
        add_as_the_old_release(&server, first..first + 500).unwrap();
    }
    let store = Store::open(&server.url()).await.unwrap();
    let most_are_converted = async {
        let rank = || {
            let cursor: Option<String> = server.ask("HGET duewheel:{jobs}:meta upgrade");
            cursor?.strip_prefix("1 ")?.parse().ok()
        };
        while rank() < Some(COUNT * 9 / 10) {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        _ = store.queue::<u32>("jobs", lasting()) => panic!("it was over too soon"),
        () = most_are_converted => {}
    }
    server.ask::<()>("DEL duewheel:{jobs}:meta");
    let queue = jobs(&server.url()).await;
    let listed = queue.list(State::Due, None, usize::MAX).await.unwrap();
    assert_eq!(listed.tasks.len(), COUNT as usize);
}

#[tokio::test]
async fn looking_lists_an_old_queue_and_does_not_upgrade_it() {
    let (server, _) = open_fixture(FORMAT_1).await;
    let before = server.dump();
    let store = Store::open_existing(&server.url()).await.unwrap();
    assert_eq!(store.queues().await.unwrap(), ["orders", "émails"]);
    assert_fails(
        store.queue::<u32>("orders", lasting()).await,
        Error::is_incompatible,
        "Store::open",
    );
    assert_fails(
        store.delete_queue("orders").await,
        Error::is_incompatible,
        "older Redis key format",
    );
    let target = Store::open("memory:").await.unwrap();
    assert_fails(
        store.copy_to(&target).await,
        Error::is_incompatible,
        "older Redis key format",
    );
    assert_eq!(server.dump(), before);
}
