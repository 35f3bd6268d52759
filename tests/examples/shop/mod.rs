//! Drives the `shop` example as its users do: real processes, HTTP and signals.

mod crashes;
mod customer;
mod page;
mod recovery;
mod routes;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use duewheel_support::example;
use serde_json::{Value, json};

use crate::service::Service;

static SHOP: LazyLock<PathBuf> = LazyLock::new(|| example::build("shop"));

fn open(data: &Path, args: &[&str]) -> Service {
    Service::start(&SHOP, &[&["--data", data.to_str().unwrap()], args].concat())
}

fn left(stock: u64, coupons: u64) -> Value {
    json!({"stock": stock, "coupons": coupons})
}
