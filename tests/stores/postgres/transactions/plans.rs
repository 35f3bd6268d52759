//! The work that calls cost the server, counted in pages so that no test depends on timing.

use duewheel::tasks::{Options, Store};
use duewheel_support::postgres_server::Database;
use futures::future::try_join_all;

use super::support::*;

/// Opens a store, runs `calls`, and gives the pages of the table and its indexes that were read.
async fn pages_read(database: &Database, calls: impl AsyncFnOnce(&Queue)) -> u64 {
    // A session reports its counts when it ends.
    let pages = async || {
        let others = "select count(*) from pg_stat_activity
            where datname = current_database() and application_name = 'counted'";
        until_within(PATIENCE, async || database.sql(others) == "0").await;
        // Before PostgreSQL 15 the counts pass through another process, in order. Once it shows
        // this later insert, it has them all.
        database.sql("create table if not exists marks (); insert into marks default values");
        let shown = "select pg_stat_get_tuples_inserted('marks'::regclass) = count(*) from marks";
        until_within(PATIENCE, async || database.sql(shown) == "t").await;
        let sql = "select heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read
            from pg_statio_user_tables where relname = 'tasks'";
        database.sql(sql).parse::<u64>().unwrap()
    };
    let before = pages().await;
    let url = format!(
        "{}?application_name=counted&timeout_ms=60000",
        database.url()
    );
    let store = Store::open(&url).await.unwrap();
    calls(
        &store
            .queue("jobs", Options::default().lease(HOUR))
            .await
            .unwrap(),
    )
    .await;
    store.close().await.unwrap();
    pages().await - before
}

async fn database_without_autovacuum() -> Database {
    let database = Database::create();
    Store::open(&database.url())
        .await
        .unwrap()
        .close()
        .await
        .unwrap();
    database.sql("alter table duewheel.tasks set (autovacuum_enabled = off)");
    database
}

/// Due tasks, written directly since that is much quicker.
pub fn fill(database: &Database, rows: usize) {
    database.sql(&format!(
        "insert into duewheel.tasks
           (queue_key, queue, id, state, lane, at_ms, due_ms, arrival, attempts, fell_due, priority, version, payload)
         select duewheel.queue_key('jobs'), 'jobs', n::text::bytea, 'waiting', 255, n, n, n, 0, false, 0, 0, '7'
         from generate_series(1, {rows}) n"
    ));
}

#[tokio::test]
async fn statistics_from_an_empty_table_cause_no_scan_and_no_claim_beyond_its_limit() {
    let database = database_without_autovacuum().await;
    database.sql("vacuum analyze duewheel.tasks");
    fill(&database, 100_000);
    let table_pages = database.sql("select pg_relation_size('duewheel.tasks') / 8192");
    let pages = pages_read(&database, async |queue| {
        queue
            .add_all(["a", "b", "50000"].map(|id| task(id).after(HOUR)))
            .await
            .unwrap();
        try_join_all(["a", "b", "60000"].map(|id| queue.cancel(id)))
            .await
            .unwrap();
        let leases = try_join_all([(); 3].map(|()| queue.claim())).await.unwrap();
        try_join_all(leases.iter().flatten().map(|lease| lease.renew()))
            .await
            .unwrap();
        try_join_all(leases.iter().flatten().map(|lease| lease.ack()))
            .await
            .unwrap();
    })
    .await;
    assert!(
        (1..table_pages.parse::<u64>().unwrap() / 2).contains(&pages),
        "{pages} of {table_pages}"
    );
    assert_eq!(
        database.sql("select count(*) from duewheel.tasks where attempts > 0"),
        "3"
    );
}

#[tokio::test]
async fn claims_under_a_held_snapshot_pass_the_finished_tasks_only_once() {
    const CLAIMS: u64 = 100;
    let database = database_without_autovacuum().await;
    fill(&database, 30_200);
    let (report, connection) = tokio_postgres::connect(&database.url(), tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    run(&report, "begin isolation level repeatable read; select 1").await;
    database.sql("delete from duewheel.tasks where arrival <= 30000");

    let claim = async |count| {
        let calls = async |queue: &Queue| {
            for _ in 0..count {
                queue.claim().await.unwrap().unwrap().ack().await.unwrap();
            }
        };
        pages_read(&database, calls).await
    };
    let (one, many) = (claim(1).await, claim(CLAIMS).await);
    assert!(one > 300, "the first claim read only {one} pages");
    assert!(
        many < one * CLAIMS / 5,
        "{one} pages for one claim, {many} for {CLAIMS}"
    );
}

#[tokio::test]
async fn a_bookmark_covers_the_leases_of_a_transaction_that_had_written_before() {
    let shop = Shop::open().await;
    fill(&shop.database, 1);
    let claim = |bookmark: &str| {
        format!(
            "select format('%L, %L', snapshot, bookmark), cardinality(expired_ids) from duewheel.claim(
               duewheel.queue_key('jobs'), '{{1}}', 1, 9, 0, 0, 'claim', {bookmark}, null, 0, true, null, null, 0)"
        )
    };
    // As a round's acks do before its claim. A later transaction then commits first.
    let round = shop.begin("begin; select pg_current_xact_id()").await;
    shop.database.sql("insert into work values ('later')");
    let first = round.query_one(&claim("null, '{}'"), &[]).await.unwrap();
    run(&round, "commit").await;

    shop.until_past("1").await;
    let second = round.query_one(&claim(first.get(0)), &[]).await.unwrap();
    assert_eq!(second.get::<_, Option<i32>>(1), Some(1));
}
