//! The table and the queue disagree, one way at a time.

use std::fs;

use tempfile::tempdir;

use super::{SHOP, left, open};
use crate::example::Example;
use crate::redis_server::Redis;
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
    let table = rusqlite::Connection::open(data.path().join("orders.db")).unwrap();
    table
        .execute("UPDATE orders SET deadline_us = 0", [])
        .unwrap();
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
