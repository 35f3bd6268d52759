//! Writes fail for real, under a limit on file size. It binds a whole process, hence the children.

use std::fs;
use std::future::pending;
use std::time::Duration;

use duewheel::Cancel;
use duewheel::tasks::{Added, Error, Options, State, Task};
use duewheel_support::child::{Role, say};
use futures::StreamExt;
use futures::future::join_all;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::support::{HOUR, Queue, Site, contents, contents_of, open, task};

/// Until this is dropped, no file can be written beyond a size.
struct Limit {
    before: (u64, u64),
}

impl Limit {
    fn at(bytes: u64) -> Self {
        // The handler stays, so the write fails where the signal would have ended the process.
        drop(signal(SignalKind::from_raw(Signal::SIGXFSZ as i32)).unwrap());
        let before = getrlimit(Resource::RLIMIT_FSIZE).unwrap();
        setrlimit(Resource::RLIMIT_FSIZE, bytes, before.1).unwrap();
        Self { before }
    }
}

impl Drop for Limit {
    fn drop(&mut self) {
        setrlimit(Resource::RLIMIT_FSIZE, self.before.0, self.before.1).unwrap();
    }
}

#[track_caller]
fn assert_failed<T: std::fmt::Debug>(outcome: Result<T, Error>) {
    let error = outcome.unwrap_err();
    assert!(error.is_unavailable(), "{error:?}");
    assert!(error.to_string().contains("shop.db"), "{error}");
}

/// Without the time that remains, which differs from look to look.
fn as_text(mut tasks: std::collections::BTreeMap<String, duewheel::tasks::Status>) -> String {
    for task in tasks.values_mut() {
        task.remaining = Default::default();
    }
    format!("{tasks:?}")
}

/// Plays `scene` in a child and kills it. The file must hold just what the child last saw.
async fn check(scene: impl AsyncFnOnce(&Queue, &str)) {
    let role = Role::declare("scene", async |url| {
        let (_store, queue) = open(&url).await;
        scene(&queue, url.strip_prefix("sqlite:").unwrap()).await;
        say(as_text(contents(&queue).await));
        pending().await
    });
    let role = role.await;
    let site = Site::new();
    let mut child = role.spawn(&site.url());
    let last_seen = child.line();
    child.kill();
    assert_eq!(as_text(contents_of(&site.url()).await), last_seen);
}

/// Fails a call of each kind, all at once, and then, if `retries`, repeats them with room.
async fn fail_every_kind(queue: &Queue, retries: bool) {
    let tasks = [task("leased"), task("due"), task("waiting").after(HOUR)];
    queue.add_all(tasks).await.unwrap();
    let lease = queue.claim().await.unwrap().unwrap();
    let before = (contents(queue).await, queue.counts().await.unwrap());

    let limit = Limit::at(0);
    for _ in 0..20 {
        tokio::join!(
            async { assert_failed(queue.add(task("new")).await) },
            // `Duplicate` would speak of an add that was never stored.
            async { assert_failed(queue.add(task("new")).await) },
            async { assert_failed(queue.add(task("leased").version(1)).await) },
            async { assert_failed(lease.ack().await) },
            async { assert_failed(queue.claim().await) },
            async { assert_failed(queue.cancel("waiting").await) },
            async { assert_failed(queue.add(task("waiting").version(1)).await) },
            async { assert_failed(queue.remove("due").await) },
        );
        let after = (contents(queue).await, queue.counts().await.unwrap());
        assert_eq!(after, before);
    }
    drop(limit);

    if retries {
        lease.ack().await.unwrap();
        assert_eq!(queue.add(task("new")).await.unwrap(), Added::New);
        let next = queue.claim().await.unwrap().unwrap();
        assert_eq!((next.id(), next.attempt()), ("due", 1));
        let cancelled = queue.cancel("waiting").await.unwrap();
        assert_eq!(cancelled, Cancel::Cancelled("waiting".to_owned()));
        assert_eq!(contents(queue).await["leased"].state, State::Done);
    }
}

#[tokio::test]
async fn failed_calls_leave_no_trace() {
    check(async |queue, _| fail_every_kind(queue, false).await).await;
}

#[tokio::test]
async fn failed_calls_succeed_once_there_is_room() {
    check(async |queue, _| fail_every_kind(queue, true).await).await;
}

#[tokio::test]
async fn a_disk_that_fills_midway_keeps_exactly_the_acknowledged_adds() {
    check(async |queue, file| {
        let mut acknowledged = Vec::new();
        // The largest outgrows SQLite's cache, so it fails before the commit.
        for (round, large) in [100_000, 300_000, 6 << 20].into_iter().enumerate() {
            let log = fs::metadata(format!("{file}-wal")).unwrap().len();
            let _limit = Limit::at(log + 50_000);
            let add = async |n: usize| {
                let id = format!("{round}-{n:02}");
                let payload = "x".repeat(if n == 20 { large } else { 10 });
                queue.add(Task::new(&id, payload)).await.map(|_| id)
            };
            acknowledged.push(add(0).await.unwrap());
            let outcomes = join_all((1..40).map(add)).await;
            assert_failed(outcomes[19].clone());
            acknowledged.extend(outcomes.into_iter().flatten());
            assert!(contents(queue).await.keys().eq(&acknowledged));
        }
    })
    .await;
}

#[tokio::test]
async fn a_consumer_reports_the_failure_and_carries_on() {
    check(async |queue, _| {
        queue.add(task("a")).await.unwrap();
        let mut consumer = queue.consumer();
        let limit = Limit::at(0);
        assert_failed(consumer.next().await.unwrap());
        assert_failed(consumer.next().await.unwrap());
        drop(limit);
        let lease = consumer.next().await.unwrap().unwrap();
        assert_eq!((lease.id(), lease.attempt()), ("a", 1));
        lease.retry_after(Duration::ZERO).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn backing_up_and_closing_without_room_lose_nothing() {
    let role = Role::declare("closer", async |url| {
        let (store, queue) = open(&url).await;
        queue.add(task("a")).await.unwrap();
        let _limit = Limit::at(4096);
        let copy = format!("{}.copy", url.strip_prefix("sqlite:").unwrap());
        assert_failed(store.backup(copy).await);
        store.close().await.unwrap();
        say("closed");
    });
    let role = role.await;
    let site = Site::new();
    assert_eq!(role.spawn(&site.url()).line(), "closed");
    assert!(contents_of(&site.url()).await.keys().eq(["a"]));
    assert_eq!(site.names(), ["shop.db"]);
}

#[tokio::test]
async fn opening_a_queue_does_not_fail_with_another_calls_commit() {
    let role = Role::declare("opener", async |url| {
        let (store, queue) = open(&url).await;
        let _limit = Limit::at(0);
        let both = async |n: usize| {
            let name = n.to_string();
            let opening = store.queue::<String>(&name, Options::default());
            let (added, opened) = tokio::join!(queue.add(task(&name)), opening);
            assert_failed(added);
            opened.unwrap();
        };
        join_all((0..200).map(both)).await;
        say("opened");
    });
    let role = role.await;
    let site = Site::new();
    assert_eq!(role.spawn(&site.url()).line(), "opened");
}
