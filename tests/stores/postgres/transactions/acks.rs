//! `ack_in`: work in the same database happens exactly once.

use std::sync::Arc;
use std::time::Duration;

use duewheel::tasks::{Lease, Options, State};
use duewheel_support::child::{Role, say};
use tokio_postgres::Client;
use tracing_subscriber::filter::LevelFilter;

use super::support::*;
use crate::postgres::support::{Said, read_until};

const SHORT_LEASE: Duration = Duration::from_secs(2);

async fn claim(shop: &Shop) -> Lease<u32> {
    shop.queue.add(task("a")).await.unwrap();
    shop.queue.claim().await.unwrap().unwrap()
}

async fn begin_work(shop: &Shop) -> Client {
    shop.begin("begin; insert into work values ('a')").await
}

#[tokio::test]
async fn a_rollback_leaves_the_lease_as_it_was_and_a_repeat_cannot_commit() {
    let shop = Shop::open().await;
    let lease = claim(&shop).await;
    for (ending, after) in [("rollback", State::Leased), ("commit", State::Done)] {
        let mut tx = begin_work(&shop).await;
        lease.ack_in(&mut tx).await.unwrap();
        run(&tx, ending).await;
        assert_eq!(state(&shop.queue, "a").await, Some(after));
    }
    let mut tx = begin_work(&shop).await;
    assert!(lease.ack_in(&mut tx).await.unwrap_err().is_lease_lost());
    run(&tx, "commit").await;
    assert_eq!(shop.work(), "a");
}

#[tokio::test]
async fn a_stale_ack_keeps_its_transaction_from_committing() {
    let shop = Shop::with(Options::default().lease(Duration::from_millis(100))).await;
    let stale = claim(&shop).await;
    shop.until_past("a").await;
    let assert_refused = async || {
        let mut tx = begin_work(&shop).await;
        assert!(stale.ack_in(&mut tx).await.unwrap_err().is_lease_lost());
        run(&tx, "commit").await;
        assert_eq!(shop.work(), "");
    };
    assert_refused().await;
    let rival = open_queue(&shop.database.url(), Options::default().lease(HOUR)).await;
    let current = rival.claim().await.unwrap().unwrap();
    assert_refused().await;
    current.ack().await.unwrap();
}

#[tokio::test]
async fn an_ack_hands_over_to_the_successor() {
    let shop = Shop::open().await;
    let lease = claim(&shop).await;
    shop.queue.add(task("a").version(2)).await.unwrap();
    lease.ack_in(&mut shop.connect().await).await.unwrap();
    assert_eq!(shop.queue.claim().await.unwrap().unwrap().version(), 2);
}

#[tokio::test]
async fn an_open_ack_holds_the_task_past_its_lease() {
    for (ending, next) in [("commit", None), ("rollback", Some("a"))] {
        let shop = Shop::with(Options::default().lease(SHORT_LEASE)).await;
        let mut tx = begin_work(&shop).await;
        claim(&shop).await.ack_in(&mut tx).await.unwrap();
        shop.until_past("a").await;
        assert_eq!(shop.claimed_id().await, None);
        run(&tx, ending).await;
        assert_eq!(shop.claimed_id().await.as_deref(), next);
    }
}

/// The worker is in a process of its own, so that its log is its alone.
#[tokio::test]
async fn a_worker_neither_repeats_nor_warns_while_an_ack_stays_open_past_the_lease() {
    let worker = Role::declare("worker", async |url| {
        let log = tracing_subscriber::fmt()
            .with_ansi(false)
            .with_writer(|| Said);
        log.with_max_level(LevelFilter::WARN).init();
        let options = Options::default().lease(SHORT_LEASE);
        let queue = open_queue(&format!("{url}?timeout_ms=2000"), options).await;
        let done = until_within(PATIENCE, async || {
            state(&queue, "a").await == Some(State::Done)
        });
        let handler = move |lease: Lease<u32>| {
            let url = url.clone();
            async move {
                say("started");
                let (mut tx, connection) =
                    tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
                tokio::spawn(connection);
                run(&tx, "begin; insert into work values ('a')").await;
                lease.ack_in(&mut tx).await.unwrap();
                // Longer than the lease, and than a renewal's time limit.
                tx.batch_execute("select pg_sleep(4); commit").await
            }
        };
        queue.worker().run_until(done, handler).await;
        say("stopped");
    })
    .await;
    let shop = Shop::open().await;
    shop.queue.add(task("a")).await.unwrap();
    let mut log = Vec::new();
    read_until(&mut worker.spawn(&shop.database.url()), &mut log, "stopped");
    assert_eq!(log, ["started", "stopped"]);
    assert_eq!(shop.work(), "a");
}

/// Runs one attempt whose handler works, calls `ack_in`, runs `ending` and returns `result`.
async fn attempt(ending: &'static str, result: Result<(), &'static str>) -> Arc<Shop> {
    let shop = Arc::new(Shop::with(Options::default().lease(HOUR).max_attempts(1)).await);
    shop.queue.add(task("a")).await.unwrap();
    let has_ended = async || {
        matches!(
            state(&shop.queue, "a").await,
            Some(State::Done | State::Dead)
        )
    };
    let for_handler = shop.clone();
    let handler = move |lease: Lease<u32>| {
        let shop = for_handler.clone();
        async move {
            let mut tx = begin_work(&shop).await;
            lease.ack_in(&mut tx).await.unwrap();
            assert_ne!(ending, "panic", "as the test asked");
            run(&tx, ending).await;
            result
        }
    };
    shop.queue
        .worker()
        .run_until(until_within(PATIENCE, has_ended), handler)
        .await;
    shop
}

#[tokio::test]
async fn a_committed_ack_is_done_whatever_the_handler_returns() {
    for result in [Ok(()), Err("the email failed")] {
        let shop = attempt("commit", result).await;
        assert_eq!(state(&shop.queue, "a").await, Some(State::Done));
        assert_eq!(shop.work(), "a");
    }
}

#[tokio::test]
async fn an_uncommitted_ack_fails_the_attempt_whatever_the_handler_returns() {
    for (ending, result, error) in [
        ("rollback", Ok(()), "did not commit"),
        ("select 'the commit is forgotten'", Ok(()), "did not commit"),
        ("rollback", Err("no stock"), "no stock"),
        ("panic", Ok(()), "panicked"),
    ] {
        let shop = attempt(ending, result).await;
        let status = shop.queue.status("a").await.unwrap().unwrap();
        assert_eq!(status.state, State::Dead, "{ending}");
        assert!(status.last_error.unwrap().contains(error), "{ending}");
        assert_eq!(shop.work(), "");
    }
}
