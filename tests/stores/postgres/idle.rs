//! What a store costs the server while it has nothing to do, and after it is gone.

use std::time::{Duration, Instant};

use duewheel::tasks::{Options, Store};
use duewheel_support::postgres_server::{Database, shared_server};
use duewheel_support::sleeper::next_lease;
use tokio::time::sleep;

use super::support::*;

#[tokio::test]
async fn an_idle_consumer_makes_no_claim_and_at_most_two_queries_a_second() {
    let database = installed_database().await;
    let name = &database.name;
    database.sql(&format!("alter database {name} set log_statement = 'all'"));
    let logged = |text: &str| {
        shared_server()
            .log()
            .matches(&format!("] {name} LOG:  {text}"))
            .count()
    };
    let queue = jobs(&database.url()).await;
    queue
        .add(task("later").after(Duration::from_secs(3600)))
        .await
        .unwrap();
    let consumer = tokio::spawn(next_lease(queue.consumer()));
    let [claims, looks] = ["work", "look"]
        .map(|name| move || logged(&format!("execute <unnamed>: select * from duewheel.{name}")));
    until_within(PATIENCE, async || looks() >= 4).await;

    let (started, before, claims_before) = (Instant::now(), logged(""), claims());
    sleep(Duration::from_secs(5)).await;
    // A look that the machine holds up leaves the queue to its own claims for a moment.
    assert!(claims_before > 0 && claims() <= claims_before + 2);
    let (queries, seconds) = (logged("") - before, started.elapsed().as_secs_f64());
    assert!(queries as f64 <= 2.0 * seconds, "{queries} in {seconds} s");
    assert!(!consumer.is_finished());
}

/// A store that has used every connection that it has for one queue.
async fn busy_store(database: &Database) -> (Store, Queue) {
    let store = Store::open(&database.url()).await.unwrap();
    let queue = store.queue("jobs", Options::default()).await.unwrap();
    assert_works(&queue, "a").await;
    assert_announced(&queue, &queue).await;
    until_within(PATIENCE, async || connections(database) == 4).await;
    (store, queue)
}

/// An idle connection would be closed after a minute anyway.
async fn assert_disconnects(database: &Database) {
    let started = Instant::now();
    until_within(PATIENCE, async || connections(database) == 0).await;
    assert!(started.elapsed() < Duration::from_secs(45));
}

#[tokio::test]
async fn dropping_a_store_closes_its_connections() {
    let database = Database::create();
    drop(busy_store(&database).await);
    assert_disconnects(&database).await;
}

#[tokio::test]
async fn closing_a_store_closes_its_connections_although_a_queue_lives() {
    let database = Database::create();
    let (store, queue) = busy_store(&database).await;
    store.close().await.unwrap();
    assert_disconnects(&database).await;
    assert!(queue.add(task("b")).await.unwrap_err().is_closed());
}
