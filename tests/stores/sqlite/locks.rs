//! Another connection's write transaction delays the store's calls, and does no more than that.

use std::sync::Arc;
use std::time::Duration;

use duewheel::tasks::{Lease, Options, State, Store, TaskQueue};
use duewheel_support::wait::{PATIENCE, until_within};
use futures::{FutureExt, StreamExt};
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::support::{HOUR, Queue, Site, open, task};

const LEASE: Duration = Duration::from_millis(900);

/// With one attempt, so that a lease which expired would kill its task.
async fn fragile(url: &str) -> Queue {
    let options = Options::default().lease(LEASE).max_attempts(1);
    Store::open(url)
        .await
        .unwrap()
        .queue("orders", options)
        .await
        .unwrap()
}

async fn until_done(queue: &TaskQueue<String>) {
    let has_ended = async || queue.status("a").await.unwrap().unwrap().ended.is_some();
    until_within(PATIENCE, has_ended).await;
    let status = queue.status("a").await.unwrap().unwrap();
    assert_eq!((status.state, status.attempts), (State::Done, 1));
}

#[tokio::test]
async fn looking_and_opening_go_on_and_a_change_waits_up_to_its_limit() {
    let site = Site::new();
    let (store, queue) = open(&site.url()).await;
    queue.add(task("a").after(HOUR)).await.unwrap();
    let own = site.connect();
    own.execute_batch("BEGIN IMMEDIATE").unwrap();

    let mut patient = Box::pin(queue.add(task("patient")));
    assert!(patient.as_mut().now_or_never().is_none());
    assert!(queue.claim().await.unwrap().is_none());
    assert_eq!(queue.counts().await.unwrap().waiting, 1);
    assert_eq!(store.queues().await.unwrap(), ["orders"]);
    let (hasty_store, hasty) = open(&format!("{}?mode=rwc&timeout_ms=100", site.url())).await;
    let error = hasty.cancel("a").await.unwrap_err();
    assert!(
        error.is_unavailable() && error.to_string().contains("locked"),
        "{error}"
    );
    hasty_store.close().await.unwrap();

    own.execute_batch("COMMIT").unwrap();
    patient.await.unwrap();
    assert!(queue.status("a").await.unwrap().is_some());
}

#[tokio::test]
async fn close_does_not_wait_out_a_transaction() {
    let site = Site::new();
    let (store, queue) = open(&site.url()).await;
    queue.add(task("a")).await.unwrap();
    let lease = queue.claim().await.unwrap().unwrap();
    let own = site.connect();
    own.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (acked, closed) = tokio::join!(lease.ack(), timeout(PATIENCE, store.close()));
    assert!(acked.unwrap_err().is_unavailable());
    closed.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_that_outlasts_a_lease_costs_no_attempt_even_beside_a_rival() {
    let site = Site::new();
    let (queue, rival) = (fragile(&site.url()).await, fragile(&site.url()).await);
    queue.add(task("a")).await.unwrap();
    let ((started, mut has_started), finish) = (mpsc::unbounded_channel(), Arc::new(Notify::new()));
    let may_finish = finish.clone();
    let handle = move |lease: Lease<String>| {
        let (started, may_finish) = (started.clone(), may_finish.clone());
        async move {
            started.send(())?;
            tokio::select! {
                () = may_finish.notified() => anyhow::Ok(()),
                () = lease.lost() => anyhow::bail!("lost"),
            }
        }
    };
    let scene = async {
        has_started.recv().await.unwrap();
        let mut consumer = rival.consumer();
        let own = site.connect();
        own.execute_batch("BEGIN IMMEDIATE").unwrap();
        assert!(timeout(3 * LEASE, consumer.next()).await.is_err());
        assert_eq!(
            queue.status("a").await.unwrap().unwrap().state,
            State::Leased
        );
        let (_tool, onlooker) = open(&site.url()).await;
        assert_eq!(onlooker.counts().await.unwrap().leased, 1);
        assert!(!rival.blocking_reschedule_in(&own, "a", HOUR).unwrap());
        own.execute_batch("COMMIT").unwrap();
        assert!(rival.claim().await.unwrap().is_none());
        finish.notify_one();
        until_done(&queue).await;
    };
    queue.worker().run_until(scene, handle).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_can_acknowledge_at_the_end_of_its_own_long_transaction() {
    let site = Arc::new(Site::new());
    let queue = fragile(&site.url()).await;
    queue.add(task("a")).await.unwrap();
    let same_site = site.clone();
    let handle = move |lease: Lease<String>| {
        let own = same_site.connect();
        async move {
            let begin = move || own.execute_batch("BEGIN IMMEDIATE").map(|()| own);
            let own = spawn_blocking(begin).await??;
            sleep(2 * LEASE).await;
            lease.blocking_ack_in(&own)?;
            anyhow::Ok(own.execute_batch("COMMIT")?)
        }
    };
    let has_committed = async || open(&site.url()).await.1.counts().await.unwrap().done == 1;
    queue
        .worker()
        .run_until(until_within(PATIENCE, has_committed), handle)
        .await;
    until_done(&queue).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn floods_in_two_stores_leave_the_application_its_turns() {
    let site = Site::new();
    let stores = [open(&site.url()).await, open(&site.url()).await];
    let flood = futures::future::join_all((0..64).map(async |lane: usize| {
        for n in 0.. {
            stores[lane % 2]
                .1
                .add(task(&format!("{lane}-{n}")))
                .await
                .unwrap();
        }
    }));
    let own = site.connect();
    own.busy_timeout(PATIENCE).unwrap();
    let orders = spawn_blocking(move || {
        own.execute_batch("CREATE TABLE orders (n)")?;
        (0..20).try_for_each(|_| own.execute_batch("INSERT INTO orders VALUES (1)"))
    });
    tokio::select! {
        _ = flood => unreachable!(),
        written = orders => written.unwrap().unwrap(),
    }
}
