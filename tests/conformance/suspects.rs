//! Tasks whose leases keep expiring. `crashes` does the same with real processes.

use std::time::Duration;

use duewheel::tasks::{Error, OnDuplicate, Options, State, Store, Task, TaskQueue};
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use futures::StreamExt;
use tokio::time::{Instant, sleep};
use tokio_test::{assert_pending, task};

use crate::worker::Crew;

on_every_store!(
    five_expiries_in_a_row_kill_a_task_whatever_its_attempts,
    a_handler_that_ends_its_lease_starts_the_count_again,
    the_count_belongs_to_one_version_and_one_life,
    the_count_outlasts_a_shutdown_and_a_copy,
    an_earlier_expiry_is_not_given_as_the_cause_of_death,
    a_last_attempt_after_an_expiry_runs_alone,
    earlier_attempts_after_an_expiry_run_side_by_side,
    a_hung_handler_holds_up_a_last_attempt_for_only_one_lease,
    a_hung_last_attempt_does_not_stop_the_queue,
    an_errors_text_makes_no_suspect,
    suspects_that_have_returned_run_side_by_side,
    other_tasks_pass_the_suspects_that_wait_for_their_turn,
    a_consumer_yields_one_suspect_at_a_time,
);

/// Leaves `count` tasks due after one attempt each, as a crash does.
async fn crash_with(fixture: &Fixture, count: u32) {
    crash_repeatedly(fixture, count, 1).await;
}

async fn crash_repeatedly(fixture: &Fixture, count: u32, times: u32) {
    let queue = fixture.jobs().await;
    for task in numbered(count) {
        // Each ranks before those that have expired already.
        let priority = counts(&queue).await[1] as u8;
        add(&queue, task.priority(priority)).await;
        expire(fixture, times).await;
    }
}

async fn expire(fixture: &Fixture, times: u32) {
    for _ in 0..times {
        drop(fixture.expired_lease().await);
    }
}

/// Checks that the task "0" dies of exactly this many more expiries.
async fn assert_dies_after(fixture: &Fixture, expiries: u32) {
    let queue = fixture.jobs().await;
    expire(fixture, expiries - 1).await;
    assert_eq!(state(&queue, "0").await, Some(State::Due));
    expire(fixture, 1).await;
    let dead = status(&queue, "0").await;
    assert_eq!(dead.state, State::Dead);
    assert_eq!(dead.last_error.unwrap(), "the lease expired");
}

async fn five_expiries_in_a_row_kill_a_task_whatever_its_attempts(fixture: Fixture) {
    add(&fixture.jobs().await, task("0")).await;
    assert_dies_after(&fixture, 5).await;
}

async fn a_handler_that_ends_its_lease_starts_the_count_again(fixture: Fixture) {
    let queue = fixture.jobs().await;
    crash_repeatedly(&fixture, 1, 4).await;
    claim(&queue).await.snooze(Duration::ZERO).await.unwrap();
    expire(&fixture, 4).await;
    let lease = claim(&queue).await;
    lease.retry_after(Duration::ZERO).await.unwrap();
    assert_dies_after(&fixture, 5).await;
}

async fn the_count_belongs_to_one_version_and_one_life(fixture: Fixture) {
    let queue = fixture.jobs().await;
    crash_repeatedly(&fixture, 1, 3).await;
    add(&queue, task("0").on_duplicate(OnDuplicate::Replace)).await;
    assert_dies_after(&fixture, 2).await;
    assert!(queue.revive("0").await.unwrap());
    assert_dies_after(&fixture, 5).await;
    assert_eq!(queue.revive_all().await.unwrap(), 1);
    expire(&fixture, 3).await;
    add(&queue, task("0").version(1)).await;
    assert_dies_after(&fixture, 5).await;
}

