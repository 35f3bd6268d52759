//! The table and the queue disagree, one way at a time.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use duewheel::tasks::{Options, Store, Task, TaskQueue};
use duewheel_support::example::{Example, PATIENCE};
use duewheel_support::redis_server::Redis;
use tempfile::tempdir;

use super::{SHOP, left, open};
use crate::service::{CANCELLED, HOUR_MS};

#[test]
fn start_up_restores_the_timeouts_that_the_queue_lacks() {
    let parent = tempdir().unwrap();
    let data = parent.path().join("a b?c%20d");
    // A queue in memory dies with the process.
    let shop = open(&data, &["--queue", "memory:", "--stock", "10"]);
    assert_eq!(
        [shop.create("A1", HOUR_MS), shop.create("B2", HOUR_MS)],
        [201; 2]
    );
    assert_eq!([shop.create("paid", HOUR_MS), shop.pay("paid")], [201, 200]);
    drop(shop);
    let table = rusqlite::Connection::open(data.join("orders.db")).unwrap();
    let pass_time = "UPDATE orders SET deadline_us = 0 WHERE id != 'B2'";
    table.execute(pass_time, []).unwrap();

    let mut shop = open(&data, &[]);
    let lines = [(); 2].map(|()| shop.process.log.next().unwrap()).concat();
    assert!(lines.contains("restored=2"), "{lines}");
    assert!(lines.contains(CANCELLED) && lines.contains("A1"), "{lines}");
    shop.assert_pending_for("B2", HOUR_MS);
    assert_eq!(shop.json("/stock"), left(8, 5_000));
    assert!(data.join("timeouts.db").exists());
}

#[test]
fn an_extended_order_outlives_its_first_deadline_and_expires_at_its_second() {
    let data = tempdir().unwrap();
    let mut shop = open(data.path(), &[]);
    for (id, by_ms) in [("far", HOUR_MS), ("near", 300)] {
        assert_eq!([shop.create(id, 3_000), shop.extend(id, by_ms)], [201, 200]);
    }
    assert!(shop.process.log.wait_for(CANCELLED).contains("near"));
    shop.assert_pending_for("far", HOUR_MS);
}

/// The queue of the shop whose orders are in `data`.
async fn timeouts_of(data: &Path, redis: &Redis) -> TaskQueue<()> {
    let table = rusqlite::Connection::open(data.join("orders.db")).unwrap();
    let query = "SELECT 'unpaid-orders-' || name FROM shop";
    let name: String = table.query_row(query, [], |row| row.get(0)).unwrap();
    let store = Store::open(&redis.url()).await.unwrap();
    store.queue(&name, Options::default()).await.unwrap()
}

fn pass_every_deadline(data: &Path) {
    let table = rusqlite::Connection::open(data.join("orders.db")).unwrap();
    table
        .execute("UPDATE orders SET deadline_us = 0", [])
        .unwrap();
}

#[tokio::test]
async fn extending_an_order_spends_no_attempt_and_it_still_times_out() {
    let (data, redis) = (tempdir().unwrap(), Redis::start(""));
    let mut shop = open(data.path(), &["--queue", &redis.url()]);
    assert_eq!(shop.create("A1", HOUR_MS), 201);
    let queue = timeouts_of(data.path(), &redis).await;
    let wait_for_timeout = async || {
        let started = Instant::now();
        while queue.counts().await.unwrap().waiting == 0 {
            assert!(
                started.elapsed() < PATIENCE,
                "{:?}",
                queue.status("A1").await
            );
        }
    };
    // Rescheduling stands for the old deadline coming.
    for _ in 0..12 {
        wait_for_timeout().await;
        assert_eq!(shop.extend("A1", HOUR_MS), 200);
        assert!(queue.reschedule("A1", Duration::ZERO).await.unwrap());
    }
    wait_for_timeout().await;
    assert_eq!(queue.status("A1").await.unwrap().unwrap().attempts, 0);
    pass_every_deadline(data.path());
    assert!(queue.reschedule("A1", Duration::ZERO).await.unwrap());
    assert!(shop.process.log.wait_for(CANCELLED).contains("A1"));
}

#[tokio::test]
async fn the_scan_revives_the_dead_timeout_of_a_pending_order() {
    let (data, redis) = (tempdir().unwrap(), Redis::start(""));
    assert_eq!(
        open(data.path(), &["--queue", "memory:"]).create("A1", HOUR_MS),
        201
    );
    let queue = timeouts_of(data.path(), &redis).await;
    queue.add(Task::new("A1", ())).await.unwrap();
    let lease = queue.claim().await.unwrap().unwrap();
    lease.bury("the orders table failed").await.unwrap();
    pass_every_deadline(data.path());

    let mut shop = open(data.path(), &["--queue", &redis.url()]);
    assert!(shop.process.log.wait_for(CANCELLED).contains("A1"));
}

