//! A large file of release 0.2.0 is upgraded whole, however that is interrupted.

use std::fs;
use std::future::pending;

use duewheel::tasks::{Options, Store};
use duewheel_support::child::{Role, say};
use duewheel_support::format::{read_additions, read_every_state};
use futures::future::try_join_all;
use rusqlite::Connection;

use super::support::{Queue, Site, number};

/// The fixture, with more tasks waiting in the queue `bulk`.
pub fn old_file(tasks: u64, payload_bytes: usize) -> Site {
    let site = Site::new();
    fs::write(site.file(), include_bytes!("../../fixtures/format-2.db")).unwrap();
    let fill = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {tasks})
         INSERT INTO tasks (row, queue, id, state, version, priority, due_ms, arrival, attempts, fell_due, payload)
         SELECT 4 * (1000 + n), 'bulk', n, 'waiting', 0, 0, 4e12, 1000 + n, 0, 0, printf('\"%0{payload_bytes}d\"', n) FROM numbers"
    );
    site.connect().execute_batch(&fill).unwrap();
    site
}

pub async fn assert_upgraded(store: &Store, tasks: u64) {
    let bulk: Queue = store.queue("bulk", Options::default()).await.unwrap();
    assert_eq!(bulk.counts().await.unwrap().waiting, tasks);
    let last = bulk.cancel(&tasks.to_string()).await.unwrap();
    assert!(matches!(last, duewheel::Cancel::Cancelled(text) if text.parse() == Ok(tasks)));
    read_every_state(store).await;
}

#[tokio::test]
async fn a_kill_in_the_middle_loses_nothing_and_memory_is_bounded() {
    const TASKS: u64 = 3_000;
    let opener = Role::declare("opener", async |url| {
        // The limit is on SQLite in the whole process: more than its cache, and less than the tasks.
        let limiter = Connection::open_in_memory().unwrap();
        limiter
            .pragma_update(None, "hard_heap_limit", 45 << 20)
            .unwrap();
        say("opening");
        let _store = Store::open(&url).await.unwrap();
        say("opened");
        pending().await
    });
    let opener = opener.await;
    let site = old_file(TASKS, 20_000);
    let mut child = opener.spawn(&site.url());
    assert_eq!(child.line(), "opening");
    let log = site.directory().join("shop.db-wal");
    let start = std::time::Instant::now();
    while !log.metadata().is_ok_and(|log| log.len() > 1 << 20) {
        assert!(start.elapsed().as_secs() < 60, "nothing was written");
        std::thread::yield_now();
    }
    assert_eq!(child.kill(), [""; 0]);
    assert_eq!(number(&site.connect(), "PRAGMA user_version"), 2);

    let mut child = opener.spawn(&site.url());
    assert_eq!([child.line(), child.line()], ["opening", "opened"]);
    child.kill();
    assert_upgraded(&Store::open(&site.url()).await.unwrap(), TASKS).await;
}

#[tokio::test]
async fn instances_that_open_together_upgrade_once() {
    let site = old_file(2_000, 64);
    let url = site.url();
    let stores = try_join_all([(); 4].map(|()| Store::open(&url)))
        .await
        .unwrap();
    assert_upgraded(&stores[0], 2_000).await;
    stores[1].delete_queue("bulk").await.unwrap();
    read_additions(&stores[2]).await;
    // Release 0.2.0 refuses a file with its mark and a higher number.
    let marks = ["PRAGMA application_id", "PRAGMA user_version"];
    assert_eq!(
        marks.map(|sql| number(&site.connect(), sql)),
        [0x4455_4557, 3]
    );
}
