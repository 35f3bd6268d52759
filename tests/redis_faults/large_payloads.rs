//! Calls that share a script are split when their payloads are large.

use duewheel::tasks::{State, Store, Task, TaskQueue};
use futures::future::try_join_all;

use crate::support::*;

#[tokio::test]
async fn large_payloads_are_listed_claimed_and_acked_in_bounded_steps() {
    const COUNT: usize = 96;
    let server = Redis::start("");
    let url = format!("{}?timeout_ms=60000", server.url());
    let store = Store::open(&url).await.unwrap();
    let queue: TaskQueue<String> = store.queue("jobs", lasting()).await.unwrap();
    let tasks = (0..COUNT).map(|number| Task::new(number.to_string(), "x".repeat(200_000)));
    queue.add_all(tasks).await.unwrap();
    let mut runs = server.script_runs();
    let mut assert_split = || {
        let before = std::mem::replace(&mut runs, server.script_runs());
        assert!(runs - before >= COUNT as u64 / 10, "{before} to {runs}");
    };

    let page = queue.list(State::Due, None, 1_000).await.unwrap();
    let ids = page.tasks.iter().map(|status| status.id.parse::<usize>());
    assert!(ids.map(Result::unwrap).eq(0..COUNT));
    assert_split();

    let duplicates = (0..COUNT).map(|number| Task::new(number.to_string(), String::new()));
    assert_eq!(
        queue.add_all(duplicates).await.unwrap(),
        [duewheel::tasks::Added::Duplicate; COUNT]
    );
    assert_split();

    let claims = try_join_all((0..COUNT).map(|_| queue.claim())).await;
    let leases: Vec<_> = claims.unwrap().into_iter().flatten().collect();
    assert_eq!(leases.len(), COUNT);
    assert_split();

    let acks = leases.iter().map(|lease| lease.ack());
    try_join_all(acks).await.unwrap();
    assert_split();
    assert_eq!(queue.counts().await.unwrap().done, COUNT as u64);
}

#[tokio::test]
async fn no_script_reads_more_than_one_huge_payload() {
    const COUNT: usize = 4;
    let server = Redis::start("");
    let store = Store::open(&format!("{}?timeout_ms=60000", server.url()))
        .await
        .unwrap();
    let queue: TaskQueue<String> = store
        .queue("jobs", lasting().max_payload(3 << 20))
        .await
        .unwrap();
    let tasks = (0..COUNT).map(|number| Task::new(number.to_string(), "x".repeat(2 << 20)));
    queue.add_all(tasks).await.unwrap();
    let before = server.script_runs();
    let claims = try_join_all((0..COUNT).map(|_| queue.claim())).await;
    assert_eq!(claims.unwrap().into_iter().flatten().count(), COUNT);
    assert!(server.script_runs() - before >= COUNT as u64);
}
