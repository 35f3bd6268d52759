//! The worker's timeout, shutdown grace, retry delays and monitor.

use std::future::pending;
use std::time::Duration;

use anyhow::anyhow;
use duewheel::tasks::{Error, State};
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use tokio::time::Instant;

use crate::worker::Crew;

on_every_store!(
    a_hung_handler_is_dropped_at_its_timeout_and_frees_its_slot,
    a_panic_while_a_handler_is_dropped_fails_only_that_attempt,
    the_end_of_the_grace_makes_tasks_due_again_at_no_attempt,
    a_handler_that_ends_within_the_grace_is_acknowledged,
    a_successor_takes_over_at_the_end_of_the_grace,
    a_handlers_error_is_stored_with_its_causes,
    a_monitor_counts_handlers_and_is_unhealthy_once_every_slot_is_stuck,
    limits_too_long_to_reach_count_as_none,
    closing_the_store_starts_the_grace,
    a_handler_can_close_the_store,
    a_handler_may_hold_a_large_value_across_an_await,
);

on_durable_stores!(closing_the_store_waits_for_the_results_of_its_workers);

async fn a_hung_handler_is_dropped_at_its_timeout_and_frees_its_slot(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue.add_all(numbered(3)).await.unwrap();
    let worker = queue.worker().concurrency(2).timeout(BRIEF);
    let mut crew = Crew::start(worker.retry_delays([FAR]));
    for _ in 0..3 {
        let (_lease, mut handler) = crew.next().await;
        eventually(handler.closed()).await;
    }
    crew.stop().await;
    assert_eq!(counts(&queue).await, [3, 0, 0, 0, 0]);
    let failed = status(&queue, "0").await;
    assert_eq!(failed.attempts, 1);
    assert!(failed.last_error.unwrap().contains("timed out"));
}

async fn a_panic_while_a_handler_is_dropped_fails_only_that_attempt(fixture: Fixture) {
    struct PanicsOnDrop;
    impl Drop for PanicsOnDrop {
        fn drop(&mut self) {
            panic!("in a destructor");
        }
    }
    let queue = fixture.jobs().await;
    queue.add_all(numbered(2)).await.unwrap();
    let worker = queue.worker().concurrency(1).timeout(BRIEF);
    let failed = until(async || counts(&queue).await == [2, 0, 0, 0, 0]);
    let handler = |_| async {
        let _guard = PanicsOnDrop;
        pending::<Result<(), Error>>().await
    };
    worker.retry_delays([FAR]).run_until(failed, handler).await;
    let error = status(&queue, "1").await.last_error.unwrap();
    assert!(error.contains("in a destructor"), "{error}");
}

async fn the_end_of_the_grace_makes_tasks_due_again_at_no_attempt(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().max_attempts(1)).await;
    queue.add_all(numbered(3)).await.unwrap();
    let before = status(&queue, "0").await;
    let mut crew = Crew::start(queue.worker().concurrency(2).shutdown_grace(BRIEF));
    let handlers = [crew.next().await, crew.next().await];
    let started = Instant::now();
    crew.stop().await;
    assert!(started.elapsed() >= BRIEF);
    assert!(!fixture.is_exact() || started.elapsed() == BRIEF);
    until(async || counts(&queue).await == [0, 3, 0, 0, 0]).await;
    assert!(handlers.iter().all(|(_, handler)| handler.is_closed()));
    assert_eq!(status(&queue, "0").await, before);
    assert_eq!(drain(&queue).await, ["0", "1", "2"]);
}

async fn a_handler_that_ends_within_the_grace_is_acknowledged(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    let mut crew = Crew::start(queue.worker().shutdown_grace(FAR));
    let handler = crew.next().await;
    let finish = async {
        fixture.pass(BRIEF).await;
        drop(handler);
    };
    tokio::join!(crew.stop(), finish);
    assert_eq!(state(&queue, "a").await, Some(State::Done));
}

async fn a_successor_takes_over_at_the_end_of_the_grace(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    let mut crew = Crew::start(queue.worker().shutdown_grace(Duration::ZERO));
    let _handler = crew.next().await;
    add(&queue, task("a").version(1)).await;
    crew.stop().await;
    until(async || state(&queue, "a").await == Some(State::Due)).await;
    assert_eq!(claim(&queue).await.version(), 1);
}

