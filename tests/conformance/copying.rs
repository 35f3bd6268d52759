//! `copy_to`. The model also runs across a copy between every two stores.

use duewheel::tasks::{Added, Cancel, Schedule, State, Store};
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use tokio_test::{assert_pending, task};

on_every_store!(
    a_target_that_has_tasks_is_refused,
    an_interrupted_copy_holds_claims_and_can_be_run_again,
    a_target_that_has_run_and_forgotten_a_copys_tasks_is_refused,
    a_second_stores_schedules_are_refused,
    a_source_that_is_in_use_fails_the_copy,
    done_and_dead_ids_keep_their_expiry,
);

/// More than one page of an export.
const MANY: u32 = 600;

async fn memory() -> (Store, Queue) {
    let store = Store::open("memory:").await.unwrap();
    let queue = store.queue("jobs", lasting()).await.unwrap();
    (store, queue)
}

#[tokio::test]
async fn every_state_moves_between_any_two_stores() {
    for (from, to) in Kind::pairs() {
        println!("from {from:?} to {to:?}");
        let (from, to) = (Fixture::open(from).await, Fixture::open(to).await);
        every_state_moves(&from, &to).await;
    }
}

async fn every_state_moves(from: &Fixture, to: &Fixture) {
    let source = from.jobs().await;
    let failed = lease(&source, task("failed").header("trace", "é\0")).await;
    failed.fail_after(FAR, "timed out").await.unwrap();
    drop(lease(&source, task("followed")).await);
    add(&source, task("followed").version(u64::MAX).after(FAR)).await;
    put_in_every_state(&source).await;
    let tied = Vec::from_iter((0..MANY).map(|n| (n * 7 % MANY).to_string()));
    let ties = tied.iter().map(|id| task(id).at(past(5)).priority(200));
    source.add_all(ties).await.unwrap();
    let paused: Queue = from.store.queue("empty", lasting()).await.unwrap();
    paused.pause().await.unwrap();
    let before = everything(&source).await;

    let count = from.store.copy_to(&to.store).await.unwrap();
    assert_eq!(count, before.len() as u64);
    assert_eq!(everything(&source).await, before);
    assert_eq!(to.store.queues().await.unwrap(), ["empty", "jobs"]);
    let paused: Queue = to.store.queue("empty", lasting()).await.unwrap();
    assert!(paused.stats().await.unwrap().paused);

    let target = to.jobs().await;
    let expected = before.into_iter().map(|mut task| {
        if task.state == State::Leased {
            (task.state, task.attempts, task.leased_until) = (State::Due, 0, None);
            (task.instance, task.started) = (None, None);
        }
        task.successor.take().map_or(task, |successor| *successor)
    });
    assert_eq!(everything(&target).await, Vec::from_iter(expected));
    assert_eq!(target.cancel("failed").await.unwrap(), Cancel::TooLate);
    assert_eq!(
        target.cancel("followed").await.unwrap(),
        Cancel::Cancelled(0)
    );
    assert_eq!(add(&target, task("followed")).await, Added::AlreadyDone);

    add(&target, task("last").at(past(5)).priority(200)).await;
    for id in &tied[..5] {
        assert_eq!(claim(&target).await.id(), id);
    }
    claim_many(&target, MANY - 5).await;
    assert_eq!(claim(&target).await.id(), "last");
}

async fn a_target_that_has_tasks_is_refused(fixture: Fixture) {
    let (source, queue) = memory().await;
    add(&queue, task("a")).await;
    add(&source.queue("first", lasting()).await.unwrap(), task("a")).await;
    let target = fixture.jobs().await;
    put(&target, task("b"), State::Done).await;

    assert_refused(source.copy_to(&fixture.store).await, "\"jobs\"");
    assert_eq!(fixture.store.queues().await.unwrap(), ["jobs"]);
    assert_eq!(counts(&target).await, [0, 0, 0, 1, 0]);
    assert_refused(fixture.store.copy_to(&fixture.store).await, "itself");
}

/// On paused time, a store that was opened later has a clock that is ahead by the real time in between.
async fn until_one_is_due(target: &Queue) {
    until(async || counts(target).await[1] == 1).await;
}

/// Polls a copy until it has brought the first tasks to `target`.
async fn start<F: Future<Output: std::fmt::Debug>>(copy: F, target: &Queue) -> task::Spawn<F> {
    let mut copy = task::spawn(copy);
    while counts(target).await == [0; 5] {
        assert_pending!(copy.poll(), "it was not interrupted");
        tokio::task::yield_now().await;
    }
    copy
}

