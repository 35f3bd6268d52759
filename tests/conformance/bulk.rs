//! `revive_all` and `purge`, on more tasks than one step takes.

use std::pin::pin;

use duewheel::tasks::{Added, State};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::future::try_join_all;

on_every_store!(
    purge_takes_one_state_and_frees_its_ids,
    purge_leaves_tasks_that_are_added_meanwhile,
    revive_all_revives_each_task_once,
);

/// Several steps' worth.
const MANY: u32 = 1_100;

/// Polls `call` until the counts have changed, and so until it has taken its first step.
async fn start<F: Future<Output: Sized> + Unpin>(queue: &Queue, call: &mut F) {
    let before = counts(queue).await;
    while counts(queue).await == before {
        assert!(futures::poll!(&mut *call).is_pending(), "it took one step");
    }
}

async fn purge_takes_one_state_and_frees_its_ids(fixture: Fixture) {
    let queue = fixture.jobs().await;
    put_in_every_state(&queue).await;
    let mut expected = [1; 5];
    for (index, purged) in STATES.into_iter().enumerate() {
        assert_eq!(queue.purge(purged).await.unwrap(), 1);
        expected[index] = 0;
        assert_eq!(counts(&queue).await, expected);
    }
    assert_eq!(add(&queue, task("Done")).await, Added::New);
}

async fn purge_leaves_tasks_that_are_added_meanwhile(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue.add_all(numbered(MANY)).await.unwrap();
    let mut purge = pin!(queue.purge(State::Due));
    start(&queue, &mut purge).await;
    let late = [
        task("first").at(past(1)).priority(255),
        task("old").at(past(1)),
        task("last"),
    ];
    queue.add_all(late).await.unwrap();

    assert_eq!(purge.await.unwrap(), u64::from(MANY));
    assert_eq!(drain(&queue).await, ["first", "old", "last"]);
}

async fn revive_all_revives_each_task_once(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue.add_all(numbered(MANY)).await.unwrap();
    for leases in claim_many(&queue, MANY).await.chunks(500) {
        let burials = leases.iter().map(|lease| lease.bury("broken"));
        try_join_all(burials).await.unwrap();
    }
    let mut revive_all = pin!(queue.revive_all());
    start(&queue, &mut revive_all).await;
    let revived = claim(&queue).await;
    assert_eq!(revived.attempt(), 1);
    revived.bury("still broken").await.unwrap();
    put(&queue, task("new").priority(1), State::Dead).await;

    assert_eq!(revive_all.await.unwrap(), u64::from(MANY));
    assert_eq!(counts(&queue).await, [0, u64::from(MANY) - 1, 0, 0, 2]);
}
