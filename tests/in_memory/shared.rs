//! `SharedDelayMap`: several consumers, the limit, and closing.

use std::time::Duration;

use duewheel::{Cancel, SharedDelayMap};
use futures::StreamExt;
use futures::stream::FusedStream;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, advance, sleep};
use tokio_test::{assert_pending, task};

use crate::kinds::{Id, Shared, Timers};
use crate::support::{expect, fill, on_time, secs};

/// Parks a task that takes one item, through the stream or through `recv`.
async fn waiting_consumer(map: &Shared, by_stream: bool) -> JoinHandle<Option<Id>> {
    let mut map = map.clone();
    let task = tokio::spawn(async move {
        let due = if by_stream {
            map.next().await
        } else {
            map.recv().await
        };
        due.map(|due| due.key)
    });
    yield_now().await;
    task
}

#[tokio::test(start_paused = true)]
async fn a_dropped_consumer_does_not_delay_the_other() {
    for (by_stream, dropped) in [(true, 0), (true, 1), (false, 0), (false, 1)] {
        let (mut map, now) = (Shared::new(), Instant::now());
        fill(&mut map, [now + secs(1), now + secs(2)]);
        let mut consumers = vec![
            waiting_consumer(&map, by_stream).await,
            waiting_consumer(&map, by_stream).await,
        ];
        consumers.remove(dropped).abort();
        assert_eq!(
            on_time(now + secs(1), consumers.remove(0)).await.unwrap(),
            Some(0)
        );
        expect(&mut map, 1, now + secs(2)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn consumers_that_stop_polling_do_not_delay_the_other() {
    for by_stream in [true, false] {
        let (mut map, now) = (Shared::new(), Instant::now());
        map.add(0, secs(60));
        let mut stalled_stream = task::spawn(map.clone());
        assert_pending!(stalled_stream.poll_next());
        let consumer = waiting_consumer(&map, by_stream).await;
        let mut stalled_recv = task::spawn(map.recv());
        assert_pending!(stalled_recv.poll());

        map.insert(1, 1, secs(1)).unwrap();
        assert_eq!(on_time(now + secs(1), consumer).await.unwrap(), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn consumers_that_leave_with_an_item_hand_the_wait_on() {
    let (mut map, now) = (Shared::new(), Instant::now());
    let mut consumers = futures::stream::FuturesUnordered::new();
    for index in 0..6 {
        consumers.push(waiting_consumer(&map, index % 2 == 0).await);
    }
    let mut received = Vec::new();
    for item in fill(
        &mut map,
        [0, 1, 1, 1, 2, 600].map(|delay| now + secs(delay)),
    ) {
        received.extend(
            on_time(item.deadline, consumers.next())
                .await
                .unwrap()
                .unwrap(),
        );
    }
    received.sort_unstable();
    assert_eq!(received, [0, 1, 2, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn waiting_consumers_do_not_wake_each_other() {
    let mut map = Shared::new();
    map.add(0, secs(60));
    let mut consumers = [(); 3].map(|()| task::spawn(map.clone()));
    for consumer in &mut consumers {
        assert_pending!(consumer.poll_next());
    }
    sleep(secs(59)).await;
    assert!(!consumers.iter().any(task::Spawn::is_woken));
}

#[tokio::test(start_paused = true)]
async fn the_stream_outlasts_being_emptied_and_losing_every_other_handle() {
    let mut map = Shared::new();
    map.add(0, secs(1));
    let consumer = waiting_consumer(&map, true).await;
    assert_eq!(map.drain().len(), 1);
    drop(map);
    sleep(secs(60)).await;
    assert!(!consumer.is_finished());
}

#[tokio::test(start_paused = true)]
async fn close_ends_every_consumer_at_once() {
    for waiting_for in [None, Some(secs(60)), Some(Duration::MAX)] {
        let mut map = Shared::new();
        waiting_for.into_iter().for_each(|delay| map.add(0, delay));
        let consumers = [
            waiting_consumer(&map, true).await,
            waiting_consumer(&map, false).await,
        ];
        map.close();
        for consumer in consumers {
            assert_eq!(on_time(Instant::now(), consumer).await.unwrap(), None);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_closed_map_refuses_inserts_and_keeps_its_entries_for_drain() {
    let (mut map, now) = (Shared::new(), Instant::now());
    let items = fill(&mut map, [now + secs(9), now, now + secs(5)]);
    assert!(!map.is_closed());
    map.clone().close();
    assert!(map.is_closed());

    let refusals = [
        map.insert(0, 70, secs(1)).unwrap_err(),
        map.insert_at(7, 70, now).unwrap_err(),
        map.try_insert(7, 70, secs(1)).unwrap_err(),
    ];
    for (error, id) in refusals.into_iter().zip([0, 7, 7]) {
        assert!(error.is_closed() && !error.is_full() && !error.is_occupied());
        assert!(error.to_string().contains("closed"), "{error}");
        assert_eq!(error.into_inner(), (id, 70));
    }
    assert!(!map.is_terminated(), "`select!` must still see the end");
    assert!(on_time(now, map.next()).await.is_none());
    assert!(map.is_terminated());
    assert!(on_time(now, map.recv()).await.is_none());
    assert_eq!(map.get(&0), Some(0));
    assert!(matches!(map.cancel(&2), Cancel::Cancelled(2)));
    assert_eq!(map.take_all(), [items[1], items[0]]);
}

#[tokio::test(start_paused = true)]
async fn a_full_map_refuses_only_new_ids_until_there_is_room() {
    let mut map = Shared::with_limit(2);
    map.add(0, secs(1));
    map.add(1, secs(60));
    advance(secs(2)).await;
    for error in [
        map.insert(2, 20, secs(1)).unwrap_err(),
        map.try_insert(2, 20, secs(1)).unwrap_err(),
    ] {
        assert!(error.is_full() && !error.is_closed() && !error.is_occupied());
        assert_eq!(error.into_inner(), (2, 20));
    }
    assert_eq!(map.insert(1, 1, secs(30)).unwrap(), Some(1));

    assert_eq!(map.wait().await.id, 0);
    map.add(2, secs(1));
    assert!(matches!(map.cancel(&1), Cancel::Cancelled(1)));
    map.add(3, secs(1));
    assert!(map.insert(4, 4, secs(1)).unwrap_err().is_full());
}

#[test]
fn a_limit_may_be_zero_or_the_largest_number() {
    assert!(
        Shared::with_limit(0)
            .insert(0, 0, secs(1))
            .unwrap_err()
            .is_full()
    );
    assert!(Shared::with_limit(usize::MAX).insert(0, 0, secs(1)).is_ok());
}

#[test]
fn an_id_is_dropped_outside_the_lock() {
    static MAP: std::sync::LazyLock<SharedDelayMap<Id, ()>> =
        std::sync::LazyLock::new(SharedDelayMap::new);
    #[derive(PartialEq, Eq, Hash)]
    struct Id(u8);
    impl Drop for Id {
        fn drop(&mut self) {
            assert!(MAP.is_empty());
        }
    }
    MAP.insert(Id(1), (), secs(60)).unwrap();
    assert_eq!(MAP.remove(&Id(1)), Some(()));
    MAP.insert(Id(2), (), secs(60)).unwrap();
    assert_eq!(MAP.cancel(&Id(2)), Cancel::Cancelled(()));
}
