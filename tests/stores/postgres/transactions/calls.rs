//! Each `_in` call takes effect with its transaction, through each driver.

use std::time::{Duration, SystemTime};

use duewheel::Cancel;
use duewheel::postgres::Executor;
use duewheel::tasks::{Added, Options, State, Task};
use duewheel_support::postgres_server::Database;
use duewheel_support::sleeper::{Sleeper, next_lease};
use sqlx::Connection;

use super::support::*;

const ODD_ID: &str = "'); drop table work; -- \0 \\ é";

async fn add_the_first_tasks(queue: &Queue) {
    let later = ["cancelled", "postponed", "removed"].map(|id| task(id).after(HOUR));
    queue.add_all(later).await.unwrap();
    queue.add(task("due")).await.unwrap();
}

async fn make_every_call(queue: &Queue, tx: &mut impl Executor) {
    assert_eq!(queue.add_in(tx, task(ODD_ID)).await.unwrap(), Added::New);
    assert_eq!(
        queue.add_in(tx, task(ODD_ID)).await.unwrap(),
        Added::Duplicate
    );
    assert_eq!(
        queue
            .add_in(tx, task(ODD_ID).version(u64::MAX))
            .await
            .unwrap(),
        Added::Replaced
    );
    assert_eq!(
        queue.cancel_in(tx, "cancelled").await.unwrap(),
        Cancel::Cancelled(7)
    );
    assert_eq!(
        queue.cancel_in(tx, "cancelled").await.unwrap(),
        Cancel::NotFound
    );
    assert_eq!(queue.cancel_in(tx, "due").await.unwrap(), Cancel::TooLate);
    assert!(queue.postpone_in(tx, "postponed", HOUR).await.unwrap());
    assert!(!queue.postpone_in(tx, "due", HOUR).await.unwrap());
    let removed = queue.remove_in(tx, "removed").await.unwrap().unwrap();
    assert_eq!((&*removed.id, removed.state), ("removed", State::Waiting));
    assert!(queue.remove_in(tx, "removed").await.unwrap().is_none());
}

async fn assert_took_effect(queue: &Queue) {
    assert_eq!(
        queue.status(ODD_ID).await.unwrap().unwrap().version,
        u64::MAX
    );
    assert_eq!(state(queue, "cancelled").await, None);
    assert_eq!(state(queue, "removed").await, None);
    let due = queue.status("postponed").await.unwrap().unwrap().due;
    assert!(due > SystemTime::now() + HOUR);
}

fn rows(shop: &Shop) -> String {
    shop.database
        .sql("select * from duewheel.tasks order by id")
}

#[tokio::test]
async fn calls_through_tokio_postgres_commit_or_leave_no_trace() {
    let shop = Shop::open().await;
    add_the_first_tasks(&shop.queue).await;
    let (before, mut client) = (rows(&shop), shop.connect().await);

    let mut tx = client.transaction().await.unwrap();
    make_every_call(&shop.queue, &mut tx).await;
    tx.rollback().await.unwrap();
    assert_eq!(rows(&shop), before);

    let mut tx = client.transaction().await.unwrap();
    make_every_call(&shop.queue, &mut tx).await;
    assert_eq!(rows(&shop), before);
    tx.commit().await.unwrap();
    assert_took_effect(&shop.queue).await;
}

#[tokio::test]
async fn calls_through_sqlx_commit_or_leave_no_trace() {
    let shop = Shop::open().await;
    add_the_first_tasks(&shop.queue).await;
    let before = rows(&shop);
    let mut connection = sqlx::PgConnection::connect(&shop.database.url())
        .await
        .unwrap();

    let mut tx = connection.begin().await.unwrap();
    make_every_call(&shop.queue, &mut tx).await;
    tx.rollback().await.unwrap();
    assert_eq!(rows(&shop), before);

    let mut tx = connection.begin().await.unwrap();
    make_every_call(&shop.queue, &mut tx).await;
    tx.commit().await.unwrap();
    assert_took_effect(&shop.queue).await;

    // With no transaction, the call commits by itself.
    shop.queue
        .add_in(&mut connection, task("alone"))
        .await
        .unwrap();
    assert_eq!(state(&shop.queue, "alone").await, Some(State::Due));
}

#[tokio::test]
async fn bad_input_and_other_stores_are_refused_without_harm_to_the_transaction() {
    let shop = Shop::open().await;
    let memory = open_queue("memory:", Options::default()).await;
    memory.add(task("a")).await.unwrap();
    let lease = memory.claim().await.unwrap().unwrap();
    let tx = &mut shop.begin("begin; insert into work values ('kept')").await;
    for error in [
        memory.add_in(tx, task("b")).await.unwrap_err(),
        memory.cancel_in(tx, "a").await.unwrap_err(),
        memory.postpone_in(tx, "a", HOUR).await.unwrap_err(),
        memory.remove_in(tx, "a").await.unwrap_err(),
        lease.ack_in(tx).await.unwrap_err(),
        shop.queue.add_in(tx, task("")).await.unwrap_err(),
        shop.queue
            .add_in(tx, task("a").after(Duration::MAX))
            .await
            .unwrap_err(),
        shop.queue
            .cancel_in(tx, &"x".repeat(513))
            .await
            .unwrap_err(),
        shop.queue
            .postpone_in(tx, "a", Duration::MAX)
            .await
            .unwrap_err(),
    ] {
        assert!(error.is_invalid_input(), "{error}");
    }
    run(tx, "commit").await;
    assert_eq!(shop.work(), "kept");
    lease.ack().await.unwrap();
}

