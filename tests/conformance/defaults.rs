//! A worker for which nothing is set. Its spans of time are too long for any clock but a paused one.

use std::future::pending;

use duewheel::tasks::{Error, Options, State, Task, TaskQueue};
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

on_every_store!(
    an_old_instance_kills_no_task_of_a_new_kind,
    an_undecodable_task_waits_for_the_workers_own_delay,
);

const MINUTE: std::time::Duration = secs(60);

async fn jobs() -> Queue {
    let fixture = Fixture::open(Kind::Memory).await;
    fixture.jobs_with(Options::default()).await
}

async fn hang<T>(_: T) -> Result<(), Error> {
    pending().await
}

#[tokio::test(start_paused = true)]
async fn a_hung_handler_fails_after_five_minutes_with_an_error_that_names_the_setting() {
    let queue = jobs().await;
    add(&queue, task("a")).await;
    tokio::spawn(queue.worker().run(hang));
    sleep(5 * MINUTE - BRIEF).await;
    assert_eq!(status(&queue, "a").await.last_error, None);
    sleep(2 * BRIEF).await;
    let error = status(&queue, "a").await.last_error.unwrap();
    assert!(error.contains("Worker::timeout"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_hung_handler_holds_up_a_shutdown_for_twenty_seconds() {
    let queue = jobs().await;
    add(&queue, task("a")).await;
    let started = Instant::now();
    queue.worker().run_until(sleep(secs(1)), hang).await;
    assert_eq!(started.elapsed(), secs(21));
    let given_back = status(&queue, "a").await;
    assert_eq!((given_back.state, given_back.attempts), (State::Due, 0));
}

#[tokio::test(start_paused = true)]
async fn retries_go_on_for_a_day_at_least_and_fifty_hours_at_most() {
    let queue = jobs().await;
    queue.add_all(numbered(50)).await.unwrap();
    tokio::spawn(queue.worker().run(|_| async { Err("away") }));
    sleep(24 * 60 * MINUTE).await;
    assert_eq!(counts(&queue).await[4], 0);
    sleep(26 * 60 * MINUTE).await;
    assert_eq!(counts(&queue).await[4], 50);
}

#[tokio::test(start_paused = true)]
async fn tasks_run_when_a_partner_is_back_after_twenty_minutes() {
    let queue = jobs().await;
    queue.add_all(numbered(50)).await.unwrap();
    let back = Instant::now() + 20 * MINUTE;
    let handler = move |_| async move { (Instant::now() >= back).then_some(()).ok_or("away") };
    queue.worker().run_until(sleep(60 * MINUTE), handler).await;
    assert_eq!(counts(&queue).await, [0, 0, 0, 50, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_worker_whose_every_slot_hangs_stays_unhealthy_through_the_timeouts() {
    let queue = jobs().await;
    queue.add_all(numbered(100)).await.unwrap();
    let worker = queue.worker();
    let monitor = worker.monitor();
    let mended = Instant::now() + 12 * MINUTE;
    tokio::spawn(worker.run(move |lease| async move {
        match Instant::now() < mended {
            true => hang(lease).await,
            false => Ok(()),
        }
    }));
    sleep(MINUTE / 2).await;
    for minutes in 0..17 {
        assert_eq!(
            monitor.is_healthy(),
            !(4..15).contains(&minutes),
            "{minutes}"
        );
        sleep(MINUTE).await;
    }
}

#[derive(Serialize, Deserialize)]
enum Old {
    Charge,
}

#[derive(Serialize, Deserialize)]
enum New {
    Refund,
}

async fn an_old_instance_kills_no_task_of_a_new_kind(fixture: Fixture) {
    let old: TaskQueue<Old> = fixture.jobs_with(Options::default()).await;
    let new: TaskQueue<New> = fixture.jobs_with(Options::default()).await;
    let refunds = (0..100).map(|id| Task::new(id.to_string(), New::Refund));
    new.add_all(refunds).await.unwrap();
    let queue = fixture.jobs().await;
    let all_tried = until(async || {
        everything(&queue)
            .await
            .iter()
            .all(|task| task.attempts > 0)
    });
    old.worker().run_until(all_tried, hang).await;

    let all_done = until(async || counts(&queue).await == [0, 0, 0, 100, 0]);
    let refund = |_| async { Ok::<_, Error>(()) };
    new.worker().run_until(all_done, refund).await;
}

async fn an_undecodable_task_waits_for_the_workers_own_delay(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    let other: TaskQueue<Old> = fixture.jobs_with(Options::default()).await;
    let has_failed = until(async || state(&queue, "a").await == Some(State::Waiting));
    let worker = other.worker().retry_delays([2 * FAR]);
    worker.run_until(has_failed, hang).await;
    assert!(status(&queue, "a").await.due > fixture.now().await + FAR);
}
