//! Listing, deleting and copying queues, as the server sees it.

use duewheel::tasks::Store;
use redis::InfoDict;

use super::support::*;

#[tokio::test]
async fn a_store_lists_only_its_own_queues_among_many_keys() {
    let server = Redis::start("enable-debug-command yes");
    server.ask::<()>("DEBUG POPULATE 20000");
    server.ask::<()>("SET duewheel:{string}:meta x");
    let names = ["a b", "a*", "{x}:meta"];
    let stores = ["", "/1", "?prefix=due*"].map(|rest| format!("{}{rest}", server.url()));
    for (url, name) in stores.iter().zip(names) {
        let store = Store::open(url).await.unwrap();
        add(&store.queue(name, lasting()).await.unwrap(), task("a")).await;
    }
    for (url, name) in stores.iter().zip(names) {
        let store = Store::open_existing(url).await.unwrap();
        assert_eq!(store.queues().await.unwrap(), [name]);
    }
}

#[tokio::test]
async fn deleting_a_queue_leaves_no_key() {
    let server = Redis::start("");
    let store = Store::open(&server.url()).await.unwrap();
    let queue = store.queue("jobs", lasting()).await.unwrap();
    put_in_every_state(&queue).await;
    queue.pause().await.unwrap();
    assert!(store.delete_queue("jobs").await.unwrap());
    assert_eq!(server.ask::<u32>("DBSIZE"), 0);
}

#[tokio::test]
async fn copying_many_queues_takes_few_connections_and_leaves_the_source_as_it_was() {
    let server = Redis::start("");
    let original = Store::open("memory:").await.unwrap();
    for number in 0..200 {
        put_in_every_state(
            &original
                .queue(&number.to_string(), lasting())
                .await
                .unwrap(),
        )
        .await;
    }
    let connections = || {
        server
            .ask::<InfoDict>("INFO stats")
            .get::<u32>("total_connections_received")
            .unwrap()
    };
    let (store, before) = (Store::open(&server.url()).await.unwrap(), connections());
    assert_eq!(original.copy_to(&store).await.unwrap(), 1_000);
    assert!(connections() - before < 50);

    let changes = || {
        server
            .ask::<InfoDict>("INFO persistence")
            .get::<u64>("rdb_changes_since_last_save")
            .unwrap()
    };
    let (before, back) = (changes(), Store::open("memory:").await.unwrap());
    assert_eq!(store.copy_to(&back).await.unwrap(), 1_000);
    assert_eq!(changes(), before);
}
