//! The calls on whole queues, beside users' transactions and on a large table.

use duewheel::tasks::{Options, State, Store, Task};
use duewheel_support::postgres_server::Database;

use super::support::*;
use crate::postgres::support::persist;

#[tokio::test]
async fn looking_installs_nothing() {
    let database = Database::create();
    let error = Store::open_existing(&database.url()).await.unwrap_err();
    assert!(error.is_invalid_input(), "{error}");
    assert_eq!(
        database.sql("select to_regnamespace('duewheel') is null"),
        "t"
    );
}

#[tokio::test]
async fn a_queue_is_listed_by_a_commit_and_transactions_that_empty_it_do_not_wait() {
    let shop = Shop::open().await;
    let store = Store::open(&shop.database.url()).await.unwrap();
    for (ending, names) in [("rollback", &[][..]), ("commit", &["jobs"])] {
        let mut clients = [shop.begin("begin").await, shop.begin("begin").await];
        for (client, id) in clients.iter_mut().zip(["a", "b"]) {
            shop.queue
                .add_in(client, task(id).header("name", id))
                .await
                .unwrap();
            let removed = shop.queue.remove_in(client, id).await.unwrap().unwrap();
            assert_eq!(removed.headers["name"], id);
        }
        for client in &clients {
            run(client, ending).await;
        }
        assert_eq!(store.queues().await.unwrap(), names);
    }
    shop.queue.pause().await.unwrap();
    shop.queue.add(task("c")).await.unwrap();
    assert_eq!(shop.claimed_id().await, None);
    shop.queue.resume().await.unwrap();
    assert_eq!(shop.claimed_id().await.unwrap(), "c");
    assert!(store.delete_queue("jobs").await.unwrap());
    assert!(store.queues().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_purge_leaves_a_held_task_and_one_whose_add_commits_after_it_began() {
    let shop = Shop::open().await;
    let tasks = (0..3_000).map(|number| task(&number.to_string()).after(HOUR));
    shop.queue.add_all(tasks).await.unwrap();
    let (mut holder, mut adder) = (shop.begin("begin").await, shop.begin("begin").await);
    assert!(
        shop.queue
            .postpone_in(&mut holder, "0", HOUR)
            .await
            .unwrap()
    );
    shop.queue
        .add_in(&mut adder, task("late").after(2 * HOUR))
        .await
        .unwrap();

    let mut purge = std::pin::pin!(shop.queue.purge(State::Waiting));
    while shop.queue.counts().await.unwrap().waiting == 3_000 {
        assert!(futures::poll!(&mut purge).is_pending());
    }
    run(&adder, "commit").await;
    assert_eq!(purge.await.unwrap(), 2_999);
    assert_eq!(shop.queue.counts().await.unwrap().waiting, 2);
}

#[tokio::test]
async fn stats_estimate_only_the_large_counts() {
    let shop = Shop::open().await;
    super::plans::fill(&shop.database, 200_000);
    shop.queue.add(task("later").after(HOUR)).await.unwrap();
    let stats = shop.queue.stats().await.unwrap();
    assert!(stats.estimated);
    assert!((180_000..220_000).contains(&stats.counts.due), "{stats:?}");
    assert_eq!((stats.counts.waiting, stats.counts.dead), (1, 0));
    assert_eq!(shop.queue.counts().await.unwrap().due, 200_000);
}

#[tokio::test]
async fn the_log_of_claims_stays_short() {
    let shop = Shop::with(
        duewheel::tasks::Options::default()
            .rate_limit(u32::MAX, std::time::Duration::from_micros(1)),
    )
    .await;
    super::plans::fill(&shop.database, 300);
    while shop.claimed_id().await.is_some() {}
    assert_eq!(
        shop.database
            .sql("select count(*), max(total) from duewheel.claim_log"),
        "256|300"
    );
}

#[tokio::test]
async fn a_copy_finishes_in_a_target_that_is_too_large_to_count() {
    const COUNT: u64 = 12_000;
    let source = Store::open("memory:").await.unwrap();
    let queue = source.queue("jobs", Options::default()).await.unwrap();
    let tasks = (0..COUNT).map(|id| Task::new(id.to_string(), "x".repeat(1_500)));
    queue.add_all(tasks).await.unwrap();
    let shop = Shop::open().await;
    shop.database.sql(
        "create or replace function duewheel.counts(key bigint) returns bigint[] language sql
         as 'select null::bigint[] from pg_sleep(3600)'",
    );
    let target = Store::open(&shop.database.url()).await.unwrap();
    assert_eq!(source.copy_to(&target).await.unwrap(), COUNT);
    let stats = shop.queue.stats().await.unwrap();
    assert!(stats.estimated && !stats.copying, "{stats:?}");
}

#[tokio::test]
async fn an_unfinished_copy_refuses_the_calls_in_a_transaction_and_the_sql_functions() {
    let shop = Shop::open().await;
    shop.queue.add(task("a").after(HOUR)).await.unwrap();
    shop.database.sql(
        "insert into duewheel.queues values (duewheel.queue_key('jobs'), 'jobs', false, '{}')",
    );
    let mut client = shop.begin("begin").await;
    let refusals = [
        shop.queue.add_in(&mut client, task("b")).await.unwrap_err(),
        shop.queue.cancel_in(&mut client, "a").await.unwrap_err(),
    ];
    for error in refusals {
        assert!(error.is_unavailable() && error.to_string().contains("unfinished copy"));
    }
    run(&client, "commit").await;
    for call in ["add('jobs', 'b', '7')", "cancel('jobs', 'a')"] {
        let refused = client
            .batch_execute(&format!("select duewheel.{call}"))
            .await;
        assert_eq!(refused.unwrap_err().code().unwrap().code(), "55006");
    }
    assert_eq!(
        shop.database.sql("select count(*) from duewheel.tasks"),
        "1"
    );
}

#[tokio::test]
async fn a_queue_whose_task_is_held_is_not_deleted_and_stays_paused() {
    let shop = Shop::open().await;
    shop.queue.add(task("a")).await.unwrap();
    shop.queue.pause().await.unwrap();
    let mut tx = shop.begin("begin").await;
    shop.queue.add_in(&mut tx, task("a")).await.unwrap();
    let store = Store::open(&format!("{}?timeout_ms=2000", shop.database.url()))
        .await
        .unwrap();
    assert!(
        store
            .delete_queue("jobs")
            .await
            .unwrap_err()
            .is_unavailable()
    );
    run(&tx, "commit").await;
    assert_eq!(shop.claimed_id().await, None);
    assert!(persist(async || store.delete_queue("jobs").await).await);
    assert_eq!(state(&shop.queue, "a").await, None);
}
