//! Databases that are published, restored in part, or copied.

use std::process::Command;

use duewheel::tasks::{Options, Schedule, State, Store};
use duewheel_support::postgres_server::{Database, program};
use duewheel_support::tasks::{FAR, drain, numbered, past};

use super::support::*;

fn restored(from: &Database, part: &str, into: &Database) {
    let dump = Command::new(program("pg_dump"))
        .args([part, "--inserts", &from.url()])
        .output();
    let dump = String::from_utf8(dump.unwrap().stdout).unwrap();
    // Logical replication carries no sequence. The lines with a backslash are only for psql.
    let lines = dump
        .lines()
        .filter(|line| !line.starts_with("SELECT pg_catalog.setval") && !line.starts_with('\\'));
    into.sql(&Vec::from_iter(lines).join("\n"));
}

#[tokio::test]
async fn every_table_can_be_changed_while_it_is_published() {
    let database = installed_database().await;
    database.sql("create publication everything for all tables");
    let store = Store::open(&database.url()).await.unwrap();
    let options = Options::default().rate_limit(10, FAR);
    let queue: Queue = store.queue("jobs", options).await.unwrap();
    queue.pause().await.unwrap();
    queue.resume().await.unwrap();
    assert_works(&queue, "a").await;
    queue.add(task("b").group("g")).await.unwrap();
    queue.claim().await.unwrap().unwrap().ack().await.unwrap();
    queue
        .schedule("daily", Schedule::every(FAR), 7)
        .await
        .unwrap();
    assert!(store.delete_queue("jobs").await.unwrap());
    assert!(store.queues().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_restore_of_the_schema_alone_opens_empty() {
    let format_1 = Database::create();
    format_1.sql(include_str!("../../fixtures/postgres-format-1.sql"));
    for source in [format_1, installed_database().await] {
        let database = Database::create();
        restored(&source, "--schema-only", &database);
        let store = Store::open(&database.url()).await.unwrap();
        assert!(store.queues().await.unwrap().is_empty());
        assert_works(&jobs(&database.url()).await, "a").await;
        assert_eq!(database.sql("select version from duewheel.format"), "2");
    }
}

#[tokio::test]
async fn rows_that_come_without_their_sequence_keep_their_order_and_can_be_deleted() {
    let (source, database) = (Database::create(), Database::create());
    let old = numbered(30).map(|task| task.at(past(1)).group("g"));
    jobs(&source.url()).await.add_all(old).await.unwrap();
    restored(&source, "--schema-only", &database);
    restored(&source, "--data-only", &database);

    let queue = jobs(&database.url()).await;
    queue.add(task("new").at(past(1))).await.unwrap();
    let listed = queue.list(State::Due, None, 100).await.unwrap().tasks;
    assert_eq!((listed.len(), &*listed[30].id), (31, "new"));

    database.sql("alter sequence duewheel.arrival restart");
    let store = Store::open(&database.url()).await.unwrap();
    assert!(store.delete_queue("jobs").await.unwrap());
    assert!(drain(&queue).await.is_empty());
}

#[tokio::test]
async fn older_functions_are_replaced_by_a_service_and_newer_ones_are_left() {
    let database = installed_database().await;
    for (found, left) in [(0, "1"), (99, "99")] {
        database.sql(&format!(
            "create or replace function duewheel.functions_version() returns int language sql as 'select {found}'"
        ));
        assert_eq!(
            Store::open_existing(&database.url()).await.is_ok(),
            found > 0
        );
        assert_works(&jobs(&database.url()).await, left).await;
        assert_eq!(database.sql("select duewheel.functions_version()"), left);
    }
}
