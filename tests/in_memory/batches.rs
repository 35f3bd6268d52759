//! `recv_many`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;

use tokio::task::yield_now;
use tokio::time::{Instant, advance, timeout};
use tokio_test::{assert_pending, assert_ready, task};

use crate::kinds::{Shared, Timers};
use crate::support::{crowd, fill, on_time, secs};

test_on_all!(
    it_waits_for_one_and_takes_only_what_is_due,
    it_keeps_to_its_limit,
    dropping_it_loses_nothing,
    a_backlog_comes_in_order_in_bounded_batches_that_share_the_thread,
);

async fn it_waits_for_one_and_takes_only_what_is_due(mut timers: impl Timers) {
    let items = fill(
        &mut timers,
        [5, 5, 6, 5].map(|delay| Instant::now() + secs(delay)),
    );
    let first = on_time(items[0].deadline, timers.wait_for_many(10)).await;
    assert_eq!(first, [items[0], items[1], items[3]]);
    assert_eq!(
        on_time(items[2].deadline, timers.wait_for_many(10)).await,
        [items[2]]
    );
    assert!(timeout(secs(60), timers.wait_for_many(10)).await.is_err());
}

async fn it_keeps_to_its_limit(mut timers: impl Timers) {
    assert_eq!(
        assert_ready!(task::spawn(timers.wait_for_many(0)).poll()),
        []
    );
    let items = fill(&mut timers, [Instant::now(); 4]);
    assert_eq!(timers.wait_for_many(0).await, []);
    assert_eq!(timers.wait_for_many(1).await, items[..1]);
    assert_eq!(timers.wait_for_many(2).await, items[1..3]);
    assert_eq!(timers.size(), 1);
}

async fn dropping_it_loses_nothing(mut timers: impl Timers) {
    let mut items = fill(&mut timers, crowd(Instant::now() + secs(600), 20_000));
    assert!(timeout(secs(599), timers.wait_for_many(10)).await.is_err());
    advance(secs(2)).await;
    let (mut taken, mut dropped) = (Vec::new(), 0);
    while timers.size() > 0 {
        let polled = task::spawn(timers.wait_for_many(700)).poll();
        match polled {
            Poll::Ready(batch) => taken.extend(batch),
            Poll::Pending => (dropped += 1, yield_now().await).1,
        }
    }
    items.sort_by_key(|item| item.deadline);
    assert!(taken == items && dropped > 0);
}

async fn a_backlog_comes_in_order_in_bounded_batches_that_share_the_thread(
    mut timers: impl Timers,
) {
    let items = fill(&mut timers, vec![Instant::now(); 30_000]);
    let turns = Arc::new(AtomicUsize::new(0));
    let their_turns = turns.clone();
    tokio::spawn(async move {
        loop {
            their_turns.fetch_add(1, Ordering::Relaxed);
            yield_now().await;
        }
    });
    let mut taken = Vec::new();
    while timers.size() > 0 {
        let batch = timers.wait_for_many(usize::MAX).await;
        assert!((1..=1_024).contains(&batch.len()));
        taken.extend(batch);
    }
    assert!(taken == items);
    assert!(
        turns.load(Ordering::Relaxed) >= 6,
        "the other task is starved"
    );
}

#[tokio::test(start_paused = true)]
async fn it_appends_and_gives_zero_once_a_shared_map_is_closed() {
    let (mut map, mut batch) = (Shared::new(), Vec::new());
    for id in [1, 2] {
        map.add(id, secs(1));
        assert_eq!(map.recv_many(&mut batch, 10).await, 1);
    }
    let mut waiting = task::spawn(map.recv_many(&mut batch, 10));
    assert_pending!(waiting.poll());
    map.close();
    assert!(waiting.is_woken());
    let count = assert_ready!(waiting.poll());
    drop(waiting);
    assert_eq!((count, batch.len()), (0, 2));
}
