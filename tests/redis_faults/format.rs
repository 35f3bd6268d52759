//! Keys that each format wrote still mean the same.

use std::{env, fs};

use duewheel::tasks::Store;

use crate::fixture::{act_on_every_state, read_additions, read_every_state, write_additions};
use crate::support::Redis;

pub const FORMAT_1: &[u8] = include_bytes!("../fixtures/redis-format-1.rdb");
const FORMAT_2: &[u8] = include_bytes!("../fixtures/redis-format-2.rdb");

pub async fn open_fixture(fixture: &[u8]) -> (Redis, Store) {
    let mut server = Redis::start("");
    fs::write(server.directory.path().join("dump.rdb"), fixture).unwrap();
    server.restart();
    let store = Store::open(&server.url()).await.unwrap();
    (server, store)
}

#[tokio::test]
async fn every_state_is_read() {
    for fixture in [FORMAT_1, FORMAT_2] {
        let (_server, store) = open_fixture(fixture).await;
        read_every_state(&store).await;
    }
    let (_server, store) = open_fixture(FORMAT_2).await;
    read_additions(&store).await;
}

#[tokio::test]
async fn every_state_is_acted_on() {
    for fixture in [FORMAT_1, FORMAT_2] {
        let (_server, store) = open_fixture(fixture).await;
        act_on_every_state(&store).await;
    }
}

/// `DUEWHEEL_SAVE_DUMP` names a file to keep the snapshot in, as the fixture of a new format.
#[tokio::test]
async fn an_upgraded_queue_survives_a_snapshot() {
    let (server, store) = open_fixture(FORMAT_1).await;
    for name in ["orders", "émails"] {
        store
            .queue::<String>(name, Default::default())
            .await
            .unwrap();
    }
    write_additions(&store).await;
    server.ask::<()>("SAVE");
    let snapshot = fs::read(server.directory.path().join("dump.rdb")).unwrap();
    if let Some(path) = env::var_os("DUEWHEEL_SAVE_DUMP") {
        fs::write(path, &snapshot).unwrap();
    }
    let (_server, store) = open_fixture(&snapshot).await;
    read_every_state(&store).await;
    read_additions(&store).await;
}
