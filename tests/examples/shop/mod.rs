//! Drives the `shop` example as its users do: real processes, HTTP and signals.

mod crashes;
mod customer;
mod page;
mod routes;
mod transactions;
mod upgrade;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use duewheel::tasks::{Options, Store, TaskQueue};
use duewheel_support::example;
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::service::Service;

static SHOP: LazyLock<PathBuf> = LazyLock::new(|| example::build("shop"));

fn open(data: &Path, args: &[&str]) -> Service {
    Service::start(&SHOP, &[&["--data", data.to_str().unwrap()], args].concat())
}

fn database(data: &Path) -> Connection {
    Connection::open(data.join("orders.db")).unwrap()
}

/// The shop's queue, as an operator's tool reaches it.
async fn timeouts(data: &Path) -> TaskQueue<()> {
    let url = format!("sqlite:{}", data.join("orders.db").display());
    let store = Store::open(&url).await.unwrap();
    store
        .queue("unpaid-orders", Options::default())
        .await
        .unwrap()
}

fn left(stock: u64, coupons: u64) -> Value {
    json!({"stock": stock, "coupons": coupons})
}
