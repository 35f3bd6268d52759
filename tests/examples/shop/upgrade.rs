//! A folder that release 0.2 left.

use std::fs;
use std::path::Path;

use duewheel_support::example::Example;
use duewheel_support::wait::{until, wait_until};
use rusqlite::Connection;
use serde_json::json;
use tempfile::{TempDir, tempdir};

use super::{SHOP, database, left, open, timeouts};
use crate::service::{HOUR_MS, Service};

/// It has 7 items and 3 coupons left, and its pending orders hold 6 and 1 more.
fn old_folder() -> (TempDir, Connection) {
    let data = tempdir().unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/shop-0.2/orders.sql");
    let tables = database(data.path());
    (tables.execute_batch(&fs::read_to_string(fixture).unwrap())).unwrap();
    (data, tables)
}

#[test]
fn every_pending_order_keeps_its_deadline_whatever_the_old_queue_held() {
    let (data, tables) = old_folder();
    let old_queue = data.path().join("timeouts.db");
    fs::write(&old_queue, "not even a database").unwrap();
    let shop = open(data.path(), &["--stock", "99"]);
    wait_until("the overdue order is cancelled", || {
        shop.order("overdue")["status"] == "cancelled"
    });
    assert_eq!(shop.json("/stock"), left(10, 4));
    shop.assert_pending_for("waiting", HOUR_MS);
    assert_eq!(shop.extend("extended", HOUR_MS), 200);
    shop.assert_pending_for("extended", 3 * HOUR_MS);
    let payments = ["waiting", "paid", "cancelled", "overdue"].map(|id| shop.pay(id));
    assert_eq!(payments, [200, 200, 410, 410]);
    assert_eq!(
        [shop.create("new", HOUR_MS), shop.create("paid", 1)],
        [201, 409]
    );
    drop(shop);

    let shop = open(data.path(), &[]);
    let view = shop.json("/view");
    let ids = (view["orders"].as_array().unwrap().iter()).map(|order| &order["id"]);
    assert_eq!(
        json!(Vec::from_iter(ids)),
        json!(["new", "extended", "waiting", "overdue", "cancelled", "paid"])
    );
    assert_eq!(shop.json("/stock"), left(9, 4));
    assert!(old_queue.exists());
    let old_payment = "UPDATE orders SET status = 'paid' WHERE deadline_us > 0";
    let refusal = tables.execute(old_payment, []).unwrap_err().to_string();
    assert!(refusal.contains("no such column"), "{refusal}");
}

#[tokio::test]
async fn an_upgrade_that_is_killed_is_done_once_by_two_instances_that_start_together() {
    let (data, tables) = old_folder();
    let many = "INSERT INTO orders
        WITH RECURSIVE numbers(n) AS (SELECT 1 UNION SELECT n + 1 FROM numbers LIMIT 1000)
        SELECT n, 'pending', (n > 20) * (unixepoch() + 3600) * 1000000, 1, NULL FROM numbers";
    tables.execute(many, []).unwrap();
    let args = [
        "--data",
        data.path().to_str().unwrap(),
        "--listen",
        "127.0.0.1:0",
    ];
    Example::spawn(&SHOP, &args).log.wait_for("upgrading");

    let shops: [Service; 2] = std::thread::scope(|threads| {
        let starting = [(); 2].map(|()| threads.spawn(|| open(data.path(), &[])));
        starting.map(|thread| thread.join().unwrap())
    });
    let queue = timeouts(data.path()).await;
    until(async || queue.counts().await.unwrap().done == 21).await;
    assert_eq!(queue.counts().await.unwrap().waiting, 982);
    for shop in shops {
        assert_eq!(shop.json("/stock"), left(30, 4));
        shop.assert_pending_for("1000", HOUR_MS);
    }
}
