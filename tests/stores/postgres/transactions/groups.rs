//! Groups beside open transactions, and what they leave in the tables.

use std::time::Duration;

use duewheel::Cancel;
use duewheel::tasks::{Options, State};
use futures::StreamExt;
use tokio::time::timeout;

use super::support::*;

const STORED: &str = "select (select count(*) from duewheel.groups),
    (select count(*) from duewheel.group_alarms), (select count(*) from duewheel.group_members)";

async fn add(shop: &Shop, group: &str, ids: &[&str]) {
    let tasks = ids.iter().map(|id| task(id).group(group));
    shop.queue.add_all(tasks).await.unwrap();
}

#[tokio::test]
async fn an_open_ack_holds_its_group_until_it_commits() {
    let shop = Shop::open().await;
    add(&shop, "g", &["a", "b", "c"]).await;
    let lease = shop.queue.claim().await.unwrap().unwrap();
    for (ending, next) in [("rollback", None), ("commit", Some("b"))] {
        let mut client = shop.begin("begin").await;
        lease.ack_in(&mut client).await.unwrap();
        // This makes a claim look at the group, and clear the alarms that it can see.
        add(&shop, "g", &[ending]).await;
        assert_eq!(shop.claimed_id().await, None);
        run(&client, ending).await;
        assert_eq!(shop.claimed_id().await.as_deref(), next);
        assert_eq!(shop.claimed_id().await, None);
    }
}

#[tokio::test]
async fn adds_that_commit_late_wait_for_nobody_and_run_one_at_a_time() {
    let shop = Shop::open().await;
    let mut clients = Vec::new();
    for id in ["undone", "late", "later"] {
        let mut client = shop.begin("begin").await;
        let adding = shop.queue.add_in(&mut client, task(id).group("g"));
        adding.await.unwrap();
        clients.push(client);
    }
    add(&shop, "g", &["first"]).await;
    let first = shop.queue.claim().await.unwrap().unwrap();
    run(&clients[0], "rollback").await;
    run(&clients[1], "commit").await;
    assert_eq!(shop.claimed_id().await, None);
    first.ack().await.unwrap();
    let late = shop.queue.claim().await.unwrap().unwrap();
    assert_eq!(late.id(), "late");
    late.ack().await.unwrap();
    assert_eq!(shop.claimed_id().await, None);
    run(&clients[2], "commit").await;
    assert_eq!(shop.claimed_id().await.as_deref(), Some("later"));
}

#[tokio::test]
async fn a_held_task_keeps_its_groups_order_and_delays_no_other_group() {
    let shop = Shop::open().await;
    for (ending, next) in [("rollback", "a"), ("commit", "b")] {
        let id = |name| format!("{name}-{ending}");
        add(&shop, ending, &[&id("a"), &id("b")]).await;
        add(&shop, &id("other"), &[&id("c")]).await;

        let mut client = shop.begin("begin").await;
        shop.queue.remove_in(&mut client, &id("a")).await.unwrap();
        assert_eq!(shop.claimed_id().await, Some(id("c")));
        let mut consumer = shop.queue.consumer();
        let early = timeout(Duration::from_millis(50), consumer.next()).await;
        assert!(early.is_err());
        run(&client, ending).await;
        let lease = timeout(PATIENCE, consumer.next()).await.unwrap();
        assert_eq!(lease.unwrap().unwrap().id(), id(next));
    }
}

#[tokio::test]
async fn a_cancel_that_commits_late_leaves_its_group_free_and_nothing_stored() {
    let shop = Shop::with(Options::default().lease(HOUR).remember_done(Duration::ZERO)).await;
    let distant = task("distant").group("g").after(HOUR);
    shop.queue.add(distant).await.unwrap();
    for ending in ["rollback", "commit"] {
        let mut client = shop.begin("begin").await;
        let cancel = shop.queue.cancel_in(&mut client, "distant").await;
        assert_eq!(cancel.unwrap(), Cancel::Cancelled(7));
        add(&shop, "g", &["due"]).await;
        let lease = shop.queue.claim().await.unwrap().unwrap();
        lease.ack().await.unwrap();
        assert_eq!(shop.claimed_id().await, None);
        assert_eq!(shop.database.sql(STORED), "0|1|1");
        run(&client, ending).await;
    }
    assert_eq!(shop.claimed_id().await, None);
    assert_eq!(shop.database.sql(STORED), "0|0|0");
}

#[tokio::test]
async fn a_group_is_removed_in_every_state_at_the_commit() {
    let shop = Shop::open().await;
    add(&shop, "g\0", &["done", "dead", "leased", "due"]).await;
    let claim = async || shop.queue.claim().await.unwrap().unwrap();
    claim().await.ack().await.unwrap();
    claim().await.bury("no").await.unwrap();
    let _leased = claim().await;
    shop.queue.add(task("other").after(HOUR)).await.unwrap();
    for ending in ["rollback", "commit"] {
        let mut client = shop.begin("begin").await;
        for count in [4, 0] {
            let removed = shop.queue.remove_group_in(&mut client, "g\0").await;
            assert_eq!(removed.unwrap(), count);
        }
        assert_eq!(state(&shop.queue, "leased").await, Some(State::Leased));
        assert_eq!(shop.claimed_id().await, None);
        run(&client, ending).await;
    }
    assert_eq!(shop.claimed_id().await, None);
    assert_eq!(
        shop.database.sql("select id = 'other' from duewheel.tasks"),
        "t"
    );
    assert_eq!(shop.database.sql(STORED), "0|0|0");
}

#[tokio::test]
async fn the_sql_function_takes_a_group() {
    let shop = Shop::open().await;
    for (id, payload) in [("a", "'7'"), ("b", "'7'::json"), ("c", "to_jsonb(7)")] {
        let sql = format!("select duewheel.add('jobs', '{id}', {payload}, group_name => 'é')");
        assert_eq!(shop.database.sql(&sql), "new");
    }
    for id in ["a", "b", "c"] {
        let lease = shop.queue.claim().await.unwrap().unwrap();
        assert_eq!((lease.id(), lease.group()), (id, Some("é")));
        assert_eq!(shop.claimed_id().await, None);
        lease.ack().await.unwrap();
    }
}

#[tokio::test]
async fn truncating_the_tasks_leaves_no_group_blocked() {
    let shop = Shop::open().await;
    add(&shop, "g", &["a", "b"]).await;
    assert_eq!(shop.claimed_id().await.as_deref(), Some("a"));
    shop.database.sql("truncate duewheel.tasks");
    add(&shop, "g", &["c"]).await;
    assert_eq!(shop.claimed_id().await.as_deref(), Some("c"));
}

#[tokio::test]
async fn a_claim_does_not_wait_for_the_whole_of_a_flood_of_groups() {
    let shop = Shop::open().await;
    shop.database.sql("select duewheel.add('jobs', n::text, '7', group_name => n::text) from generate_series(1, 7000) n");
    assert!(shop.claimed_id().await.is_some());
    assert_ne!(
        shop.database
            .sql("select count(*) from duewheel.group_alarms"),
        "0"
    );
}
