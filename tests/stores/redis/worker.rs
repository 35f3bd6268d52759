//! A worker whose server goes away.

use std::future::pending;

use duewheel::tasks::{Error, State, Store};
use duewheel_support::proxy::Proxy;
use tokio::sync::mpsc;

use super::support::*;

#[tokio::test]
async fn the_grace_ends_a_shutdown_although_the_server_is_away() {
    let mut server = Redis::start("");
    // Neither a call nor the lease would run out within the test's patience.
    let store = Store::open(&format!("{}?timeout_ms=600000", server.url()))
        .await
        .unwrap();
    let queue = store.queue("jobs", lasting()).await.unwrap();
    add(&queue, task("a")).await;
    let (report_start, mut started) = mpsc::unbounded_channel();
    let shutdown = async {
        started.recv().await;
        server.kill();
    };
    let worker = queue.worker().shutdown_grace(BRIEF);
    let monitor = worker.monitor();
    eventually(worker.run_until(shutdown, move |_| {
        report_start.send(()).unwrap();
        pending::<Result<(), Error>>()
    }))
    .await;
    assert!(!monitor.is_healthy());
    eventually(store.close()).await.unwrap();
}

#[tokio::test]
async fn a_worker_is_unhealthy_for_as_long_as_its_server_is_away() {
    let mut server = Redis::start("");
    let worker = jobs(&hasty_url(server.port)).await.worker();
    let monitor = worker.monitor();
    tokio::spawn(worker.run(|_| async { Ok::<_, Error>(()) }));
    until(async || monitor.is_healthy()).await;
    server.kill();
    until(async || !monitor.is_healthy()).await;
    assert!(monitor.last_error().unwrap().is_unavailable());
    server.restart();
    until(async || monitor.is_healthy()).await;
    assert!(monitor.last_error().is_none());
}

#[tokio::test]
async fn lost_ends_by_the_clock_while_the_server_is_away() {
    let mut server = Redis::start("");
    let queue = jobs_with(&server.url(), lasting().lease(secs(2))).await;
    add(&queue, task("a")).await;
    let claimed = std::time::Instant::now();
    let lease = claim(&queue).await;
    server.kill();
    eventually(lease.lost()).await;
    assert!(claimed.elapsed() >= secs(2));
}

#[tokio::test]
async fn work_that_was_dropped_on_lost_is_never_acknowledged() {
    let server = Redis::start("");
    let (proxy, direct) = (Proxy::start(server.port), jobs(&server.url()).await);
    let queue = jobs_with(&hasty_url(proxy.port), lasting().lease(secs(1))).await;
    add(&direct, task("a")).await;
    let lease = persist(async || queue.claim().await).await.unwrap();
    // As if a renewal had reached the server, and its reply had been lost.
    let extend = "local r = redis.call('HGET', KEYS[1], 'a') \
                  redis.call('HSET', KEYS[1], 'a', r:sub(1, 9) .. struct.pack('>I6', 2 ^ 44) .. r:sub(16))";
    let mut connection = redis::Client::open(server.url()).unwrap();
    let mut script = redis::cmd("EVAL");
    script.arg((extend, 1, "duewheel:{jobs}:tasks"));
    script.exec(&mut connection).unwrap();
    proxy.swallow();
    eventually(lease.lost()).await;
    proxy.heal();
    assert_lost(lease.ack().await);
    assert_eq!(state(&direct, "a").await, Some(State::Leased));
}

#[tokio::test]
async fn a_snooze_that_meets_an_outage_is_repeated_and_does_not_kill() {
    let server = Redis::start("");
    let (proxy, direct) = (Proxy::start(server.port), jobs(&server.url()).await);
    let queue = jobs_with(&hasty_url(proxy.port), lasting().max_attempts(1)).await;
    add(&direct, task("a")).await;
    let proxy = std::sync::Arc::new(proxy);
    let handler = move |lease: duewheel::tasks::Lease<u32>| {
        let proxy = proxy.clone();
        async move {
            proxy.swallow();
            let snoozed = lease.snooze(FAR).await;
            proxy.heal();
            snoozed
        }
    };
    let has_ended = until(async || matches!(counts(&direct).await, [_, 0, 0, ..]));
    queue.worker().run_until(has_ended, handler).await;
    let snoozed = status(&direct, "a").await;
    assert_eq!((snoozed.state, snoozed.attempts), (State::Waiting, 0));
}