async fn a_handlers_error_is_stored_with_its_causes(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().max_attempts(1)).await;
    add(&queue, task("a")).await;
    let is_dead = until(async || state(&queue, "a").await == Some(State::Dead));
    let handler = |_| async { Err(anyhow!("refused").context("could not charge")) };
    queue.worker().run_until(is_dead, handler).await;
    let error = status(&queue, "a").await.last_error;
    assert_eq!(error.as_deref(), Some("could not charge: refused"));
}

async fn a_monitor_counts_handlers_and_is_unhealthy_once_every_slot_is_stuck(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let worker = queue.worker();
    let monitor = worker.monitor();
    assert!(!monitor.is_healthy(), "it is not running yet");
    let mut crew = Crew::start(worker.concurrency(2).stuck_after(BRIEF));
    until(async || monitor.is_healthy()).await;
    assert_eq!((monitor.running(), monitor.longest_running()), (0, None));

    add(&queue, task("a")).await;
    let first = crew.next().await;
    fixture.pass(2 * BRIEF).await;
    assert!(monitor.is_healthy(), "a slot is free");
    add(&queue, task("b")).await;
    let second = crew.next().await;
    assert!(!fixture.is_exact() || monitor.is_healthy(), "one is new");
    fixture.pass(2 * BRIEF).await;
    assert!(!monitor.is_healthy() && monitor.last_error().is_none());
    assert_eq!(monitor.running(), 2);
    assert!(monitor.longest_running() >= Some(4 * BRIEF));

    drop(first);
    until(async || monitor.is_healthy()).await;
    drop(second);
    crew.stop().await;
    assert!(!monitor.is_healthy() && monitor.running() == 0);
}

async fn limits_too_long_to_reach_count_as_none(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().lease(Duration::MAX)).await;
    add(&queue, task("a")).await;
    let worker = queue.worker().timeout(Duration::MAX);
    let worker = worker
        .shutdown_grace(Duration::MAX)
        .stuck_after(Duration::MAX);
    let mut crew = Crew::start(worker.retry_delays([Duration::MAX]));
    crew.next().await.1.send(Err("broken")).unwrap();
    crew.stop().await;
    assert_eq!(state(&queue, "a").await, Some(State::Waiting));
}

async fn closing_the_store_starts_the_grace(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    let mut crew = Crew::start(queue.worker().shutdown_grace(BRIEF));
    let (_lease, mut handler) = crew.next().await;
    fixture.store.close().await.unwrap();
    eventually(handler.closed()).await;
}

async fn closing_the_store_waits_for_the_results_of_its_workers(mut fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    let mut crew = Crew::start(queue.worker());
    let handler = crew.next().await;
    let finish = async {
        fixture.pass(BRIEF).await;
        drop(handler);
    };
    tokio::join!(fixture.store.close(), finish).0.unwrap();
    fixture.reopen().await;
    assert_eq!(state(&fixture.jobs().await, "a").await, Some(State::Done));
}

async fn a_handler_can_close_the_store(fixture: Fixture) {
    let (queue, store) = (fixture.jobs().await, fixture.store.clone());
    add(&queue, task("a")).await;
    let handler = move |_| {
        let store = store.clone();
        async move { store.close().await }
    };
    eventually(queue.worker().shutdown_grace(FAR).run(handler)).await;
    assert!(queue.counts().await.unwrap_err().is_closed());
}

async fn a_handler_may_hold_a_large_value_across_an_await(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    let is_done = until(async || state(&queue, "a").await == Some(State::Done));
    let handler = |_| async {
        let buffer = [0_u8; 128 << 10];
        tokio::task::yield_now().await;
        std::hint::black_box(&buffer);
        Ok::<_, Error>(())
    };
    queue.worker().run_until(is_done, handler).await;
}

#[tokio::test(start_paused = true)]
async fn retry_delays_are_exact_and_the_last_repeats() {
    let fixture = Fixture::open(Kind::Memory).await;
    let queue = fixture.jobs_with(lasting().max_attempts(5)).await;
    add(&queue, task("a")).await;
    let mut crew = Crew::start(queue.worker().retry_delays([secs(15), secs(1), secs(20)]));
    let (start, mut times) = (Instant::now(), Vec::new());
    for _ in 0..5 {
        crew.next().await.1.send(Err("broken")).unwrap();
        times.push(start.elapsed());
    }
    assert_eq!(times, [0, 15, 16, 36, 56].map(secs));
}
