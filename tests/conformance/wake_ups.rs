//! What wakes a waiting consumer. Each waits in a `Sleeper`, where polling cannot hide a lost wake-up.

use std::future::pending;

use duewheel::tasks::{Lease, State};
use duewheel_support::sleeper::{Sleeper, next_lease};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::StreamExt;
use futures::stream::FusedStream;
use tokio::sync::mpsc;
use tokio::time::timeout;

on_every_store!(
    a_new_schedule_wakes_a_consumer,
    the_end_of_a_rate_limits_window_wakes_a_consumer,
    an_earlier_add_from_another_handle_wakes_a_consumer,
    every_way_of_becoming_due_wakes_a_consumer,
    a_consumer_wakes_when_anothers_lease_expires,
    resuming_and_reviving_all_wake_a_consumer,
    a_dropped_consumer_does_not_take_a_wake_up_with_it,
    a_restarted_consumer_needs_no_new_add,
    competing_consumers_get_each_task_once,
    an_add_wakes_an_idle_worker,
    closing_ends_consumers_and_fails_later_calls,
);

fn spawn<T: Send + 'static>(
    fixture: &Fixture,
    future: impl Future<Output = T> + Send + 'static,
) -> Sleeper<T> {
    match fixture.is_exact() {
        true => Sleeper::on_this_runtime(future),
        false => Sleeper::on_held_clock(future),
    }
}

pub fn consume(fixture: &Fixture, queue: &Queue) -> Sleeper<Option<Lease<u32>>> {
    spawn(fixture, next_lease(queue.consumer()))
}

/// A consumer that has found nothing.
pub async fn asleep(fixture: &Fixture, queue: &Queue) -> Sleeper<Option<Lease<u32>>> {
    let sleeper = consume(fixture, queue);
    sleeper.wait_until_idle(queue).await;
    sleeper
}

pub async fn woken(sleeper: Sleeper<Option<Lease<u32>>>) -> Lease<u32> {
    sleeper.output().await.expect("the store is open")
}

async fn an_earlier_add_from_another_handle_wakes_a_consumer(fixture: Fixture) {
    let queue = fixture.jobs().await;
    put(&queue, task("late"), State::Waiting).await;
    let sleeper = asleep(&fixture, &queue).await;
    add(&fixture.jobs().await, task("soon").after(BRIEF)).await;
    let lease = woken(sleeper).await;
    assert_eq!(lease.id(), "soon");
    assert!(fixture.now().await >= lease.due());
}

async fn every_way_of_becoming_due_wakes_a_consumer(fixture: Fixture) {
    let queue = fixture.jobs().await;
    put(&queue, task("a"), State::Waiting).await;

    let sleeper = asleep(&fixture, &queue).await;
    assert!(queue.reschedule("a", BRIEF).await.unwrap());
    let rescheduled = woken(sleeper).await;

    let sleeper = asleep(&fixture, &queue).await;
    rescheduled.retry_after(BRIEF).await.unwrap();
    woken(sleeper).await.bury("broken").await.unwrap();

    let sleeper = asleep(&fixture, &queue).await;
    assert!(queue.revive("a").await.unwrap());
    let revived = woken(sleeper).await;

    add(&queue, task("a").version(1)).await;
    let sleeper = asleep(&fixture, &queue).await;
    revived.ack().await.unwrap();
    woken(sleeper).await.retry_after(FAR).await.unwrap();

    let sleeper = asleep(&fixture, &queue).await;
    add(&queue, task("a").version(2)).await;
    assert_eq!(woken(sleeper).await.version(), 2);
}

async fn a_consumer_wakes_when_anothers_lease_expires(fixture: Fixture) {
    let queue = fixture.jobs().await;
    drop(lease(&fixture.jobs_with(brief()).await, task("a")).await);
    assert_eq!(woken(consume(&fixture, &queue)).await.attempt(), 2);
}

