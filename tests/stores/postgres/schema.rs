//! Installing the schema, and refusing one that is not ours.

use std::time::Duration;

use duewheel::Cancel;
use duewheel::postgres::SCHEMA_SQL;
use duewheel::tasks::{Error, Options, State, Store};
use duewheel_support::postgres_server::{Database, psql, shared_server};
use futures::future::try_join_all;

use super::support::*;

/// What `docs/postgres.md` tells the schema's owner to grant.
const GRANTS: [&str; 4] = [
    "usage on schema duewheel",
    "select on duewheel.format",
    "select, insert, update, delete on duewheel.tasks, duewheel.queues, duewheel.schedules, duewheel.claim_log,
        duewheel.groups, duewheel.group_members, duewheel.group_alarms, duewheel.workers",
    "usage on sequence duewheel.arrival",
];

/// Gives the name and the URL of a new role that has no rights.
fn create_role(database: &Database) -> (String, String) {
    let (name, port) = (&database.name, shared_server().port);
    let role = format!("{name}_app");
    database.sql(&format!("create role {role} login"));
    let url = format!("postgres://{role}@127.0.0.1:{port}/{name}");
    (role, url)
}

#[tokio::test]
async fn eight_instances_can_open_an_empty_database_together() {
    for isolation in ["read committed", "serializable"] {
        let database = Database::create();
        let (name, url) = (
            &database.name,
            format!("{}?timeout_ms=60000", database.url()),
        );
        database.sql(&format!(
            "alter database {name} set default_transaction_isolation = '{isolation}'"
        ));
        let stores = try_join_all((0..8).map(|_| Store::open(&url)))
            .await
            .unwrap();
        let queue = stores[7].queue("jobs", Options::default()).await.unwrap();
        assert_works(&queue, "a").await;
        assert_eq!(database.sql("select version from duewheel.format"), "2");
    }
}

#[tokio::test]
async fn a_role_without_ddl_rights_works_once_the_exported_sql_is_installed() {
    let database = Database::create();
    let (role, url) = create_role(&database);
    database.sql(&format!(
        "create schema shop; create table shop.tasks (id int); grant usage on schema shop to {role};
         alter role {role} set search_path = shop; revoke temporary on database {} from public",
        database.name
    ));
    assert_refused(&url, Error::is_denied, "SCHEMA_SQL").await;

    database.sql(SCHEMA_SQL);
    for grant in GRANTS {
        let is_refused = async {
            let queue = Store::open(&url)
                .await?
                .queue("jobs", Options::default())
                .await?;
            queue.add(task("a")).await
        };
        let error = is_refused.await.expect_err(grant);
        assert!(error.is_denied(), "without {grant}: {error}");
        database.sql(&format!("grant {grant} to {role}"));
    }

    let queue = jobs(&url).await;
    assert_works(&queue, "a").await;
    assert_eq!(queue.counts().await.unwrap().done, 1);
    assert_eq!(
        queue.list(State::Done, None, 10).await.unwrap().tasks.len(),
        1
    );
    queue
        .add(task("b").after(Duration::from_secs(3600)))
        .await
        .unwrap();
    assert_eq!(queue.cancel("b").await.unwrap(), Cancel::Cancelled(7));
    let add = "select duewheel.add('jobs', 'c', '7', delay => interval '1 hour')";
    assert_eq!(psql(&url, add), "new");
    assert_eq!(
        psql(&url, "select duewheel.cancel('jobs', 'c')"),
        "cancelled"
    );
    assert_announced(&queue, &queue).await;
}

#[tokio::test]
async fn a_role_that_owns_an_empty_schema_installs_into_it() {
    let database = Database::create();
    let (role, url) = create_role(&database);
    database.sql(&format!("create schema duewheel authorization {role}"));
    assert_works(&jobs(&url).await, "a").await;
}

#[tokio::test]
async fn a_newer_schema_is_refused_and_left_untouched() {
    let database = Database::create();
    let queue = jobs(&database.url()).await;
    queue.add(task("a")).await.unwrap();
    database.sql("update duewheel.format set version = 3");
    let before = database.dump();
    assert_refused(&database.url(), Error::is_incompatible, "format 3").await;
    // A store that is open finds out with its next connection, which a first claim needs.
    assert!(queue.claim().await.unwrap_err().is_incompatible());
    assert_eq!(database.dump(), before);
}

#[tokio::test]
async fn a_foreign_schema_is_refused_and_left_untouched() {
    let database = Database::create();
    for contents in [
        "create table duewheel.tasks as select 'theirs' as note",
        "create table duewheel.format as select 'A4' as paper",
        "create table duewheel.format as select 'one' as version",
        "create table duewheel.format (version int)",
        "create function duewheel.theirs() returns int language sql as 'select 1'",
    ] {
        database.sql(&format!(
            "drop schema if exists duewheel cascade; create schema duewheel; {contents}"
        ));
        let before = database.dump();
        assert_refused(&database.url(), Error::is_incompatible, "PostgreSQL").await;
        assert_eq!(database.dump(), before, "{contents}");
    }
}

#[tokio::test]
async fn a_database_that_cannot_hold_every_payload_is_refused() {
    let server = shared_server();
    for (name, encoding) in [("latin", "LATIN1"), ("unchecked", "SQL_ASCII")] {
        server.sql(&format!(
            "create database {name} encoding '{encoding}' template template0"
        ));
        assert_refused(&server.url_of(name), Error::is_incompatible, encoding).await;
    }
}