#[test]
fn the_first_releases_table_opens_and_gains_an_index_of_deadlines() {
    let data = tempdir().unwrap();
    let table = rusqlite::Connection::open(data.path().join("orders.db")).unwrap();
    let released = "
        PRAGMA journal_mode = WAL;
        CREATE TABLE shop (name TEXT NOT NULL, stock INTEGER NOT NULL, coupons INTEGER NOT NULL) STRICT;
        CREATE TABLE orders (
            id TEXT PRIMARY KEY,
            status TEXT NOT NULL CHECK (status IN ('pending', 'paid', 'cancelled')),
            deadline_us INTEGER NOT NULL, quantity INTEGER NOT NULL, coupon TEXT
        ) STRICT;
        CREATE INDEX pending ON orders (id) WHERE status = 'pending';
        INSERT INTO shop VALUES ('0123', 0, 7);
        INSERT INTO orders VALUES (' ', 'pending', (unixepoch() + 3600) * 1000000, 2, NULL);";
    table.execute_batch(released).unwrap();

    let shop = open(data.path(), &[]);
    // A refusal looks for overdue orders with `INDEXED BY`, so it would be a 503 without the index.
    assert_eq!([shop.create("A1", HOUR_MS), shop.pay("%20")], [409, 200]);
    assert_eq!(shop.json("/stock"), left(0, 7));
    let explain =
        "EXPLAIN QUERY PLAN SELECT * FROM orders WHERE status = 'pending' AND deadline_us <= 0";
    let table = rusqlite::Connection::open(data.path().join("orders.db")).unwrap();
    let plan: String = table
        .query_row(explain, [], |row| row.get("detail"))
        .unwrap();
    assert!(plan.contains("(deadline_us<?)"), "{plan}");
}

#[test]
fn an_order_placed_while_redis_is_down_still_expires() {
    let (data, mut redis) = (tempdir().unwrap(), Redis::start(""));
    // Longer than the test's client waits, so the reply must not wait for Redis.
    let url = format!("{}?timeout_ms=600000", redis.url());
    let mut shop = open(data.path(), &["--queue", &url]);
    shop.process.log.wait_for("restored=0");
    redis.kill();
    assert_eq!(shop.create("A1", 2_000), 201);
    shop.process.log.wait_for("could not add a timeout");
    redis.restart();
    assert!(shop.process.log.wait_for(CANCELLED).contains("A1"));
}

#[test]
fn an_overdue_order_whose_timeout_is_missing_does_not_keep_the_last_item() {
    let data = tempdir().unwrap();
    let shop = open(data.path(), &["--stock", "1"]);
    let place = |id| shop.create(id, HOUR_MS);
    assert_eq!([place("A1"), place("B2")], [201, 409]);
    pass_every_deadline(data.path());
    assert_eq!([place("B2"), place("C3"), shop.pay("A1")], [201, 409, 410]);
    assert_eq!(shop.json("/stock"), left(0, 5_000));
}

#[test]
fn stock_can_be_read_while_another_instance_writes() {
    let data = tempdir().unwrap();
    let shop = open(data.path(), &[]);
    let table = rusqlite::Connection::open(data.path().join("orders.db")).unwrap();
    table.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(shop.json("/stock"), left(10_000, 5_000));
}

#[test]
fn what_cannot_be_opened_is_named() {
    let data = tempdir().unwrap();
    let (folder, file) = (data.path(), data.path().join("file"));
    fs::write(&file, "").unwrap();
    let first = open(folder, &[]);
    let (folder, file) = (folder.to_str().unwrap(), file.to_str().unwrap());
    let any_port = "127.0.0.1:0";
    for (data, listen, more, cause) in [
        (folder, any_port, &[][..], "need --queue"),
        (folder, any_port, &["--queue", "mysql://x"], "scheme"),
        (folder, &first.address, &[], "cannot listen"),
        (file, any_port, &[], "cannot keep orders"),
    ] {
        let args = [&["--data", data, "--listen", listen], more].concat();
        let (status, log) = Example::spawn(&SHOP, &args).finish();
        assert!(status.code() == Some(1) && log.contains(cause), "{log}");
    }
}
