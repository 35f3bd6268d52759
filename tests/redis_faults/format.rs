//! Keys that format 1 wrote still mean the same.

use std::fs;

use duewheel::tasks::Store;

use crate::fixture::{act_on_every_state, read_every_state};
use crate::support::Redis;

async fn open_fixture() -> (Redis, Store) {
    let mut server = Redis::start("");
    let fixture = include_bytes!("../fixtures/redis-format-1.rdb");
    fs::write(server.directory.path().join("dump.rdb"), fixture).unwrap();
    server.restart();
    let store = Store::open(&server.url()).await.unwrap();
    (server, store)
}

#[tokio::test]
async fn every_state_is_read() {
    let (_server, store) = open_fixture().await;
    read_every_state(&store).await;
}

#[tokio::test]
async fn every_state_is_acted_on() {
    let (_server, store) = open_fixture().await;
    act_on_every_state(&store).await;
}
