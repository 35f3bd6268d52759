//! A schedule's runs never overlap and never pile up.
//!
//! On a real clock any number of occurrences may pass between two calls, and each case allows for that.

use std::time::{Duration, SystemTime};

use duewheel::tasks::{Lease, Missed, Schedule, State};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::future::join_all;

use crate::schedules::{PERIOD, assert_consecutive, next_of, time_in};

on_every_store!(
    a_long_run_holds_up_the_next_and_missed_says_what_waits,
    only_run_all_catches_up_after_a_short_pause,
    a_backlog_does_not_cost_the_first_run_its_place,
    a_run_that_is_dead_or_waits_for_a_retry_holds_up_no_other,
    overlapping_runs_go_side_by_side,
);

const POLICIES: [Missed; 3] = [Missed::RunOnce, Missed::Skip, Missed::RunAll];

async fn often(queue: &Queue, missed: Missed) {
    let schedule = Schedule::every(PERIOD).missed(missed);
    queue.schedule("tick", schedule, 0).await.unwrap();
}

async fn next_run(fixture: &Fixture, queue: &Queue) -> Lease<u32> {
    fixture.pass(PERIOD).await;
    claim(queue).await
}

/// The times of the runs that have yet to start.
async fn unstarted(queue: &Queue) -> Vec<SystemTime> {
    let mut tasks = everything(queue).await;
    tasks.retain(|task| task.state == State::Due && task.id.starts_with("tick@"));
    tasks.iter().map(|task| time_in(&task.id)).collect()
}

async fn latest_occurrence(queue: &Queue) -> SystemTime {
    next_of(queue).await - PERIOD
}

async fn a_long_run_holds_up_the_next_and_missed_says_what_waits(fixture: Fixture) {
    // The options for groups do not apply.
    let options = lasting().group_concurrency(9);
    let rivals = join_all([(); 3].map(|()| fixture.instance(options.clone()))).await;
    let queue = &rivals[0];
    for missed in POLICIES {
        often(queue, missed).await;
        let first = next_of(queue).await;
        let long = next_run(&fixture, queue).await;
        assert_eq!(long.group(), None);
        for _ in 0..4 {
            fixture.pass(PERIOD).await;
            join_all(rivals.iter().map(assert_nothing_due)).await;
        }
        let (waiting, latest) = (unstarted(queue).await, latest_occurrence(queue).await);
        match missed {
            Missed::RunOnce => assert_eq!(waiting, [latest]),
            Missed::Skip => assert!(waiting.is_empty(), "{waiting:?}"),
            _ => {
                assert_consecutive(first + PERIOD, &waiting);
                assert_eq!(waiting.last(), Some(&latest));
            }
        }

        assert!(queue.pause_schedule("tick").await.unwrap());
        long.ack().await.unwrap();
        let run = Vec::from_iter(drain(queue).await.iter().map(|id| time_in(id)));
        assert_eq!(run, waiting, "{missed:?}");
        queue.unschedule("tick").await.unwrap();
    }
}

async fn only_run_all_catches_up_after_a_short_pause(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for missed in POLICIES {
        queue.pause().await.unwrap();
        often(&queue, missed).await;
        let first = next_of(&queue).await;
        fixture.pass(PERIOD * 4).await;
        queue.resume().await.unwrap();

        let run = claim(&queue).await;
        let waiting = unstarted(&queue).await;
        if missed == Missed::RunAll {
            assert!(run.due() == first && waiting.len() >= 3);
            assert_consecutive(first + PERIOD, &waiting);
        } else {
            assert_eq!(run.due(), latest_occurrence(&queue).await);
            assert!(waiting.is_empty(), "{waiting:?}");
        }
        queue.unschedule("tick").await.unwrap();
        run.ack().await.unwrap();
    }
}

async fn a_backlog_does_not_cost_the_first_run_its_place(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let backlog = numbered(4).map(|task| task.priority(1));
    queue.add_all(backlog).await.unwrap();
    often(&queue, Missed::RunOnce).await;
    next_run(&fixture, &queue).await.ack().await.unwrap();
    let [first] = unstarted(&queue).await[..] else {
        panic!("not one run")
    };
    for _ in 0..3 {
        next_run(&fixture, &queue).await.ack().await.unwrap();
        let latest = latest_occurrence(&queue).await;
        assert_eq!(unstarted(&queue).await, [first, latest]);
    }
    assert_eq!(claim(&queue).await.due(), first);
}

async fn a_run_that_is_dead_or_waits_for_a_retry_holds_up_no_other(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().ordered_groups(true)).await;
    often(&queue, Missed::Skip).await;
    let dead = next_run(&fixture, &queue).await;
    dead.bury("broken").await.unwrap();
    let failed = next_run(&fixture, &queue).await;
    failed.retry_after(FAR).await.unwrap();
    let third = next_run(&fixture, &queue).await;
    assert!(dead.due() < failed.due() && failed.due() < third.due());

    // But its retry does not run beside another.
    let now = Duration::ZERO;
    assert!(queue.reschedule(failed.id(), now).await.unwrap());
    assert_nothing_due(&queue).await;
    third.ack().await.unwrap();
    assert_eq!(claim(&queue).await.id(), failed.id());
}

async fn overlapping_runs_go_side_by_side(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let schedule = Schedule::every(PERIOD).missed(Missed::Skip).overlap(true);
    queue.schedule("tick", schedule, 0).await.unwrap();
    assert!(queue.schedules().await.unwrap()[0].overlap);
    for _ in 0..3 {
        drop(next_run(&fixture, &queue).await);
    }
    assert_eq!(counts(&queue).await, [0, 0, 3, 0, 0]);

    // They still do not pile up.
    let backlog = numbered(3).map(|task| task.priority(1));
    queue.add_all(backlog).await.unwrap();
    for _ in 0..3 {
        next_run(&fixture, &queue).await.ack().await.unwrap();
    }
    assert_eq!(unstarted(&queue).await.len(), 1);
}
