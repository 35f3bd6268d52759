//! Drives the `shop` example as its users do: real processes, HTTP and signals.
//! `shop_page.rs` drives its page.

#![cfg(all(unix, feature = "sqlite", feature = "redis"))]

#[path = "../support/example.rs"]
mod example;
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/redis_server.rs"]
mod redis_server;
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../support/server.rs"]
mod server;
#[path = "../support/service.rs"]
mod service;

mod crashes;
mod recovery;
mod routes;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::{Value, json};
use service::Service;

static SHOP: LazyLock<PathBuf> = LazyLock::new(|| example::build("shop"));

fn open(data: &Path, args: &[&str]) -> Service {
    Service::start(&SHOP, &[&["--data", data.to_str().unwrap()], args].concat())
}

fn left(stock: u64, coupons: u64) -> Value {
    json!({"stock": stock, "coupons": coupons})
}
