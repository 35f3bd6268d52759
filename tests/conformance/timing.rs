//! Exact times and rounding, which only paused time can show.

use std::collections::HashSet;
use std::time::Duration;

use duewheel::Cancel;
use duewheel::tasks::{Options, State};
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use futures::StreamExt;
use tokio::time::{Instant, advance};

use crate::worker::Crew;

async fn paused(options: Options) -> (Fixture, Queue) {
    let fixture = Fixture::open(Kind::Memory).await;
    let queue = fixture.jobs_with(options).await;
    (fixture, queue)
}

async fn assert_changes_after(queue: &Queue, time: Duration, from: State, to: Option<State>) {
    advance(time - Duration::from_nanos(1)).await;
    assert_eq!(state(queue, "a").await, Some(from));
    advance(Duration::from_nanos(1)).await;
    assert_eq!(state(queue, "a").await, to);
}

#[tokio::test(start_paused = true)]
async fn a_future_time_rounds_up_and_the_clock_rounds_down() {
    let (fixture, queue) = paused(lasting()).await;
    let (start, micros) = (fixture.now().await, Duration::from_micros);
    advance(micros(400)).await;
    for (id, task, due) in [
        ("zero", task("zero"), start),
        ("past", task("past").at(past(5) + micros(900)), past(5)),
        ("tiny", task("tiny").after(micros(1)), start + millis(1)),
        ("whole", task("whole").after(millis(1)), start + millis(2)),
        (
            "at",
            task("at").at(start + micros(2_001)),
            start + millis(3),
        ),
    ] {
        add(&queue, task).await;
        assert_eq!(status(&queue, id).await.due, due, "{id}");
    }
    assert_eq!(drain(&queue).await, ["past", "zero"]);
}

#[tokio::test(start_paused = true)]
async fn cancel_wins_until_the_due_millisecond() {
    let (fixture, queue) = paused(lasting()).await;
    queue
        .add_all(numbered(2).map(|task| task.after(secs(5))))
        .await
        .unwrap();
    fixture.pass(millis(4_999)).await;
    assert_eq!(queue.cancel("0").await.unwrap(), Cancel::Cancelled(0));
    fixture.pass(millis(1)).await;
    assert_eq!(queue.cancel("1").await.unwrap(), Cancel::TooLate);
}

#[tokio::test(start_paused = true)]
async fn the_defaults_are_five_leases_of_30_seconds_and_an_hour_of_memory() {
    let (_bench, queue) = paused(Options::default()).await;
    add(&queue, task("a").after(secs(5))).await;
    assert_changes_after(&queue, secs(5), State::Waiting, Some(State::Due)).await;
    for attempt in 1..=5 {
        drop(claim(&queue).await);
        let then = if attempt < 5 { State::Due } else { State::Dead };
        assert_changes_after(&queue, secs(30), State::Leased, Some(then)).await;
    }
    put(&queue, task("a").version(1), State::Done).await;
    assert_changes_after(&queue, secs(60 * 60), State::Done, None).await;
}

#[tokio::test(start_paused = true)]
async fn a_renewed_lease_outlives_its_first_expiry_and_is_stale_from_its_second() {
    let (fixture, queue) = paused(lasting().lease(secs(10))).await;
    let lease = lease(&queue, task("a")).await;
    fixture.pass(millis(9_999)).await;
    lease.renew().await.unwrap();
    assert_changes_after(&queue, secs(10), State::Leased, Some(State::Due)).await;
    assert_lost(lease.ack().await);
}

#[tokio::test(start_paused = true)]
async fn an_id_can_be_remembered_for_ever() {
    let (_bench, queue) = paused(lasting().remember_done(Duration::MAX)).await;
    put(&queue, task("a"), State::Done).await;
    advance(200 * 366 * FAR).await;
    assert_eq!(counts(&queue).await, [0, 0, 0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_waiting_50_seconds_gets_a_3_second_task_on_time() {
    let (fixture, queue) = paused(lasting()).await;
    let start = Instant::now();
    add(&queue, task("late").after(secs(50))).await;
    let arrivals = queue
        .consumer()
        .take(2)
        .map(move |lease| (lease.unwrap().id().to_owned(), start.elapsed()));
    let arrivals = tokio::spawn(arrivals.collect::<Vec<_>>());
    fixture.pass(secs(1)).await;
    add(&fixture.jobs().await, task("soon").after(secs(3))).await;
    assert_eq!(
        arrivals.await.unwrap(),
        [("soon".into(), secs(4)), ("late".into(), secs(50))]
    );
}

#[tokio::test(start_paused = true)]
async fn a_workers_backoff_doubles_with_jitter_up_to_its_limit() {
    let (_bench, queue) = paused(lasting()).await;
    add(&queue, task("a")).await;
    let mut crew = Crew::start(queue.worker().backoff(secs(1), secs(16)));
    let mut waits = HashSet::new();
    let mut finish = crew.next().await.1;
    for least in [1, 2, 4, 8, 8, 8, 8, 8, 8].map(secs) {
        let failed = Instant::now();
        finish.send(Err("again")).unwrap();
        finish = crew.next().await.1;
        assert!(
            (least..=2 * least).contains(&failed.elapsed()),
            "{:?} for {least:?}",
            failed.elapsed()
        );
        waits.insert(failed.elapsed());
    }
    assert!(waits.len() > 4, "no jitter in {waits:?}");
}