async fn an_interrupted_copy_holds_claims_and_can_be_run_again(fixture: Fixture) {
    let (source, queue) = memory().await;
    queue.add_all(numbered(MANY * 100)).await.unwrap();
    let early: Queue = source.queue("early", lasting()).await.unwrap();
    let late: Queue = source.queue("late", lasting()).await.unwrap();
    early
        .schedule("old", Schedule::every(FAR), 0)
        .await
        .unwrap();
    early.pause().await.unwrap();
    add(&late, task("a")).await;
    let target = fixture.jobs().await;
    drop(start(source.copy_to(&fixture.store), &target).await);

    assert_nothing_due(&target).await;
    assert!(target.stats().await.unwrap().copying);
    for refused in [
        target.add(task("new")).await.map(drop),
        target.cancel("0").await.map(drop),
        target.remove("0").await.map(drop),
        target.remove_group("g").await.map(drop),
        target.reschedule("0", FAR).await.map(drop),
        target
            .schedule("new", Schedule::every(FAR), 0)
            .await
            .map(drop),
    ] {
        let error = refused.unwrap_err();
        assert!(error.is_unavailable() && error.to_string().contains("unfinished copy"));
    }
    let (stranger, strangers_queue) = memory().await;
    add(&strangers_queue, task("a")).await;
    assert_refused(stranger.copy_to(&fixture.store).await, "unfinished");
    assert_refused(fixture.store.copy_to(&stranger).await, "unfinished");

    // The source was used meanwhile, so what the first copy brought must not stay.
    queue.purge(State::Due).await.unwrap();
    add(&queue, task("added to the source")).await;
    assert!(early.unschedule("old").await.unwrap() && source.delete_queue("late").await.unwrap());
    early.resume().await.unwrap();
    assert_eq!(source.copy_to(&fixture.store).await.unwrap(), 1);
    until_one_is_due(&target).await;
    assert_eq!(drain(&target).await, ["added to the source"]);
    assert_eq!(fixture.store.queues().await.unwrap(), ["early", "jobs"]);
    let early: Queue = fixture.store.queue("early", lasting()).await.unwrap();
    assert!(early.schedules().await.unwrap().is_empty() && !early.stats().await.unwrap().paused);
}

async fn a_target_that_has_run_and_forgotten_a_copys_tasks_is_refused(fixture: Fixture) {
    let (source, queue) = memory().await;
    add(&queue, task("a")).await;
    source.copy_to(&fixture.store).await.unwrap();
    let target = fixture.jobs_with(lasting().remember_done(BRIEF)).await;
    until_one_is_due(&target).await;
    assert_eq!(drain(&target).await, ["a"]);
    fixture.pass(BRIEF).await;
    assert_eq!(counts(&target).await, [0; 5]);

    assert_refused(source.copy_to(&fixture.store).await, "delete that queue");
    assert_nothing_due(&target).await;
    fixture.store.delete_queue("jobs").await.unwrap();
    assert_eq!(source.copy_to(&fixture.store).await.unwrap(), 1);
}

async fn a_second_stores_schedules_are_refused(fixture: Fixture) {
    let mut outcomes = Vec::new();
    for name in ["first", "second"] {
        let (source, queue) = memory().await;
        queue.schedule(name, Schedule::every(FAR), 0).await.unwrap();
        outcomes.push(source.copy_to(&fixture.store).await);
    }
    assert_refused(outcomes.remove(1), "\"jobs\"");
    let schedules = fixture.jobs().await.schedules().await.unwrap();
    assert!(
        schedules
            .iter()
            .map(|schedule| &schedule.name)
            .eq(["first"])
    );
}

async fn a_source_that_is_in_use_fails_the_copy(fixture: Fixture) {
    let (source, queue) = memory().await;
    let waiting = numbered(MANY * 100).map(|task| task.after(FAR));
    queue.add_all(waiting).await.unwrap();
    let target = fixture.jobs().await;
    let copy = start(source.copy_to(&fixture.store), &target).await;
    assert!(queue.cancel("0").await.unwrap().is_cancelled());
    let error = copy.await.unwrap_err();
    assert!(error.is_unavailable() && error.to_string().contains("in use"));
    assert!(target.stats().await.unwrap().copying);
}

async fn done_and_dead_ids_keep_their_expiry(fixture: Fixture) {
    let (source, lasting_queue) = memory().await;
    let options = lasting().remember_done(BRIEF * 10).keep_dead(BRIEF * 10);
    let brief_queue = source.queue("jobs", options).await.unwrap();
    for (queue, ids) in [(&lasting_queue, ["a", "b"]), (&brief_queue, ["c", "d"])] {
        put(queue, task(ids[0]), State::Done).await;
        put(queue, task(ids[1]), State::Dead).await;
    }
    source.copy_to(&fixture.store).await.unwrap();
    fixture.pass(BRIEF * 20).await;
    let kept = everything(&fixture.jobs().await).await;
    assert_eq!(Vec::from_iter(kept.iter().map(|task| &task.id)), ["a", "b"]);
}

#[tokio::test]
async fn a_copy_that_lost_a_queue_at_its_very_end_is_refused() {
    let (source, target) = (memory().await.0, Fixture::open(Kind::Sqlite).await);
    for number in 0..20 {
        let queue = source.queue(&format!("{number:02}"), lasting()).await;
        add(&queue.unwrap(), task("a")).await;
    }
    let first: Queue = target.store.queue("00", lasting()).await.unwrap();
    let mut copy = task::spawn(source.copy_to(&target.store));
    while counts(&first).await == [0; 5] || first.stats().await.unwrap().copying {
        assert_pending!(copy.poll(), "it was not interrupted");
    }
    drop(copy);
    assert!(target.store.delete_queue("00").await.unwrap());
    assert_refused(source.copy_to(&target.store).await, "was deleted");
}
