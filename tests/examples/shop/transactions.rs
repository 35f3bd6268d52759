//! An order and its timeout agree, whoever changes one and whatever fails.

use std::fs;
use std::time::Duration;

use duewheel::tasks::{Cancel, State};
use duewheel_support::example::Example;
use duewheel_support::wait::until;
use serde_json::json;
use tempfile::tempdir;

use super::{SHOP, database, left, open, timeouts};
use crate::service::{CANCELLED, HOUR_MS};

const HOUR: Duration = Duration::from_millis(HOUR_MS);

#[tokio::test]
async fn the_shop_and_its_queue_show_one_deadline() {
    let data = tempdir().unwrap();
    let mut shop = open(data.path(), &[]);
    let queue = timeouts(data.path()).await;
    assert_eq!(shop.create("A1", HOUR_MS), 201);
    let due = async || queue.status("A1").await.unwrap().unwrap().due;
    let first = due().await;
    assert_eq!(shop.extend("A1", HOUR_MS), 200);
    assert_eq!(due().await, first + HOUR);
    assert!(queue.postpone("A1", HOUR).await.unwrap());
    shop.assert_pending_for("A1", 3 * HOUR_MS);
    assert!(queue.reschedule("A1", Duration::ZERO).await.unwrap());
    assert!(shop.process.log.wait_for(CANCELLED).contains("A1"));

    assert_eq!(shop.create("B2", HOUR_MS), 201);
    assert_eq!(queue.cancel("B2").await.unwrap(), Cancel::Cancelled(()));
    assert_eq!(shop.order("B2")["remaining_ms"], json!(null));
    assert_eq!([shop.extend("B2", 1), shop.pay("B2")], [409, 200]);
    assert_eq!(shop.json("/stock"), left(9_999, 5_000));
}

#[tokio::test]
async fn a_write_that_fails_changes_neither_the_order_nor_its_timeout() {
    let data = tempdir().unwrap();
    let mut shop = open(data.path(), &[]);
    let (queue, tables) = (timeouts(data.path()).await, database(data.path()));
    assert_eq!(shop.create("A1", HOUR_MS), 201);
    // A deferred constraint fails the commit itself, after the call to the queue.
    let fail_commits = "
        CREATE TABLE never (id TEXT REFERENCES orders DEFERRABLE INITIALLY DEFERRED);
        CREATE TRIGGER a AFTER INSERT ON orders BEGIN INSERT INTO never VALUES (''); END;
        CREATE TRIGGER b AFTER UPDATE ON orders BEGIN INSERT INTO never VALUES (''); END;";
    tables.execute_batch(fail_commits).unwrap();
    assert_eq!([shop.create("B2", HOUR_MS), shop.pay("A1")], [503, 503]);
    assert_eq!(queue.status("B2").await.unwrap(), None);
    shop.assert_pending_for("A1", HOUR_MS);

    // While the expiry waits for its retry, the order is still overdue.
    assert!(queue.reschedule("A1", Duration::ZERO).await.unwrap());
    until(async || {
        let task = queue.status("A1").await.unwrap().unwrap();
        task.state == State::Waiting && task.last_error.is_some()
    })
    .await;
    assert_eq!([shop.pay("A1"), shop.extend("A1", HOUR_MS)], [410, 410]);
    assert_eq!(shop.order("A1")["remaining_ms"], 0);
    assert_eq!(shop.json("/stock"), left(9_999, 5_000));

    tables.execute_batch("DROP TRIGGER b").unwrap();
    assert!(shop.process.log.wait_for(CANCELLED).contains("A1"));
    assert_eq!(shop.json("/stock"), left(10_000, 5_000));
}

#[test]
fn orders_can_be_read_while_another_instance_writes() {
    let data = tempdir().unwrap();
    let shop = open(data.path(), &[]);
    assert_eq!(shop.create("A1", HOUR_MS), 201);
    let tables = database(data.path());
    tables.execute_batch("BEGIN IMMEDIATE").unwrap();
    shop.assert_pending_for("A1", HOUR_MS);
    assert_eq!(shop.json("/view")["stock"], 9_999);
}

#[test]
fn any_folder_opens_or_the_cause_is_named() {
    let parent = tempdir().unwrap();
    let (folder, file) = (parent.path().join("a b?c%20d"), parent.path().join("file"));
    fs::write(&file, "").unwrap();
    let first = open(&folder, &[]);
    assert_eq!(first.create("A1", HOUR_MS), 201);
    for (data, listen, cause) in [
        (&folder, &*first.address, "cannot listen"),
        (&file, "127.0.0.1:0", "cannot keep orders"),
    ] {
        let args = ["--data", data.to_str().unwrap(), "--listen", listen];
        let (status, log) = Example::spawn(&SHOP, &args).finish();
        assert!(status.code() == Some(1) && log.contains(cause), "{log}");
    }
}
