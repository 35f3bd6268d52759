//! Calls that share a script are split when their payloads are large.

use duewheel::tasks::{State, Store, Task, TaskQueue};
use futures::future::try_join_all;

use super::support::*;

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

#[tokio::test]
async fn the_log_of_done_ids_keeps_small_entries_when_its_ids_have_become_large_tasks() {
    const COUNT: u32 = 2_000;
    let server = Redis::start("");
    let url = format!("{}?timeout_ms=60000", server.url());
    let queue = jobs(&url).await;
    queue.add_all(numbered(COUNT)).await.unwrap();
    let leases = claim_many(&queue, COUNT).await;
    try_join_all(leases.iter().map(|lease| lease.ack()))
        .await
        .unwrap();
    let store = Store::open(&url).await.unwrap();
    let large: TaskQueue<String> = store.queue("jobs", lasting()).await.unwrap();
    let again = |id: u32| {
        Task::new(id.to_string(), "x".repeat(24_000))
            .version(1)
            .after(FAR)
    };
    large.add_all((0..COUNT).map(again)).await.unwrap();

    let log = || server.ask::<Vec<Vec<u8>>>("ZRANGE duewheel:{jobs}:done 0 -1");
    // As if their retention had ended.
    server.ask::<()>("ZUNIONSTORE duewheel:{jobs}:done 1 duewheel:{jobs}:done WEIGHTS 0");
    while let Some(largest) = log().iter().map(Vec::len).max() {
        assert!(largest < 6 * 256, "an entry of {largest} bytes");
        assert!(queue.claim().await.unwrap().is_none());
    }
    assert_eq!(counts(&queue).await, [COUNT.into(), 0, 0, 0, 0]);
}