#[tokio::test]
async fn a_delay_counts_from_the_call_and_not_from_the_start_of_the_transaction() {
    let shop = Shop::open().await;
    let mut tx = shop.begin("begin; select pg_sleep(0.2)").await;
    let called = SystemTime::now();
    shop.queue
        .add_in(&mut tx, Task::new("rust", 7).after(HOUR))
        .await
        .unwrap();
    run(
        &tx,
        "select duewheel.add('jobs', 'sql', '7', delay => interval '1 hour'); commit",
    )
    .await;
    for id in ["rust", "sql"] {
        assert!(
            shop.queue.status(id).await.unwrap().unwrap().due >= called + HOUR,
            "{id}"
        );
    }
}

#[tokio::test]
async fn a_slow_transaction_wakes_consumers_for_a_task_that_has_come_near() {
    let shop = Shop::open().await;
    let sleeper = Sleeper::on_held_clock(next_lease(shop.queue.consumer()));
    let mut tx = shop.begin("begin").await;
    // Too far ahead for a NOTIFY at the call, and due by the commit.
    let task = task("a").after(Duration::from_millis(2_200));
    shop.queue.add_in(&mut tx, task).await.unwrap();
    run(&tx, "select pg_sleep(2.2)").await;
    sleeper.wait_until_idle(&shop.queue).await;
    run(&tx, "commit").await;
    assert_eq!(sleeper.output().await.unwrap().id(), "a");
}

#[tokio::test]
async fn a_distant_task_sends_no_notify() {
    let shop = Shop::open().await;
    let mut listener = sqlx::postgres::PgListener::connect(&shop.database.url())
        .await
        .unwrap();
    listener.listen("duewheel").await.unwrap();
    let mut client = shop.connect().await;
    for (id, delay) in [("hour", HOUR), ("seconds", Duration::from_secs(55))] {
        shop.queue
            .add_in(&mut client, task(id).after(delay))
            .await
            .unwrap();
    }
    run(&client, "notify duewheel, 'the first'").await;
    assert_eq!(listener.recv().await.unwrap().payload(), "the first");
}

#[tokio::test]
async fn cancel_in_leaves_a_task_that_does_not_decode_even_if_the_transaction_commits() {
    let shop = Shop::open().await;
    (shop.database)
        .sql(r#"select duewheel.add('jobs', 'a', '"text"', delay => interval '1 hour')"#);
    let mut client = shop.begin("begin").await;
    let error = shop.queue.cancel_in(&mut client, "a").await.unwrap_err();
    assert!(error.is_decode(), "{error}");
    run(&client, "commit").await;
    assert_eq!(shop.queue.counts().await.unwrap().waiting, 1);
}

#[tokio::test]
async fn a_refusal_that_no_retry_can_cure_is_not_unavailable() {
    let shop = Shop::open().await;
    (shop.database).sql("alter table duewheel.tasks add check (id <> 'forbidden')");
    let error = shop.queue.add(task("forbidden")).await.unwrap_err();
    assert!(error.is_incompatible(), "{error}");

    let mut client = shop.begin("begin").await;
    client.batch_execute("select 1 / 0").await.unwrap_err();
    let error = shop.queue.add_in(&mut client, task("a")).await.unwrap_err();
    assert!(error.is_invalid_input(), "{error}");
}

#[tokio::test]
async fn a_transaction_on_another_database_is_refused_even_if_that_is_a_copy() {
    let shop = Shop::open().await;
    shop.queue
        .add_all([task("leased"), task("later").after(HOUR)])
        .await
        .unwrap();
    let lease = shop.queue.claim().await.unwrap().unwrap();
    let (copy, without_schema) = (Database::create(), Database::create());
    copy.sql(&shop.database.dump());
    for other in [&Shop::open().await.database, &copy, &without_schema] {
        let (tx, queue) = (&mut connect(other).await, &shop.queue);
        for refusal in [
            queue.add_in(tx, task("new")).await.err(),
            queue.cancel_in(tx, "later").await.err(),
            queue.postpone_in(tx, "later", HOUR).await.err(),
            queue.reschedule_in(tx, "later", HOUR).await.err(),
            queue.remove_in(tx, "later").await.err(),
            lease.ack_in(tx).await.err(),
        ] {
            let error = refusal.unwrap();
            assert!(
                error.is_invalid_input() && error.to_string().contains("database"),
                "{error}"
            );
        }
    }
    assert_eq!(
        copy.sql("select state from duewheel.tasks order by id"),
        "waiting\nleased"
    );
}

#[tokio::test]
async fn reschedule_in_takes_effect_only_with_its_commit() {
    let shop = Shop::open().await;
    shop.queue.add(task("a").after(HOUR)).await.unwrap();
    for (ending, delivered) in [("rollback", None), ("commit", Some("a"))] {
        let tx = &mut shop.begin("begin").await;
        assert!(!shop.queue.reschedule_in(tx, "absent", HOUR).await.unwrap());
        assert!(
            shop.queue
                .reschedule_in(tx, "a", Duration::ZERO)
                .await
                .unwrap()
        );
        assert_eq!(shop.claimed_id().await, None);
        run(tx, ending).await;
        assert_eq!(shop.claimed_id().await.as_deref(), delivered);
    }
}

#[tokio::test]
async fn a_store_whose_id_has_changed_under_it_still_takes_transactions() {
    let shop = Shop::open().await;
    shop.database
        .sql("update duewheel.format set store_id = default");
    let added = shop
        .queue
        .add_in(&mut shop.connect().await, task("a"))
        .await;
    assert_eq!(added.unwrap(), Added::New);
}