async fn the_count_outlasts_a_shutdown_and_a_copy(mut fixture: Fixture) {
    let queue = fixture.jobs().await;
    crash_repeatedly(&fixture, 1, 3).await;
    let mut crew = Crew::start(queue.worker().shutdown_grace(Duration::ZERO));
    let _handler = crew.next().await;
    crew.stop().await;
    until(async || state(&queue, "0").await == Some(State::Due)).await;

    let elsewhere = Store::open("memory:").await.unwrap();
    fixture.store.copy_to(&elsewhere).await.unwrap();
    fixture.store.delete_queue("jobs").await.unwrap();
    elsewhere.copy_to(&fixture.store).await.unwrap();
    if fixture.is_durable() {
        fixture.reopen().await;
    }
    assert_dies_after(&fixture, 2).await;
}

async fn an_earlier_expiry_is_not_given_as_the_cause_of_death(fixture: Fixture) {
    crash_with(&fixture, 1).await;
    let queue = fixture.jobs_with(lasting().max_attempts(3)).await;
    for _ in 0..2 {
        let lease = claim(&queue).await;
        lease.retry_after(Duration::ZERO).await.unwrap();
    }
    let dead = status(&queue, "0").await;
    assert_eq!(dead.last_error.unwrap(), "out of attempts");
}

async fn a_last_attempt_after_an_expiry_runs_alone(fixture: Fixture) {
    crash_with(&fixture, 2).await;
    let queue = fixture.jobs_with(lasting().max_attempts(2)).await;
    add(&queue, task("before").priority(9)).await;
    queue.add_all([task("after"), task("last")]).await.unwrap();
    let mut crew = Crew::start(queue.worker());
    for id in ["before", "1", "0"] {
        let handler = crew.next().await;
        fixture.pass(BRIEF).await;
        assert_eq!((handler.0.id(), counts(&queue).await[2]), (id, 1));
    }
    let _together = [crew.next().await, crew.next().await];
}

async fn earlier_attempts_after_an_expiry_run_side_by_side(fixture: Fixture) {
    crash_with(&fixture, 3).await;
    let queue = fixture.jobs_with(lasting().max_attempts(3)).await;
    let mut crew = Crew::start(queue.worker());
    let together = [crew.next().await, crew.next().await, crew.next().await];
    assert_eq!(together.map(|(lease, _)| lease.attempt()), [2; 3]);
}

async fn a_hung_handler_holds_up_a_last_attempt_for_only_one_lease(fixture: Fixture) {
    crash_with(&fixture, 1).await;
    let options = lasting().lease(secs(2)).max_attempts(2);
    let queue = fixture.jobs_with(options).await;
    add(&queue, task("hung").priority(9)).await;
    let mut crew = Crew::start(queue.worker());
    let handlers = [crew.next().await, crew.next().await];
    assert_eq!([handlers[0].0.id(), handlers[1].0.id()], ["hung", "0"]);
}

async fn a_hung_last_attempt_does_not_stop_the_queue(fixture: Fixture) {
    crash_with(&fixture, 1).await;
    let queue = fixture.jobs_with(lasting().max_attempts(2)).await;
    add(&queue, task("next")).await;
    let mut crew = Crew::start(queue.worker().stuck_after(BRIEF));
    let handlers = [crew.next().await, crew.next().await];
    assert_eq!([handlers[0].0.id(), handlers[1].0.id()], ["0", "next"]);
}

async fn an_errors_text_makes_no_suspect(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().max_attempts(2)).await;
    queue.add_all(numbered(2)).await.unwrap();
    for lease in claim_many(&queue, 2).await {
        let failing = lease.fail_after(Duration::ZERO, "the lease expired");
        failing.await.unwrap();
    }
    let mut crew = Crew::start(queue.worker());
    let _together = [crew.next().await, crew.next().await];
}

async fn suspects_that_have_returned_run_side_by_side(fixture: Fixture) {
    crash_repeatedly(&fixture, 2, 2).await;
    let queue = fixture.jobs_with(lasting().max_attempts(4)).await;
    let mut crew = Crew::start(queue.worker());
    for _ in 0..2 {
        let (alone, _handler) = crew.next().await;
        alone.retry_after(FAR).await.unwrap();
    }
    for id in ["0", "1"] {
        assert!(queue.reschedule(id, Duration::ZERO).await.unwrap());
    }
    let _on_their_last_attempts = [crew.next().await, crew.next().await];
}

