//! `copy_to`. The model also runs across a copy between every two stores.

use std::pin::pin;

use duewheel::tasks::{Added, Cancel, State, Store};

use crate::stores::{Fixture, Kind};
use crate::support::*;

on_every_store!(
    a_target_that_has_tasks_is_refused,
    an_interrupted_copy_holds_claims_and_can_be_run_again,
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

async fn an_interrupted_copy_holds_claims_and_can_be_run_again(fixture: Fixture) {
    let (source, queue) = memory().await;
    queue.add_all(numbered(MANY * 100)).await.unwrap();
    let target = fixture.jobs().await;
    {
        let mut copy = pin!(source.copy_to(&fixture.store));
        while counts(&target).await == [0; 5] {
            assert!(
                futures::poll!(&mut copy).is_pending(),
                "it was not interrupted"
            );
            tokio::task::yield_now().await;
        }
    }
    add(&target, task("added to the target")).await;
    assert_nothing_due(&target).await;
    assert!(target.stats().await.unwrap().copying);
    let (stranger, strangers_queue) = memory().await;
    add(&strangers_queue, task("a")).await;
    assert_refused(stranger.copy_to(&fixture.store).await, "unfinished");
    assert_refused(fixture.store.copy_to(&stranger).await, "unfinished");

    // The source was used meanwhile, so what the first copy brought must not stay.
    queue.purge(State::Due).await.unwrap();
    add(&queue, task("added to the source").at(past(5))).await;
    assert_eq!(source.copy_to(&fixture.store).await.unwrap(), 2);
    let ids = drain(&target).await;
    assert_eq!(ids, ["added to the source", "added to the target"]);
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
    fixture.pass(BRIEF * 11).await;
    let kept = everything(&fixture.jobs().await).await;
    assert_eq!(Vec::from_iter(kept.iter().map(|task| &task.id)), ["a", "b"]);
}
