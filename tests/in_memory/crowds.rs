//! Crowded slots: polls stay bounded, and edits work at every stage of sorting one.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;

use duewheel::DelayQueue;
use futures::{Stream, StreamExt};
use tokio::task::{unconstrained, yield_now};
use tokio::time::{Instant, advance};
use tokio_test::task;

use crate::kinds::{Item, Map, Shared, Timers};
use crate::support::{crowd, expect, expect_all, fill, secs};

test_on_all!(
    a_crowd_is_sorted_over_many_polls,
    edits_work_at_every_stage_of_a_cascade,
    an_item_reset_after_its_slot_was_sorted_fires_once,
    due_items_can_be_removed_and_reset,
);

/// Takes `count` due items, and asserts that another task gets regular turns meanwhile.
async fn assert_shares_the_thread(mut stream: impl Stream + Unpin, count: usize) {
    advance(secs(2)).await;
    let turns = Arc::new(AtomicUsize::new(0));
    let their_turns = turns.clone();
    tokio::spawn(async move {
        loop {
            their_turns.fetch_add(1, Ordering::Relaxed);
            yield_now().await;
        }
    });
    let (mut last_turn, mut streak) = (0, 0);
    for _ in 0..count {
        assert!(stream.next().await.is_some());
        let turn = turns.load(Ordering::Relaxed);
        streak = if turn == last_turn { streak + 1 } else { 0 };
        last_turn = turn;
        assert!(streak < 1_000, "the other task is starved");
    }
}

#[tokio::test(start_paused = true)]
async fn a_million_due_items_do_not_starve_another_task() {
    let mut queue = DelayQueue::new();
    for deadline in crowd(Instant::now() + secs(1), 1_000_000) {
        queue.insert_at((), deadline);
    }
    assert_shares_the_thread(queue, 1_000_000).await;
}

#[tokio::test(start_paused = true)]
async fn a_backlog_in_a_map_does_not_starve_another_task() {
    const COUNT: usize = 5_000;
    let (mut map, mut shared) = (Map::new(), Shared::new());
    fill(&mut map, crowd(Instant::now(), COUNT));
    fill(&mut shared, crowd(Instant::now(), 2 * COUNT));
    assert_shares_the_thread(map, COUNT).await;
    assert_shares_the_thread(shared.clone(), COUNT).await;
    let by_recv = futures::stream::repeat(()).then(|()| shared.recv());
    assert_shares_the_thread(Box::pin(by_recv), COUNT).await;
}

async fn a_crowd_is_sorted_over_many_polls(mut timers: impl Timers) {
    fill(&mut timers, crowd(Instant::now() + secs(600), 60_000));
    advance(secs(601)).await;

    // With tokio's budget off, only the wheel's own bound can end a poll early.
    let mut polls = 0;
    let first = unconstrained(poll_fn(|cx| {
        polls += 1;
        timers.poll_item(cx)
    }));
    assert!(first.await.is_some());
    assert!(polls >= 6, "60,000 entries were sorted in {polls} polls");
}

async fn edits_work_at_every_stage_of_a_cascade(mut timers: impl Timers) {
    let start = Instant::now() + secs(600);
    let mut items = fill(&mut timers, crowd(start, 12_000));
    advance(secs(601)).await;

    let mut rng = fastrand::Rng::with_seed(1);
    let mut unfinished_polls = 0;
    let mut new_deadlines = crowd(start, usize::MAX);
    for _ in 0..30 {
        match task::spawn(&mut timers).poll_next() {
            Poll::Pending => unfinished_polls += 1,
            Poll::Ready(item) => {
                let first = (0..items.len()).min_by_key(|&index| items[index].deadline);
                assert_eq!(item.map(Into::into), first.map(|index| items.remove(index)));
            }
        }
        for edit in 0..60 {
            let Item { id, deadline } = items.remove(rng.usize(..items.len()));
            let deadline = match edit % 4 {
                0 => deadline,
                1 => deadline + secs(60),
                2 => new_deadlines.next().unwrap(),
                _ => {
                    assert_eq!(timers.take_out(id), Some(id));
                    continue;
                }
            };
            assert!(timers.move_to(id, deadline));
            items.push(Item { id, deadline });
        }
        assert_eq!(timers.size(), items.len());
    }
    assert_ne!(unfinished_polls, 0, "no edit met a half-cascaded slot");
    expect_all(&mut timers, items).await;
}

async fn an_item_reset_after_its_slot_was_sorted_fires_once(mut timers: impl Timers) {
    let deadline = Instant::now() + secs(1);
    fill(&mut timers, [deadline; 3]);
    expect(&mut timers, 0, deadline).await;
    assert!(timers.delay(1, secs(60)));
    let rest = vec![
        Item { id: 2, deadline },
        Item {
            id: 1,
            deadline: deadline + secs(60),
        },
    ];
    expect_all(&mut timers, rest).await;
    assert!(!matches!(
        task::spawn(timers).poll_next(),
        Poll::Ready(Some(_))
    ));
}

async fn due_items_can_be_removed_and_reset(mut timers: impl Timers) {
    let deadline = Instant::now() + secs(1);
    let items = fill(&mut timers, [deadline; 5]);
    expect(&mut timers, 0, deadline).await;
    assert_eq!(timers.take_out(1), Some(1));
    assert_eq!(timers.take_out(1), None);
    // The newcomer takes the room of the removed item, but not its place in line.
    timers.add_at(1, deadline);
    assert!(timers.move_to(2, deadline));
    expect_all(&mut timers, [3, 4, 1, 2].map(|index| items[index]).into()).await;
}

#[tokio::test(start_paused = true)]
async fn edits_between_polls_cannot_starve_a_cascade() {
    let mut queue = DelayQueue::new();
    let sessions: Vec<_> = (0..10_000)
        .map(|_| queue.insert("idle", secs(71)))
        .collect();
    queue.insert("due", secs(70));
    advance(secs(70)).await;
    for _ in 0..10 {
        if let Poll::Ready(due) = task::spawn(queue.next_due()).poll() {
            return assert_eq!(due.into_inner(), "due");
        }
        for key in &sessions[..3_000] {
            queue.reset(key, secs(5));
        }
    }
    panic!("the due item was withheld");
}
