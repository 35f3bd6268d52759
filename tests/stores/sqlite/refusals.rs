//! What cannot be opened is refused with its cause, and left exactly as it was.

use std::fs;

use duewheel::tasks::{Error, Store};
use rusqlite::Connection;

use super::support::{Site, open, task, url};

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
    let newer = altered(&site, "UPDATE duewheel_format SET version = 4").await;
    let cause = "in format 4, and this duewheel reads formats up to 3";
    // Here only the log says so.
    assert_incompatible(&site.copy(), cause).await;
    drop(newer);
    assert_incompatible(&site, cause).await;
}

#[tokio::test]
async fn a_file_that_a_later_release_upgrades_while_it_is_open() {
    let site = Site::new();
    let (_store, queue) = open(&site.url()).await;
    let later = site.connect();
    later
        .execute_batch("UPDATE duewheel_format SET version = 4")
        .unwrap();
    assert!(queue.add(task("a")).await.unwrap_err().is_incompatible());
    assert!(
        queue
            .blocking_add_in(&later, task("a"))
            .unwrap_err()
            .is_incompatible()
    );
}

#[tokio::test]
async fn an_old_file_with_a_damaged_row() {
    let site = Site::new();
    fs::write(site.file(), include_bytes!("../../fixtures/format-2.db")).unwrap();
    let damage =
        "PRAGMA journal_mode = WAL; UPDATE tasks SET state = 'asleep' WHERE id = 'waiting'";
    site.connect().execute_batch(damage).unwrap();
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
        (
            format!("sqlite:{path}?mode=ro"),
            "the parameters are timeout_ms",
        ),
        (format!("sqlite:{path}?timeout_ms=0"), "timeout_ms"),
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
