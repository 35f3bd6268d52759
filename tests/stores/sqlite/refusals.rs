//! What cannot be opened is refused with its cause, and left exactly as it was.

use std::fs;
use std::future::pending;

use duewheel::tasks::{Error, Store};
use duewheel_support::child::{Role, say};
use rusqlite::Connection;

use super::support::{Site, contents_of, open, task, url};

const FOREIGN: &str = "another application's";
const IN_USE: &str = "in use by another process";

async fn assert_refused(site: &Site, url: &str, kind: fn(&Error) -> bool, cause: &str) {
    let before = site.files();
    let error = Store::open(url).await.unwrap_err();
    assert!(kind(&error), "{error:?}");
    assert!(error.to_string().contains(cause), "{error}");
    assert!(site.names().iter().eq(before.keys()), "{:?}", site.names());
    assert!(site.files() == before, "a file was changed");
}

async fn assert_incompatible(site: &Site, cause: &str) {
    assert_refused(site, &site.url(), Error::is_incompatible, cause).await;
}

fn foreign_database(site: &Site, journal_mode: &str) -> Connection {
    let connection = Connection::open(site.file()).unwrap();
    let sql = format!(
        "PRAGMA journal_mode = {journal_mode};
         CREATE TABLE tasks (title TEXT); INSERT INTO tasks VALUES ('buy milk');"
    );
    connection.execute_batch(&sql).unwrap();
    connection
}

/// One of our files, with one task, after `sql` has run on it.
async fn altered(site: &Site, sql: &str) -> Connection {
    let (store, queue) = open(&site.url()).await;
    queue.add(task("a")).await.unwrap();
    store.close().await.unwrap();
    let connection = Connection::open(site.file()).unwrap();
    connection.execute_batch(sql).unwrap();
    connection
}

#[tokio::test]
async fn a_file_that_another_process_holds() {
    let holder = Role::declare("holder", async |url| {
        let (_store, _queue) = open(&url).await;
        // Closing any descriptor of a file can drop the whole process's lock on it.
        Store::open(&url).await.unwrap_err();
        say("holding");
        pending().await
    });
    let holder = holder.await;
    let site = Site::new();
    // The holder of a file that exists already has nothing to write.
    drop(altered(&site, "").await);
    let mut child = holder.spawn(&site.url());
    assert_eq!(child.line(), "holding");
    assert_refused(&site, &site.url(), Error::is_unavailable, IN_USE).await;
    child.kill();
    assert!(contents_of(&site.url()).await.keys().eq(["a"]));
}

#[tokio::test]
async fn a_file_that_this_process_holds() {
    let site = Site::new();
    let (store, queue) = open(&site.url()).await;
    assert_refused(&site, &site.url(), Error::is_unavailable, IN_USE).await;
    queue.add(task("a")).await.unwrap();
    store.close().await.unwrap();
    assert!(contents_of(&site.url()).await.keys().eq(["a"]));
}

#[tokio::test]
async fn a_foreign_database_in_any_journal_mode() {
    for mode in ["DELETE", "PERSIST", "TRUNCATE", "WAL"] {
        let site = Site::new();
        drop(foreign_database(&site, mode));
        assert_incompatible(&site, FOREIGN).await;
    }
}

#[tokio::test]
async fn a_foreign_database_with_a_leftover_log() {
    let site = Site::new();
    let _owner = foreign_database(&site, "WAL");
    let crashed = site.copy();
    assert_eq!(crashed.names(), ["shop.db", "shop.db-shm", "shop.db-wal"]);
    assert_incompatible(&crashed, FOREIGN).await;
    fs::remove_file(crashed.directory().join("shop.db-shm")).unwrap();
    assert_incompatible(&crashed, FOREIGN).await;
}

/// Its files in the middle of a transaction that has outgrown the cache.
fn crash_in_transaction(site: &Site, connection: &Connection) -> Site {
    let sql = "PRAGMA journal_mode = DELETE; PRAGMA cache_size = 1;
               BEGIN; CREATE TABLE scratch AS SELECT zeroblob(200000);";
    connection.execute_batch(sql).unwrap();
    let crashed = site.copy();
    assert_eq!(crashed.names(), ["shop.db", "shop.db-journal"]);
    crashed
}

#[tokio::test]
async fn a_foreign_database_with_a_leftover_journal() {
    let site = Site::new();
    let crashed = crash_in_transaction(&site, &foreign_database(&site, "DELETE"));
    assert_incompatible(&crashed, FOREIGN).await;
}

#[tokio::test]
async fn our_own_leftover_journal_is_no_reason_to_refuse() {
    let site = Site::new();
    let crashed = crash_in_transaction(&site, &altered(&site, "").await);
    assert!(contents_of(&crashed.url()).await.keys().eq(["a"]));
}

#[cfg(unix)]
#[tokio::test]
async fn a_foreign_database_with_a_leftover_log_behind_a_link() {
    let (site, elsewhere) = (Site::new(), Site::new());
    let _owner = foreign_database(&site, "WAL");
    let crashed = site.copy();
    std::os::unix::fs::symlink(crashed.file(), elsewhere.file()).unwrap();
    assert_refused(&crashed, &elsewhere.url(), Error::is_incompatible, FOREIGN).await;
}

#[tokio::test]
async fn a_file_that_is_no_database() {
    for text in ["\n", "S", "ab", &"order,total\n".repeat(1_000)] {
        let site = Site::new();
        fs::write(site.file(), text).unwrap();
        assert_incompatible(&site, "shop.db is not a database").await;
    }
}

#[tokio::test]
async fn a_newer_format() {
    let site = Site::new();
    let newer = altered(&site, "PRAGMA user_version = 4").await;
    let cause = "format 4, newer than format 3";
    // Here only the log says so.
    assert_incompatible(&site.copy(), cause).await;
    drop(newer);
    assert_incompatible(&site, cause).await;
}

#[tokio::test]
async fn a_damaged_row() {
    let site = Site::new();
    let damager = altered(&site, "UPDATE tasks SET state = 'asleep'").await;
    assert_incompatible(&site.copy(), "is damaged").await;
    drop(damager);
    assert_incompatible(&site, "is damaged").await;
}

#[tokio::test]
async fn a_missing_directory_and_a_directory() {
    let site = Site::new();
    let missing = url(&site.directory().join("data/shop.db"));
    let invalid = Error::is_invalid_input;
    assert_refused(&site, &missing, invalid, "data does not exist").await;
    assert_refused(&site, &url(site.directory()), invalid, "is a directory").await;
}

#[tokio::test]
async fn a_url_that_names_no_file_of_ours() {
    let site = Site::new();
    let path = site.file().display().to_string();
    for (url, cause) in [
        (format!("sqlite3:{path}"), "unknown URL scheme \"sqlite3\""),
        (format!("sqlite:{path}?mode=ro"), "no parameters"),
        (format!("sqlite:{path}%FF"), "bad path"),
        (format!("sqlite:{path}%00"), "bad path"),
        (format!("sqlite:file:{path}"), "not a `file:` URI"),
        (format!("sqlite://file%3A{path}"), "not a `file:` URI"),
        ("sqlite:%3Amemory%3A".to_owned(), "`memory:`"),
        ("sqlite:".to_owned(), "needs the path"),
        ("sqlite::memory:".to_owned(), "`memory:`"),
    ] {
        assert_refused(&site, &url, Error::is_invalid_input, cause).await;
    }
}
