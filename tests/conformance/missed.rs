//! Downtime, long pauses and busy workers, on paused time. The rules are above the seam, and the model's
//! transcripts show that every store gives them the same times.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use duewheel::tasks::{Added, Lease, Missed, Schedule, Scheduled, State};
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use futures::{FutureExt, StreamExt};
use tokio::time::sleep;

use crate::schedules::time_in;

const HOUR: Duration = secs(3600);

/// Gives the queue and the time of its first occurrence.
async fn scheduled(schedule: Schedule) -> (Fixture, Queue, SystemTime) {
    let fixture = Fixture::open(Kind::Memory).await;
    let queue = fixture.jobs_with(lasting().lease(FAR * 400)).await;
    queue.schedule("job", schedule, 0).await.unwrap();
    let first = queue.schedules().await.unwrap()[0].next.unwrap();
    (fixture, queue, first)
}

async fn sleep_until(fixture: &Fixture, time: SystemTime) {
    sleep(time.duration_since(fixture.now().await).unwrap()).await;
}

async fn run(queue: &Queue) -> Vec<SystemTime> {
    drain(queue).await.iter().map(|id| time_in(id)).collect()
}

#[tokio::test(start_paused = true)]
async fn each_policy_deals_with_a_downtime_and_a_minute_late_is_not_missed() {
    for (missed, late_ms, hours) in [
        (Missed::RunOnce, 60_001, &[3][..]),
        (Missed::RunOnce, 60_000, &[3]),
        (Missed::Skip, 60_001, &[]),
        (Missed::Skip, 60_000, &[3]),
        (Missed::RunAll, 60_001, &[0, 1, 2, 3]),
    ] {
        let (fixture, queue, first) = scheduled(Schedule::every(HOUR).missed(missed)).await;
        sleep_until(&fixture, first + HOUR * 3 + millis(late_ms)).await;
        let expected = Vec::from_iter(hours.iter().map(|&hour| first + HOUR * hour));
        assert_eq!(run(&queue).await, expected, "{missed:?}, {late_ms} ms late");
        assert_eq!(
            queue.schedules().await.unwrap()[0].next,
            Some(first + HOUR * 4)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn run_all_catches_up_the_latest_thousand_after_a_year_of_the_shortest_period() {
    let (fixture, queue, first) =
        scheduled(Schedule::every(millis(10)).missed(Missed::RunAll)).await;
    let now = first + FAR * 365;
    sleep_until(&fixture, now).await;
    assert_eq!(
        run(&queue).await,
        Vec::from_iter((0..1_000).rev().map(|back| now - millis(10) * back))
    );
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_a_downtime_even_with_a_consumer() {
    let (fixture, queue, first) = scheduled(Schedule::every(HOUR)).await;
    queue.pause().await.unwrap();
    let resume = async {
        sleep_until(&fixture, first + HOUR * 5 + HOUR / 2).await;
        queue.resume().await.unwrap();
    };
    let two = queue.consumer().take(2).then(async |lease| {
        let lease = lease.unwrap();
        lease.ack().await.unwrap();
        lease.due()
    });
    let (times, ()) = tokio::join!(two.collect::<Vec<_>>(), resume);
    assert_eq!(times, [first + HOUR * 5, first + HOUR * 6]);
}

#[tokio::test(start_paused = true)]
async fn a_busy_worker_catches_up_as_missed_says() {
    const PERIOD: Duration = millis(250);
    for (missed, periods) in [
        (Missed::RunOnce, [0, 20, 21]),
        (Missed::Skip, [0, 21, 22]),
        (Missed::RunAll, [0, 1, 2]),
    ] {
        let (_fixture, queue, first) = scheduled(Schedule::every(PERIOD).missed(missed)).await;
        let (note, noted) = std::sync::mpsc::channel();
        let slow_at_first = move |lease: Lease<u32>| {
            note.send(lease.due()).unwrap();
            let length = millis(if lease.due() == first { 5_100 } else { 1 });
            sleep(length).map(Ok::<_, String>)
        };
        let worker = queue.worker().concurrency(1);
        worker.run_until(sleep(secs(7)), slow_at_first).await;
        let times = Vec::from_iter(noted.try_iter().take(3));
        assert_eq!(times, periods.map(|n| first + PERIOD * n), "{missed:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_is_busy_with_other_work_keeps_a_run_waiting() {
    let (fixture, queue, first) = scheduled(Schedule::every(HOUR).missed(Missed::Skip)).await;
    add(&queue, task("other")).await;
    let mut consumer = queue.consumer();
    consumer.next().await.unwrap().unwrap().ack().await.unwrap();
    sleep_until(&fixture, first + HOUR * 3 + HOUR / 2).await;
    assert_eq!(run(&queue).await, [first]);
}

#[tokio::test(start_paused = true)]
async fn runs_that_are_snoozed_do_not_pile_up() {
    let (fixture, queue, first) = scheduled(Schedule::every(HOUR)).await;
    for hours in 0..10 {
        sleep_until(&fixture, first + HOUR * hours).await;
        while let Some(lease) = queue.claim().await.unwrap() {
            lease.snooze(HOUR * 24).await.unwrap();
        }
    }
    assert_eq!(queue.counts().await.unwrap().waiting, 2);
}

#[tokio::test(start_paused = true)]
async fn run_all_keeps_the_first_run_and_the_latest_thousand() {
    let (_fixture, queue, first) = scheduled(Schedule::every(HOUR).missed(Missed::RunAll)).await;
    let backlog = numbered(6).map(|task| task.priority(1));
    queue.add_all(backlog).await.unwrap();
    for _ in 0..6 {
        sleep(HOUR * 200).await;
        claim(&queue).await.ack().await.unwrap();
    }
    let hours = [0].into_iter().chain(200..1_200);
    let expected = Vec::from_iter(hours.map(|hour| first + HOUR * hour));
    assert_eq!(run(&queue).await, expected);

    // The runs that have ended no longer count.
    sleep(HOUR * 1_000).await;
    assert_eq!(run(&queue).await.len(), 1_000);
}

#[tokio::test(start_paused = true)]
async fn a_replaced_run_that_a_crash_left_behind_goes_with_the_next_occurrence() {
    let (fixture, queue, first) = scheduled(Schedule::every(HOUR)).await;
    sleep_until(&fixture, first).await;
    let long = claim(&queue).await;
    let miss_one = async || {
        sleep(HOUR).await;
        assert_nothing_due(&queue).await;
        queue
            .list(State::Due, None, 9)
            .await
            .unwrap()
            .tasks
            .remove(0)
            .id
    };
    let replaced = miss_one().await;
    miss_one().await;
    // As if it had never been withdrawn.
    assert_eq!(add(&queue, task(&replaced)).await, Added::New);
    miss_one().await;
    long.ack().await.unwrap();
    assert_eq!(run(&queue).await, [first + HOUR * 3]);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_copy_does_not_rewind_a_schedule() {
    let (source, _, first) = scheduled(Schedule::every(HOUR).missed(Missed::RunAll)).await;
    let target = Fixture::open(Kind::Memory).await;
    let queue = target
        .jobs_with(lasting().remember_done(Duration::ZERO))
        .await;
    source.store.copy_to(&target.store).await.unwrap();
    sleep_until(&target, first + HOUR / 2).await;
    assert_eq!(run(&queue).await, [first]);
    assert_refused(source.store.copy_to(&target.store).await, "already");
    assert!(run(&queue).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_order_of_a_maps_keys_is_no_change() {
    let queue = Fixture::open(Kind::Memory).await.jobs_with(lasting()).await;
    let map = || HashMap::<_, _>::from_iter((0..20).map(|key| (key, key)));
    for outcome in [Scheduled::New, Scheduled::Unchanged] {
        assert_eq!(
            queue
                .schedule("job", Schedule::every(HOUR), map())
                .await
                .unwrap(),
            outcome
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_year_of_a_monthly_schedule_runs_on_the_dot() {
    let monthly = Schedule::cron("0 9 L * *", "Europe/Paris").unwrap();
    let (fixture, queue, mut expected) = scheduled(monthly.clone()).await;
    let mut consumer = queue.consumer();
    for _ in 0..12 {
        let lease = consumer.next().await.unwrap().unwrap();
        assert_eq!((lease.due(), fixture.now().await), (expected, expected));
        lease.ack().await.unwrap();
        expected = monthly.next_after(expected).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_latest_missed_is_found_after_millions() {
    let dense = Schedule::cron("* * * * jan *", "UTC").unwrap();
    let march = Schedule::cron("0 0 1 mar *", "UTC").unwrap();
    let (fixture, queue, first) = scheduled(dense).await;
    let now = march.next_after(first + FAR * 365).unwrap();
    sleep_until(&fixture, now).await;
    let last = Schedule::cron("59 59 23 31 jan *", "UTC")
        .unwrap()
        .next_after(now - FAR * 40);
    assert_eq!(run(&queue).await, [last.unwrap()]);
}
