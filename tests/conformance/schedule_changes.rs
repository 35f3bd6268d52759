//! What operators and deploys do to schedules.

use duewheel::tasks::{Missed, Schedule, ScheduleStatus, Scheduled, State};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::future::try_join_all;

use crate::schedules::{NEVER_IN_A_TEST, PERIOD, next_of};
use crate::wake_ups::{asleep, woken};

on_every_store!(
    unschedule_adds_no_run_and_withdraws_those_that_have_not_started,
    a_pause_outlasts_schedule_and_missed_decides_afterwards,
    an_extra_run_neither_overlaps_nor_piles_up,
    retain_schedules_removes_the_rest,
);
// Only one instance can have a `memory:` store.
on_durable_stores!(a_running_instance_puts_its_definition_back);

fn rare() -> Schedule {
    Schedule::every(NEVER_IN_A_TEST)
}

fn each() -> Schedule {
    Schedule::every(PERIOD).missed(Missed::RunAll)
}

async fn unschedule_adds_no_run_and_withdraws_those_that_have_not_started(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue.schedule("tick", each(), 0).await.unwrap();
    fixture.pass(PERIOD * 3).await;
    let started = claim(&queue).await;
    queue.pause().await.unwrap();
    let before = counts(&queue).await;
    assert!(before[1] >= 2);
    fixture.pass(PERIOD * 3).await;
    assert_nothing_due(&queue).await;
    assert_eq!(counts(&queue).await, before);

    assert!(queue.unschedule("tick").await.unwrap());
    queue.resume().await.unwrap();
    started.ack().await.unwrap();
    assert_nothing_due(&queue).await;
    assert_eq!(counts(&queue).await, [0, 0, 0, 1, 0]);
}

async fn a_pause_outlasts_schedule_and_missed_decides_afterwards(fixture: Fixture) {
    let (queue, restarted) = (fixture.jobs().await, fixture.instance(lasting()).await);
    assert!(!queue.pause_schedule("tick").await.unwrap());
    assert!(!queue.resume_schedule("tick").await.unwrap());
    queue.schedule("tick", each(), 0).await.unwrap();
    let first = next_of(&queue).await;
    assert!(queue.pause_schedule("tick").await.unwrap());
    fixture.pass(PERIOD * 3).await;
    for (version, outcome) in [(0, Scheduled::Unchanged), (1, Scheduled::Replaced)] {
        let storing = restarted.schedule("tick", each().version(version), 0);
        assert_eq!(storing.await.unwrap(), outcome);
        let status = &queue.schedules().await.unwrap()[0];
        assert_eq!((status.paused, status.next), (true, None));
        assert_nothing_due(&queue).await;
    }
    assert!(queue.stats().await.unwrap().lag.is_zero());
    let extra = queue.run_schedule("tick").await.unwrap().unwrap();
    assert_eq!(drain(&queue).await, [extra]);

    let sleeper = asleep(&fixture, &queue).await;
    assert!(restarted.resume_schedule("tick").await.unwrap());
    assert_eq!(woken(sleeper).await.due(), first);
    assert!(!queue.schedules().await.unwrap()[0].paused);
}

async fn an_extra_run_neither_overlaps_nor_piles_up(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let run = async || queue.run_schedule("rare").await.unwrap();
    assert_eq!(run().await, None);
    let schedule = rare().missed(Missed::Skip);
    queue.schedule("rare", schedule, 7).await.unwrap();
    let next = next_of(&queue).await;
    let (first, lease) = (run().await.unwrap(), claim(&queue).await);
    assert_eq!((lease.id(), *lease.payload()), (&*first, 7));

    let second = run().await.unwrap();
    assert_eq!(run().await.unwrap(), second);
    assert_nothing_due(&queue).await;
    lease.ack().await.unwrap();
    assert_eq!(drain(&queue).await, [second]);
    assert_eq!(next_of(&queue).await, next);
}

async fn retain_schedules_removes_the_rest(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for name in ["kept", "old", "older"] {
        queue.schedule(name, rare(), 0).await.unwrap();
    }
    let kept = queue.run_schedule("kept").await.unwrap().unwrap();
    let old = queue.run_schedule("old").await.unwrap().unwrap();
    let removed = queue.retain_schedules(["kept", "absent"]).await.unwrap();
    assert_eq!(removed, ["old", "older"]);
    assert_eq!(queue.schedules().await.unwrap().len(), 1);
    assert_eq!(state(&queue, &old).await, None);
    assert_eq!(state(&queue, &kept).await, Some(State::Due));
}

async fn a_running_instance_puts_its_definition_back(fixture: Fixture) {
    let (running, other) = (fixture.jobs().await, fixture.instance(lasting()).await);
    // Enough for them to be read by the page.
    let mut names = Vec::from_iter((0..20).map(|number| format!("same-{number}")));
    names.extend(["changed", "newer", "own", "paused", "removed"].map(str::to_owned));
    let storing = names.iter().map(|name| running.schedule(name, rare(), 1));
    try_join_all(storing).await.unwrap();
    // Its own later change stands, through whichever handle.
    let own = fixture.jobs().await;
    own.schedule("own", rare(), 3).await.unwrap();

    other.unschedule("removed").await.unwrap();
    other.pause_schedule("paused").await.unwrap();
    for (name, version) in [("newer", 1), ("changed", 0), ("paused", 0)] {
        let storing = other.schedule(name, rare().version(version), 2);
        assert_eq!(storing.await.unwrap(), Scheduled::Replaced);
    }
    drop(other);

    let stored = async || {
        let mut all = running.schedules().await.unwrap();
        all.retain(|status| !status.name.starts_with("same-"));
        let show = |it: &ScheduleStatus| format!("{} {} {}", it.name, it.payload, it.paused);
        Vec::from_iter(all.iter().map(show))
    };
    let expected = [
        "changed 1 false",
        "newer 2 false",
        "own 3 false",
        "paused 1 true",
    ];
    until(async || stored().await == expected).await;
}
