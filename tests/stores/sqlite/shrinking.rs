//! A file gives back the room of tasks that are gone.

use std::fs;
use std::future::pending;
use std::time::Duration;

use duewheel::tasks::{Options, Store};
use duewheel_support::child::{Role, say};
use duewheel_support::format::read_every_state;
use duewheel_support::wait::{PATIENCE, until_within};
use futures::future::try_join_all;
use rusqlite::Connection;

use super::support::{Queue, Site, contents, contents_of, fill, open, task};

const TASKS: usize = 1_000;
const PAYLOAD: usize = 20_000;
const FULL: u64 = (TASKS * PAYLOAD) as u64;

/// Of the file and its log.
fn size(site: &Site) -> u64 {
    let entries = fs::read_dir(site.directory()).unwrap();
    entries
        .map(|entry| entry.unwrap().metadata().unwrap().len())
        .sum()
}

async fn remove_all_but_every(queue: &Queue, nth: usize) {
    let ids = (0..TASKS).filter(|id| id % nth != nth - 1);
    try_join_all(ids.map(async |id| queue.remove(&id.to_string()).await))
        .await
        .unwrap();
}

/// A full file as the first release wrote it, which cannot be shrunk in steps, after `sql`.
pub async fn old_file(sql: &str) -> Site {
    let site = Site::new();
    fs::write(site.file(), include_bytes!("../../fixtures/format-1.db")).unwrap();
    let (store, _) = open(&site.url()).await;
    fill(&bulk(&store).await, TASKS, PAYLOAD).await;
    store.close().await.unwrap();
    Connection::open(site.file())
        .unwrap()
        .execute_batch(sql)
        .unwrap();
    assert!(size(&site) > FULL);
    site
}

async fn bulk(store: &Store) -> Queue {
    store.queue("bulk", Options::default()).await.unwrap()
}

#[tokio::test]
async fn an_open_file_shrinks_around_the_tasks_that_remain() {
    // Enough remain to need steps, and then so few that the file is rewritten.
    for nth in [5, 500] {
        let site = Site::new();
        let (store, queue) = open(&site.url()).await;
        fill(&queue, TASKS, PAYLOAD).await;
        remove_all_but_every(&queue, nth).await;
        let before = contents(&queue).await;
        // Up to half of a file, or 4 MiB of it, may stay free.
        let bound = 2 * FULL / nth as u64 + (5 << 20);
        until_within(PATIENCE, async || size(&site) < bound).await;
        queue.add(task("later")).await.unwrap();
        store.close().await.unwrap();

        let mut after = contents_of(&site.url()).await;
        after.remove("later").unwrap();
        assert_eq!((after.len(), after), (TASKS / nth, before));
    }
}

#[tokio::test]
async fn an_old_file_shrinks_while_open_once_it_is_nearly_empty() {
    let site = old_file("").await;
    let (store, _) = open(&site.url()).await;
    remove_all_but_every(&bulk(&store).await, 500).await;
    until_within(PATIENCE, async || size(&site) < FULL / 4).await;
    read_every_state(&store).await;
}

pub const KEEP_A_FIFTH: &str = "DELETE FROM tasks WHERE queue = 'bulk' AND id % 5 != 0";

#[tokio::test]
async fn an_old_file_shrinks_at_opening_and_a_crash_meanwhile_loses_nothing() {
    let opener = Role::declare("opener", async |url| {
        say("opening");
        let _store = Store::open(&url).await.unwrap();
        pending().await
    });
    let opener = opener.await;
    let original = old_file(KEEP_A_FIFTH).await;
    for log_bytes in [1, 1 << 20, 3 << 20] {
        let site = original.copy();
        let mut child = opener.spawn(&site.url());
        assert_eq!(child.line(), "opening");
        let (log, start) = (
            site.directory().join("shop.db-wal"),
            std::time::Instant::now(),
        );
        while !log.metadata().is_ok_and(|log| log.len() >= log_bytes)
            && site.file().metadata().unwrap().len() > FULL
        {
            assert!(start.elapsed() < Duration::from_secs(60), "no rewrite");
            std::thread::yield_now();
        }
        child.kill();

        let (store, _) = open(&site.url()).await;
        assert_eq!(contents(&bulk(&store).await).await.len(), TASKS / 5);
        read_every_state(&store).await;
        store.close().await.unwrap();
        assert!(size(&site) < FULL / 3, "{} bytes", size(&site));
    }
}

#[tokio::test]
async fn an_abandoned_queues_expired_ids_leave_the_file() {
    let site = Site::new();
    let (store, other) = open(&site.url()).await;
    let options = Options::default().remember_done(Duration::from_millis(1));
    let tenant: Queue = store.queue("tenant", options).await.unwrap();
    tenant.add(task("done")).await.unwrap();
    tenant.claim().await.unwrap().unwrap().ack().await.unwrap();
    drop(tenant);

    let is_empty = async || {
        other.counts().await.unwrap();
        let vault = Site::new();
        store.backup(vault.file()).await.unwrap();
        let copy = Connection::open(vault.file()).unwrap();
        copy.query_row("SELECT count(*) = 0 FROM tasks", [], |row| row.get(0))
            .unwrap()
    };
    until_within(PATIENCE, is_empty).await;
}

#[tokio::test]
async fn rewriting_an_old_file_needs_no_second_copy_in_memory() {
    let opener = Role::declare("opener", async |url| {
        // The limit is on SQLite in the whole process, and is less than the tasks that remain.
        let limiter = Connection::open_in_memory().unwrap();
        (limiter.pragma_update(None, "hard_heap_limit", FULL as i64 * 3 / 10)).unwrap();
        Store::open(&url).await.unwrap().close().await.unwrap();
        say("closed");
    });
    let opener = opener.await;
    let site = old_file("DELETE FROM tasks WHERE queue = 'bulk' AND id % 5 > 1").await;
    assert_eq!(opener.spawn(&site.url()).line(), "closed");
    assert!(size(&site) < FULL / 2, "{} bytes", size(&site));
}
