//! A store acknowledges only what the next opening will find.

use std::fs;

use super::support::{Site, contents_of, open, task};

#[tokio::test]
async fn nothing_is_acknowledged_once_the_file_is_gone() {
    let mishaps: [fn(&Site); 4] = [
        |site| fs::remove_file(site.file()).unwrap(),
        |site| fs::remove_dir_all(site.directory()).unwrap(),
        |site| fs::rename(site.file(), site.directory().join("moved")).unwrap(),
        |site| fs::rename(site.copy().file(), site.file()).unwrap(),
    ];
    for mishap in mishaps {
        let (site, vault) = (Site::new(), Site::new());
        let (store, queue) = open(&site.url()).await;
        queue.add(task("before")).await.unwrap();
        let own = site.connect();
        mishap(&site);

        let error = queue.blocking_add_in(&own, task("after")).unwrap_err();
        assert!(error.is_unavailable(), "{error:?}");
        for id in ["after", "before"] {
            let error = queue.add(task(id)).await.unwrap_err();
            assert!(error.is_unavailable(), "{error:?}");
            assert!(error.to_string().contains("shop.db was deleted"), "{error}");
        }
        store.backup(vault.file()).await.unwrap();
        assert!(store.close().await.unwrap_err().is_unavailable());
        assert!(contents_of(&vault.url()).await.keys().eq(["before"]));
    }
}

#[tokio::test]
async fn nothing_is_acknowledged_once_the_log_is_gone_and_close_saves_the_rest() {
    let site = Site::new();
    let (store, queue) = open(&site.url()).await;
    queue.add(task("before")).await.unwrap();
    fs::remove_file(site.directory().join("shop.db-wal")).unwrap();
    let error = queue.add(task("after")).await.unwrap_err();
    assert!(error.to_string().contains("-wal was deleted"), "{error}");
    store.close().await.unwrap();
    assert!(contents_of(&site.url()).await.keys().eq(["before"]));
}

#[tokio::test]
async fn a_file_that_is_moved_back_works_again() {
    let site = Site::new();
    let (store, queue) = open(&site.url()).await;
    let moved = site.directory().join("moved");
    fs::rename(site.file(), &moved).unwrap();
    queue.add(task("refused")).await.unwrap_err();
    fs::rename(moved, site.file()).unwrap();
    queue.add(task("kept")).await.unwrap();
    store.close().await.unwrap();
    assert!(contents_of(&site.url()).await.keys().eq(["kept"]));
}
