//! `duewheel.add` and `duewheel.cancel`, as a trigger or another language calls them.

use std::time::{Duration, UNIX_EPOCH};

use duewheel::tasks::State;
use tokio_postgres::error::SqlState;

use super::support::*;

#[tokio::test]
async fn they_give_every_outcome_by_name() {
    let shop = Shop::open().await;
    let call = |call: &str| shop.database.sql(&format!("select duewheel.{call}"));
    assert_eq!(
        call("add('jobs', 'é', '1', delay => interval '30 minutes')"),
        "new"
    );
    assert_eq!(call("add('jobs', 'é', '2'::json)"), "duplicate");
    assert_eq!(call("cancel('jobs', 'é')"), "cancelled");
    assert_eq!(call("cancel('jobs', 'é')"), "not_found");
    assert_eq!(call("add('jobs', 'é', '3')"), "new");
    let replace =
        "add('jobs', 'é', to_jsonb(4), due => '2020-01-01 00:00Z', priority => 9, version => 2)";
    assert_eq!(call(replace), "replaced");
    assert_eq!(call("cancel('jobs', 'é')"), "too_late");

    let lease = shop.queue.claim().await.unwrap().unwrap();
    assert_eq!(
        (
            lease.id(),
            *lease.payload(),
            lease.priority(),
            lease.version()
        ),
        ("é", 4, 9, 2)
    );
    assert_eq!(lease.due(), UNIX_EPOCH + Duration::from_secs(1_577_836_800));
    assert_eq!(call(replace), "already_running");
    lease.ack().await.unwrap();
    assert_eq!(call(replace), "already_done");
}

#[tokio::test]
async fn they_refuse_what_rust_refuses_and_name_the_cause() {
    let shop = Shop::open().await;
    let client = shop.connect().await;
    for (call, cause) in [
        ("add('', 'a', '1')", "queue's name"),
        ("add(null, 'a', '1')", "queue's name"),
        ("add('jobs', repeat('é', 257), '1')", "512 bytes"),
        ("add('jobs', 'a', null::text)", "payload"),
        ("add('jobs', 'a', 'not json')", "json"),
        (
            "add('jobs', 'a', to_json(repeat('x', 1 << 20)))",
            "1048576 bytes",
        ),
        (
            "add('jobs', 'a', repeat('[', 128) || repeat(']', 128))",
            "127 levels",
        ),
        ("add('jobs', 'a', '1', delay => '-1 second')", "delay"),
        ("add('jobs', 'a', '1', delay => '101 years')", "delay"),
        ("add('jobs', 'a', '1', due => 'infinity')", "due time"),
        (
            "add('jobs', 'a', '1', delay => '1 second', due => now())",
            "not both",
        ),
        ("add('jobs', 'a', '1', priority => 256)", "priority"),
        ("add('jobs', 'a', '1', version => 1.5)", "version"),
        ("add('jobs', 'a', '1', version => -1)", "version"),
        ("add('jobs', 'a', '1', group_name => '')", "group's name"),
        (
            "add('jobs', 'a', '1', group_name => chr(65535) || 'schedule:a')",
            "must not start",
        ),
        ("cancel('jobs', '')", "an id"),
    ] {
        let error = client
            .batch_execute(&format!("select duewheel.{call}"))
            .await
            .expect_err(call);
        let error = error.as_db_error().unwrap();
        let codes = [
            SqlState::INVALID_PARAMETER_VALUE,
            SqlState::INVALID_TEXT_REPRESENTATION,
        ];
        assert!(
            codes.contains(error.code()) && error.message().contains(cause),
            "{call}: {error}"
        );
    }
    assert_eq!(
        shop.database.sql("select count(*) from duewheel.tasks"),
        "0"
    );
    // Brackets within a string are not nesting.
    run(
        &client,
        "select duewheel.add('jobs', 'a', to_json('\"' || repeat('[', 200)))",
    )
    .await;
}

#[tokio::test]
async fn the_manuals_trigger_gives_each_order_a_timeout() {
    let manual = include_str!("../../../../docs/postgres.md");
    let mut blocks = manual
        .split("```sql")
        .filter_map(|rest| rest.split("```").next());
    let trigger = blocks
        .find(|block| block.contains("create trigger"))
        .unwrap();
    let shop = Shop::open().await;
    shop.database
        .sql("create table orders (id text, items int)");
    shop.database.sql(&trigger.replace("unpaid-orders", "jobs"));
    shop.database
        .sql("begin; insert into orders values ('undone', 1); rollback");
    shop.database
        .sql("create role clerk; grant insert on orders to clerk");
    shop.database
        .sql("set role clerk; insert into orders values ('A1', 2)");
    assert_eq!(state(&shop.queue, "undone").await, None);
    assert_eq!(state(&shop.queue, "A1").await, Some(State::Waiting));
    assert_eq!(
        shop.queue.cancel("A1").await.unwrap(),
        duewheel::Cancel::Cancelled(2)
    );

    // A task that is nearly due also runs our own trigger, at the commit.
    shop.database.sql(&format!(
        "drop function add_timeout cascade; {}",
        trigger.replace("30 minutes", "1 second")
    ));
    shop.database
        .sql("set role clerk; insert into orders values ('B2', 2)");
}

#[tokio::test]
async fn the_callers_search_path_changes_nothing() {
    let shop = Shop::open().await;
    let shadow = "create function clock_timestamp() returns timestamptz language sql as
            $$ select timestamptz '2001-01-01' $$;
        set search_path = public, pg_catalog";
    let mut client = shop.begin(shadow).await;
    run(
        &client,
        "select duewheel.add('jobs', 'sql', '7', delay => interval '1 hour')",
    )
    .await;
    shop.queue
        .add_in(&mut client, task("rust").after(HOUR))
        .await
        .unwrap();
    assert_eq!(shop.queue.counts().await.unwrap().waiting, 2);
}