async fn resuming_and_reviving_all_wake_a_consumer(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    queue.pause().await.unwrap();
    let sleeper = asleep(&fixture, &queue).await;
    fixture.jobs().await.resume().await.unwrap();
    woken(sleeper).await.bury("broken").await.unwrap();

    let sleeper = asleep(&fixture, &queue).await;
    assert_eq!(queue.revive_all().await.unwrap(), 1);
    assert_eq!(woken(sleeper).await.id(), "a");
}

async fn a_dropped_consumer_does_not_take_a_wake_up_with_it(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let sleepers = [
        asleep(&fixture, &queue).await,
        asleep(&fixture, &queue).await,
        asleep(&fixture, &queue).await,
    ];
    let [dropped, first, second] = sleepers;
    dropped.abort().await;
    queue
        .add_all(numbered(2).map(|task| task.after(BRIEF)))
        .await
        .unwrap();
    assert_ne!(woken(first).await.id(), woken(second).await.id());
}

async fn a_restarted_consumer_needs_no_new_add(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let mut first = queue.consumer();
    assert!(timeout(BRIEF, first.next()).await.is_err());
    add(&queue, task("a").after(BRIEF)).await;
    drop((first, queue));
    let restarted = consume(&fixture, &fixture.jobs().await);
    assert_eq!(woken(restarted).await.id(), "a");
}

async fn competing_consumers_get_each_task_once(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let consumers = futures::stream::select_all((0..8).map(|_| queue.consumer()));
    let payloads = consumers.take(200).map(|lease| *lease.unwrap().payload());
    let sleeper = spawn(&fixture, payloads.collect::<Vec<_>>());
    sleeper.wait_until_idle(&queue).await;
    queue.add_all(numbered(200)).await.unwrap();
    let mut delivered = sleeper.output().await;
    delivered.sort_unstable();
    assert_eq!(delivered, Vec::from_iter(0..200));
}

async fn an_add_wakes_an_idle_worker(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let (started, mut leases) = mpsc::unbounded_channel();
    let handler = move |lease: Lease<u32>| {
        started.send(lease).unwrap();
        pending::<Result<(), &str>>()
    };
    let worker = queue.worker().run_until(pending::<()>(), handler);
    let sleeper = spawn(&fixture, async move {
        tokio::spawn(worker);
        leases.recv().await
    });
    sleeper.wait_until_idle(&queue).await;
    add(&queue, task("a")).await;
    assert_eq!(woken(sleeper).await.id(), "a");
}

async fn closing_ends_consumers_and_fails_later_calls(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let held = lease(&queue, task("a")).await;
    let sleeper = asleep(&fixture, &queue).await;
    fixture.store.clone().close().await.unwrap();
    assert!(sleeper.output().await.is_none());

    let mut late = queue.consumer();
    assert!(late.next().await.is_none() && late.is_terminated());
    assert!(late.next().await.is_none());
    assert!(queue.add(task("b")).await.unwrap_err().is_closed());
    assert!(queue.claim().await.unwrap_err().is_closed());
    assert!(held.ack().await.unwrap_err().is_closed());
    assert!(
        fixture
            .store
            .queue::<u32>("new", lasting())
            .await
            .unwrap_err()
            .is_closed()
    );
    fixture.store.close().await.unwrap();
}

async fn a_new_schedule_wakes_a_consumer(fixture: Fixture) {
    let (queue, other) = (fixture.jobs().await, fixture.instance(lasting()).await);
    let sleeper = asleep(&fixture, &queue).await;
    other
        .schedule("tick", duewheel::tasks::Schedule::every(BRIEF), 0)
        .await
        .unwrap();
    assert!(woken(sleeper).await.id().starts_with("tick@"));
}

async fn the_end_of_a_rate_limits_window_wakes_a_consumer(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().rate_limit(1, BRIEF * 3)).await;
    queue.add_all([task("a"), task("b")]).await.unwrap();
    drop(claim(&queue).await);
    assert_eq!(woken(consume(&fixture, &queue)).await.id(), "b");
}
