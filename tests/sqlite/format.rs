//! A file that format 1 wrote still means the same.

use std::fs;

use duewheel::tasks::Store;

use crate::fixture::{act_on_every_state, read_every_state};
use crate::support::{Queue, Site, contents, contents_of, open};

async fn open_fixture() -> (Site, Store, Queue) {
    let site = Site::new();
    fs::write(site.file(), include_bytes!("../fixtures/format-1.db")).unwrap();
    let (store, queue) = open(&site.url()).await;
    (site, store, queue)
}

#[tokio::test]
async fn every_state_is_read() {
    let (_site, store, _) = open_fixture().await;
    read_every_state(&store).await;
}

#[tokio::test]
async fn every_state_is_acted_on() {
    let (site, store, queue) = open_fixture().await;
    act_on_every_state(&store).await;
    let before = contents(&queue).await;
    store.close().await.unwrap();
    assert_eq!(contents_of(&site.url()).await, before);
}
