//! Keys that each format wrote still mean the same.

use std::{env, fs};

use duewheel::tasks::Store;
use duewheel_support::format::{
    act_on_every_state, read_additions, read_every_state, read_suspect, write_additions,
    write_suspect,
};

use super::support::Redis;

pub const FORMAT_1: &[u8] = include_bytes!("../../fixtures/redis-format-1.rdb");
const FORMAT_2: &[u8] = include_bytes!("../../fixtures/redis-format-2.rdb");
const FORMAT_3: &[u8] = include_bytes!("../../fixtures/redis-format-3.rdb");

pub async fn open_fixture(fixture: &[u8]) -> (Redis, Store) {
    let server = Redis::start_from(fixture);
    let store = Store::open(&server.url()).await.unwrap();
    (server, store)
}

#[tokio::test]
async fn every_state_is_read() {
    for fixture in [FORMAT_1, FORMAT_2, FORMAT_3] {
        let (_server, store) = open_fixture(fixture).await;
        read_every_state(&store).await;
    }
    for fixture in [FORMAT_2, FORMAT_3] {
        let (_server, store) = open_fixture(fixture).await;
        read_additions(&store).await;
    }
    let (_server, store) = open_fixture(FORMAT_3).await;
    read_suspect(&store).await;
}

#[tokio::test]
async fn a_service_raises_format_2_and_a_tool_does_not() {
    let (server, service) = open_fixture(FORMAT_2).await;
    let format = || server.ask::<u32>("HGET duewheel:{orders}:meta format");
    let tool = Store::open_existing(&server.url()).await.unwrap();
    let refused = tool.queue::<String>("orders", Default::default()).await;
    assert!(refused.unwrap_err().is_incompatible() && format() == 2);
    let opened = service.queue::<String>("orders", Default::default()).await;
    assert!(opened.is_ok() && format() == 3);
}

#[tokio::test]
async fn every_state_is_acted_on() {
    for fixture in [FORMAT_1, FORMAT_2, FORMAT_3] {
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
    write_suspect(&store).await;
    server.ask::<()>("SAVE");
    let snapshot = fs::read(server.directory.path().join("dump.rdb")).unwrap();
    if let Some(path) = env::var_os("DUEWHEEL_SAVE_DUMP") {
        fs::write(path, &snapshot).unwrap();
    }
    let (_server, store) = open_fixture(&snapshot).await;
    read_every_state(&store).await;
    read_additions(&store).await;
    read_suspect(&store).await;
}
