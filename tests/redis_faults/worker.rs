//! A worker whose server goes away.

use std::future::pending;

use duewheel::tasks::Error;
use tokio::sync::mpsc;

use crate::support::*;

#[tokio::test]
async fn the_grace_ends_a_shutdown_although_the_server_is_away() {
    let mut server = Redis::start("");
    // Neither a call nor the lease would run out within the test's patience.
    let queue = jobs(&format!("{}?timeout_ms=600000", server.url())).await;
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
