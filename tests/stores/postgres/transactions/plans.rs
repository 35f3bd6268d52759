//! The work that calls cost the server, counted in pages so that no test depends on timing.

use std::time::Duration;

use duewheel::tasks::{Options, State, Store, Task};
use duewheel_support::postgres_server::Database;
use futures::future::try_join_all;
use tokio_postgres::Client;

use super::support::*;
use crate::postgres::support::{HASTY, jobs, persist};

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
async fn a_claim_reads_neither_a_blocked_backlog_nor_the_other_groups() {
    let database = database_without_autovacuum().await;
    database.sql("vacuum analyze");
    let queue = jobs(&database.url()).await;
    let flood = (0..5_000).map(|n| task(&format!("flood-{n}")).group("flood"));
    let others = (0..5_000).map(|n| task(&n.to_string()).group(n.to_string()));
    queue.add_all(flood.chain(others)).await.unwrap();
    let blocker = queue.claim().await.unwrap().unwrap();
    assert_eq!(blocker.group(), Some("flood"));
    let read = "select sum(seq_tup_read + idx_tup_fetch) from pg_stat_xact_user_tables";
    let client = connect(&database).await;
    let work = "select ids[1] from duewheel.work('{}', null, null, null, null, null, null, null, null, null, null, null, null, null,
        json_build_array(json_build_object('key', duewheel.queue_key('jobs'), 'tokens', '{1}', 'lease_ms', 60000, 'max_attempts', 9,
          'on_suspect', 'claim', 'bookmark', '{}', 'groups', '(1,f,,)'))::text)";
    run(&client, "begin").await;
    let claimed = client.query_one(work, &[]).await.unwrap();
    assert_eq!(claimed.get::<_, &[u8]>(0), b"0");
    let rows = client
        .query_one(&format!("select ({read})::int"), &[])
        .await;
    let rows: i32 = rows.unwrap().get(0);
    assert!((1..50).contains(&rows), "{rows}");
}

#[tokio::test]
async fn a_bookmark_covers_the_leases_of_a_transaction_that_had_written_before() {
    let shop = Shop::open().await;
    fill(&shop.database, 1);
    let claim = |bookmark: &str| {
        format!(
            "select format('%L, %L', snapshot, bookmark), cardinality(expired_ids) from duewheel.claim(
               duewheel.queue_key('jobs'), '{{1}}', 1, 9, 0, 0, 'claim', {bookmark}, null, 0, true, null, null, 0, false, false, '(1,f,,)', '')"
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

/// A long transaction keeps the dead rows of this many tasks, which were due before 300 more.
async fn with_dead_rows(count: usize) -> (Database, Client) {
    let database = database_without_autovacuum().await;
    fill(&database, count + 300);
    let report = connect(&database).await;
    run(&report, "begin isolation level repeatable read; select 1").await;
    database.sql(&format!(
        "delete from duewheel.tasks where arrival between 2 and {count}"
    ));
    (database, report)
}

async fn pages_of_claims(database: &Database, count: u64) -> u64 {
    let calls = async |queue: &Queue| {
        for _ in 0..count {
            queue.claim().await.unwrap().unwrap().ack().await.unwrap();
        }
    };
    pages_read(database, calls).await
}

#[tokio::test]
async fn claims_under_a_held_snapshot_pass_the_finished_tasks_only_once_even_behind_a_held_one() {
    const CLAIMS: u64 = 100;
    let (database, _report) = with_dead_rows(30_000).await;
    let holder = connect(&database).await;
    run(
        &holder,
        "begin; select from duewheel.tasks where arrival = 1 for update",
    )
    .await;
    let (one, many) = (
        pages_of_claims(&database, 1).await,
        pages_of_claims(&database, CLAIMS).await,
    );
    assert!(one > 300, "the first claim read only {one} pages");
    assert!(
        many < one * CLAIMS / 5,
        "{one} pages for one claim, {many} for {CLAIMS}"
    );
}

#[tokio::test]
async fn claims_go_on_although_a_fresh_one_outlasts_its_time_limit() {
    let database = database_without_autovacuum().await;
    fill(&database, 10);
    // Stands in for millions of dead rows, which only a claim without a bookmark must pass.
    database.sql(
        "alter function duewheel.lane_fronts rename to quick_fronts;
         create function duewheel.lane_fronts(key bigint, last_lane int default 258)
         returns table (lane smallint, at_ms bigint, arrival bigint) language sql
         as 'select pg_sleep(1.5) where key is not null; select * from duewheel.quick_fronts(key, last_lane)'",
    );
    let queue = jobs(&format!("{}?{HASTY}", database.url())).await;
    for id in 1..=10 {
        let lease = persist(async || queue.claim().await).await.unwrap();
        assert_eq!((lease.id(), lease.attempt()), (&*id.to_string(), 1));
    }
}

#[tokio::test]
async fn listing_or_purging_the_due_tasks_reads_no_waiting_ones() {
    let database = database_without_autovacuum().await;
    fill(&database, 100_000);
    database.sql(
        "update duewheel.tasks set at_ms = at_ms + 9e12, due_ms = due_ms + 9e12, lane = 255 - arrival % 2 where arrival > 5",
    );
    database.sql("vacuum duewheel.tasks");
    let pages = pages_read(&database, async |queue| {
        assert_eq!(
            queue.list(State::Due, None, 100).await.unwrap().tasks.len(),
            5
        );
        assert_eq!(queue.purge(State::Due).await.unwrap(), 5);
    });
    let pages = pages.await;
    assert!((1..200).contains(&pages), "{pages}");
}

#[tokio::test]
async fn changing_a_large_task_does_not_write_its_payload_again() {
    let shop = Shop::open().await;
    let store = Store::open(&shop.database.url()).await.unwrap();
    let queue = store.queue("large", Options::default()).await.unwrap();
    let payload: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(512 << 10)
        .collect();
    queue.add(Task::new("a", payload.clone())).await.unwrap();
    let stored = "select pg_relation_size(reltoastrelid) from pg_class where oid = 'duewheel.tasks'::regclass";
    let before = shop.database.sql(stored);

    let lease = queue.claim().await.unwrap().unwrap();
    lease.renew().await.unwrap();
    lease.fail_after(HOUR, "not yet").await.unwrap();
    assert!(queue.postpone("a", HOUR).await.unwrap());
    assert_eq!(shop.database.sql(stored), before);
    assert!(queue.reschedule("a", Duration::ZERO).await.unwrap());
    assert_eq!(*queue.claim().await.unwrap().unwrap().payload(), payload);
}

#[tokio::test]
async fn a_rivals_long_leases_that_commit_late_are_all_seen_to_expire() {
    let shop = Shop::open().await;
    fill(&shop.database, 3);
    let claim = "select from duewheel.claim(duewheel.queue_key('jobs'), '{1, 1, 1}', 10000, 9, 0, 0, 'claim',
        null, '{}', null, 0, true, null, null, 0, false, false, '(1,f,,)', '')";
    let rival = shop.begin(&format!("begin; {claim}")).await;
    // As if its commit had taken longer than the lease.
    run(&rival, "update duewheel.tasks set at_ms = at_ms - 20000").await;
    assert_eq!(shop.claimed_id().await, None);
    run(&rival, "commit").await;
    for id in ["1", "2", "3"] {
        assert_eq!(shop.claimed_id().await.as_deref(), Some(id));
    }
}
