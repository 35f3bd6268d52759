//! One store owns a file, and acknowledges only what the next owner will find.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use duewheel::tasks::Store;
use duewheel_support::child::{Role, say};
use rusqlite::{Connection, ErrorCode};

use super::support::{Site, contents_of, open, task, url};

#[tokio::test]
async fn a_second_process_is_refused_after_the_owner_has_copied_its_file() {
    let second = Role::declare("second", async |url| {
        let error = Store::open(&url).await.unwrap_err();
        assert!(error.is_unavailable(), "{error:?}");
        say(error.to_string());
    });
    let second = second.await;
    let (site, elsewhere) = (Site::new(), Site::new());
    let (store, queue) = open(&site.url()).await;
    queue.add(task("before")).await.unwrap();
    let [copy, soft, hard] = ["copy", "soft", "hard"].map(|name| elsewhere.directory().join(name));
    fs::copy(site.file(), copy).unwrap();
    symlink(site.file(), &soft).unwrap();
    fs::hard_link(site.file(), &hard).unwrap();

    for path in [site.file(), soft, hard] {
        let before = site.files();
        let refusal = second.spawn(&url(&path)).line();
        assert!(refusal.contains("in use by another process"), "{refusal}");
        assert!(site.files() == before, "a file was changed");
    }
    queue.add(task("after")).await.unwrap();
    store.close().await.unwrap();
    assert!(
        contents_of(&site.url())
            .await
            .keys()
            .eq(["after", "before"])
    );
}

/// Says whether SQLite's own lock, which is all that `sqlite3` heeds, is held.
async fn try_sqlites_lock(path: String) {
    let connection = Connection::open(path).unwrap();
    connection.busy_timeout(Duration::ZERO).unwrap();
    let error = connection.execute_batch("BEGIN EXCLUSIVE").err();
    match error.and_then(|error| error.sqlite_error_code()) {
        Some(ErrorCode::DatabaseBusy) => say("held"),
        other => say(format!("{other:?}")),
    }
}

#[tokio::test]
async fn further_opens_and_a_backup_leave_sqlites_lock_in_place() {
    let prober = Role::declare("prober", try_sqlites_lock).await;
    let (site, elsewhere) = (Site::new(), Site::new());
    let address = site.url();
    let racers = futures::future::join_all([(); 4].map(|()| Store::open(&address))).await;
    let winners: Vec<_> = racers.into_iter().flatten().collect();
    assert_eq!(winners.len(), 1);
    fs::hard_link(site.file(), elsewhere.file()).unwrap();
    assert!(
        Store::open(&elsewhere.url())
            .await
            .unwrap_err()
            .is_unavailable()
    );
    winners[0]
        .backup(elsewhere.directory().join("copy"))
        .await
        .unwrap();
    assert_eq!(prober.spawn(site.file().to_str().unwrap()).line(), "held");
}

#[tokio::test]
async fn refusing_the_programs_own_database_leaves_its_lock_in_place() {
    let prober = Role::declare("prober", try_sqlites_lock).await;
    let site = Site::new();
    let own = Connection::open(site.file()).unwrap();
    own.execute_batch("CREATE TABLE orders (id); BEGIN IMMEDIATE")
        .unwrap();
    assert!(
        Store::open(&site.url())
            .await
            .unwrap_err()
            .is_incompatible()
    );
    assert_eq!(prober.spawn(site.file().to_str().unwrap()).line(), "held");
}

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
        mishap(&site);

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