async fn other_tasks_pass_the_suspects_that_wait_for_their_turn(fixture: Fixture) {
    crash_repeatedly(&fixture, 4, 2).await;
    let queue = fixture.jobs().await;
    assert!(queue.set_priority("1", 0).await.unwrap());
    add(&queue, task("between").priority(2)).await;
    queue.add_all([task("after"), task("last")]).await.unwrap();
    let mut crew = Crew::start(queue.worker().stuck_after(BRIEF).timeout(FAR));
    let mut running = Vec::new();
    for id in ["3", "between", "after", "last"] {
        running.push(crew.next().await);
        assert_eq!(running.last().unwrap().0.id(), id);
    }
    let mut suspect = running.remove(0);
    for (id, due) in [("2", 3), ("0", 2), ("1", 1)] {
        fixture.pass(BRIEF).await;
        assert_eq!(counts(&queue).await[1], due);
        drop(suspect.1);
        suspect = crew.next().await;
        assert_eq!(suspect.0.id(), id);
    }
}

async fn a_consumer_yields_one_suspect_at_a_time(fixture: Fixture) {
    crash_repeatedly(&fixture, 2, 2).await;
    let queue = fixture.jobs().await;
    add(&queue, task("fresh")).await;
    let mut consumer = queue.consumer();
    let mut next = async || eventually(consumer.next()).await.unwrap().unwrap();
    let (first, fresh) = (next().await, next().await);
    assert_eq!([first.id(), fresh.id()], ["1", "fresh"]);

    let mut second = task::spawn(next());
    assert_pending!(second.poll());
    fixture.pass(BRIEF).await;
    assert_pending!(second.poll());
    first.ack().await.unwrap();
    assert_eq!(second.await.id(), "0");
}

#[tokio::test(start_paused = true)]
async fn fifteen_suspects_and_a_long_export_hold_up_a_fresh_task_for_one_lease() {
    const LEASE: Duration = secs(30);
    let fixture = Fixture::open(Kind::Memory).await;
    crash_repeatedly(&fixture, 15, 4).await;
    let queue: Queue = fixture.jobs_with(Options::default()).await;
    add(&queue, task("export").priority(255)).await;
    add(&queue, task("fresh")).await;
    let started = Instant::now();
    tokio::spawn(queue.worker().run(|lease| async move {
        match lease.id() {
            "export" => sleep(9 * LEASE).await,
            id if id.parse::<u8>().is_ok() => sleep(2 * LEASE).await,
            _ => {}
        }
        Ok::<_, Error>(())
    }));
    sleep(LEASE + BRIEF).await;
    assert_eq!(state(&queue, "fresh").await, Some(State::Done));

    // The suspects are still taking turns, and slow nothing a second time.
    for id in ["second", "third", "fourth"] {
        sleep(4 * LEASE - BRIEF).await;
        add(&queue, task(id)).await;
        sleep(BRIEF).await;
        assert_eq!(state(&queue, id).await, Some(State::Done));
    }
    tokio::time::sleep_until(started + 32 * LEASE).await;
    assert_eq!(counts(&queue).await, [0, 0, 0, 20, 0]);
}

#[tokio::test]
async fn more_suspects_than_redis_can_pass_over_still_run_one_at_a_time() {
    let fixture = Fixture::open(Kind::Redis).await;
    let queue: TaskQueue<String> = fixture.jobs_with(lasting().lease(BRIEF)).await;
    for priority in 0..22 {
        let task = Task::new(priority.to_string(), "x".repeat(1_000_000));
        queue.add(task.priority(priority)).await.unwrap();
        for _ in 0..2 {
            std::mem::forget(queue.claim().await.unwrap().unwrap());
            fixture.pass(BRIEF).await;
        }
    }
    let queue: TaskQueue<String> = fixture.jobs_with(lasting()).await;
    let mut consumer = queue.consumer();
    let first = eventually(consumer.next()).await.unwrap().unwrap();
    assert!(tokio::time::timeout(BRIEF, consumer.next()).await.is_err());
    first.ack().await.unwrap();
    assert_eq!(
        eventually(consumer.next()).await.unwrap().unwrap().id(),
        "20"
    );
}
