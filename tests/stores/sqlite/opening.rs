//! Naming a file, and letting go of it.

use std::time::Duration;
use std::{env, fs};

use duewheel_support::child::{Role, say};
use duewheel_support::wait::{PATIENCE, until_within};
use rusqlite::Connection;

use super::support::{Site, contents_of, open, task};

/// Each URL, and the file that it names. `DIR` stands for the working directory.
const SPELLINGS: [(&str, &str); 11] = [
    ("sqlite:a.db", "a.db"),
    ("sqlite://b.db", "b.db"),
    ("sqlite:./c.db", "c.db"),
    ("sqlite:DIR/d.db", "d.db"),
    ("sqlite://DIR/e.db", "e.db"),
    ("sqlite:f shop.db", "f shop.db"),
    ("sqlite://DIR/g%20caf%C3%A9%3F.db", "g café?.db"),
    ("sqlite://h.db?mode=rwc", "h.db"),
    ("SQLite:i.db", "i.db"),
    ("sqlite:j 100%.db", "j 100%.db"),
    ("sqlite:./file:k.db", "file:k.db"),
];

#[tokio::test]
async fn each_spelling_names_its_file() {
    // The working directory belongs to the whole process.
    let speller = Role::declare("speller", async |directory| {
        env::set_current_dir(&directory).unwrap();
        for (url, name) in SPELLINGS {
            let (store, queue) = open(&url.replace("DIR", &directory)).await;
            queue.add(task(name)).await.unwrap();
            store.close().await.unwrap();
        }
        say("finished");
    });
    let speller = speller.await;
    let site = Site::new();
    let mut child = speller.spawn(site.directory().to_str().unwrap());
    assert_eq!(child.line(), "finished");
    assert_eq!(site.names().len(), SPELLINGS.len());
    for (_, name) in SPELLINGS {
        fs::rename(site.directory().join(name), site.file()).unwrap();
        assert!(contents_of(&site.url()).await.keys().eq([name]));
    }
}

#[tokio::test]
async fn an_empty_file_becomes_a_store() {
    let site = Site::new();
    fs::write(site.file(), "").unwrap();
    let (store, queue) = open(&site.url()).await;
    queue.add(task("a")).await.unwrap();
    store.close().await.unwrap();
    assert!(contents_of(&site.url()).await.keys().eq(["a"]));
}

#[tokio::test]
async fn close_releases_the_file_at_once_although_handles_remain() {
    let site = Site::new();
    let (store, queue) = open(&site.url()).await;
    queue.add(task("a")).await.unwrap();
    let lease = queue.claim().await.unwrap().unwrap();
    store.clone().close().await.unwrap();

    assert_eq!(site.names(), ["shop.db"]);
    let other = Connection::open(site.file()).unwrap();
    other.busy_timeout(Duration::ZERO).unwrap();
    other.execute_batch("BEGIN EXCLUSIVE; COMMIT").unwrap();
    assert!(lease.ack().await.unwrap_err().is_closed());
}

#[tokio::test]
async fn dropping_the_last_handle_releases_the_file() {
    let site = Site::new();
    let (store, queue) = open(&site.url()).await;
    queue.add(task("a")).await.unwrap();
    let lease = queue.claim().await.unwrap().unwrap();
    drop((store, queue));
    lease.ack().await.unwrap();
    drop(lease);

    until_within(PATIENCE, async || site.names() == ["shop.db"]).await;
}
