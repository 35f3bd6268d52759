//! Downtime, long pauses and busy workers, on paused time. The rules are above the seam, and the model's
//! transcripts show that every store gives them the same times.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use duewheel::tasks::{Missed, Schedule, Scheduled};
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use futures::StreamExt;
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
        (Missed::RunOnce, 60_000, &[2, 3]),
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
        Vec::from_iter((0..=7_000).rev().map(|back| now - millis(10) * back))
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
    let two = queue.consumer().take(2).map(|lease| lease.unwrap().due());
    let (times, ()) = tokio::join!(two.collect::<Vec<_>>(), resume);
    assert_eq!(times, [first + HOUR * 5, first + HOUR * 6]);
}

#[tokio::test(start_paused = true)]
async fn a_busy_worker_or_consumer_misses_none() {
    let (fixture, queue, first) = scheduled(Schedule::every(HOUR).missed(Missed::Skip)).await;
    let slow = async |_| {
        sleep(HOUR * 10).await;
        Ok::<_, String>(())
    };
    let worker = queue.worker().concurrency(1).timeout(FAR);
    worker
        .shutdown_grace(Duration::ZERO)
        .run_until(sleep_until(&fixture, first + HOUR * 5 + HOUR / 2), slow)
        .await;
    assert_eq!(
        run(&queue).await,
        Vec::from_iter((0..=5).map(|hour| first + HOUR * hour))
    );

    let mut consumer = queue.consumer();
    drop(consumer.next().await);
    queue
        .schedule("later", Schedule::every(HOUR / 2).missed(Missed::Skip), 0)
        .await
        .unwrap();
    sleep(HOUR * 3 + HOUR / 4).await;
    assert_eq!(run(&queue).await.len(), 3 + 6);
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
