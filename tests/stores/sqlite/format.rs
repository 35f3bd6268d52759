//! A file that each format wrote still means the same, and only a service upgrades one.

use std::{env, fs};

use duewheel::tasks::Store;
use duewheel_support::format::{
    act_on_every_state, read_additions, read_every_state, read_suspect, write_additions,
    write_suspect,
};

use super::support::{Queue, Site, contents, contents_of, open};

const FORMAT_1: &[u8] = include_bytes!("../../fixtures/format-1.db");
const FORMAT_2: &[u8] = include_bytes!("../../fixtures/format-2.db");
const FORMAT_3: &[u8] = include_bytes!("../../fixtures/format-3.db");

fn site_with(fixture: &[u8]) -> Site {
    let site = Site::new();
    fs::write(site.file(), fixture).unwrap();
    site
}

async fn open_fixture(fixture: &[u8]) -> (Site, Store, Queue) {
    let site = site_with(fixture);
    let (store, queue) = open(&site.url()).await;
    (site, store, queue)
}

#[tokio::test]
async fn every_state_is_read() {
    for fixture in [FORMAT_1, FORMAT_2, FORMAT_3] {
        let (_site, store, _) = open_fixture(fixture).await;
        read_every_state(&store).await;
    }
    for fixture in [FORMAT_2, FORMAT_3] {
        read_additions(&open_fixture(fixture).await.1).await;
    }
    read_suspect(&open_fixture(FORMAT_3).await.1).await;
}

#[tokio::test]
async fn every_state_is_acted_on() {
    for fixture in [FORMAT_1, FORMAT_2, FORMAT_3] {
        let (site, store, queue) = open_fixture(fixture).await;
        act_on_every_state(&store).await;
        let before = contents(&queue).await;
        store.close().await.unwrap();
        assert_eq!(contents_of(&site.url()).await, before);
    }
}

/// `DUEWHEEL_SAVE_DUMP` names a file to keep the backup in, as the fixture of a new format.
#[tokio::test]
async fn an_upgraded_file_survives_a_backup() {
    let (site, store, _) = open_fixture(FORMAT_1).await;
    assert_eq!(store.queues().await.unwrap(), ["orders", "émails"]);
    write_additions(&store).await;
    write_suspect(&store).await;
    let copy = site.directory().join("copy.db");
    store.backup(&copy).await.unwrap();
    if let Some(path) = env::var_os("DUEWHEEL_SAVE_DUMP") {
        fs::copy(&copy, path).unwrap();
    }
    let (_site, store, _) = open_fixture(&fs::read(copy).unwrap()).await;
    read_every_state(&store).await;
    read_additions(&store).await;
    read_suspect(&store).await;
}

#[tokio::test]
async fn a_crash_right_after_the_upgrade_loses_nothing() {
    for fixture in [FORMAT_1, FORMAT_2] {
        let (site, _store, _) = open_fixture(fixture).await;
        let crashed = site.copy();
        read_every_state(&Store::open(&crashed.url()).await.unwrap()).await;
    }
}

#[tokio::test]
async fn looking_upgrades_nothing_and_creates_nothing() {
    for fixture in [FORMAT_1, FORMAT_2] {
        let site = site_with(fixture);
        let before = site.files();
        let error = Store::open_existing(&site.url()).await.unwrap_err();
        assert!(
            error.is_incompatible() && error.to_string().contains("Store::open"),
            "{error}"
        );
        assert_eq!(site.files(), before);
    }

    let empty = Site::new();
    let error = Store::open_existing(&empty.url()).await.unwrap_err();
    assert!(
        error.is_invalid_input() && error.to_string().contains("shop.db"),
        "{error}"
    );
    assert_eq!(empty.names(), [""; 0]);
}
