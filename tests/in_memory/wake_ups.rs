//! A waiting consumer is woken when it must be, hardly ever otherwise, and may give up at any time.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, advance, sleep, timeout};

use crate::kinds::{Item, Owned, Timers};
use crate::support::{Probe, crowd, days, expect, fill, millis, on_time, secs, years};

test_on_all!(
    one_30_minute_item_wakes_once,
    sparse_items_wake_once_each,
    a_three_day_item_wakes_about_once_a_day,
    a_never_item_arms_no_timer,
    a_crowded_slot_wakes_only_a_few_times_ahead,
    a_removed_or_put_off_item_costs_at_most_one_wake_up,
    later_inserts_do_not_wake_the_consumer,
    an_earlier_deadline_wakes_the_consumer,
    an_insert_wakes_a_consumer_that_found_it_empty,
    only_the_latest_waker_is_woken,
    waiting_spawns_no_task,
    select_on_an_empty_container_delivers_a_later_insert,
    dropping_the_future_loses_nothing,
);

test_on_owned!(
    emptying_wakes_the_consumer_with_none,
    the_stream_resumes_after_none
);

const HALF_HOUR: Duration = secs(30 * 60);

async fn one_30_minute_item_wakes_once(mut timers: impl Timers) {
    timers.add(0, HALF_HOUR);
    assert_eq!(expect(&mut timers, 0, Instant::now() + HALF_HOUR).await, 1);
}

async fn sparse_items_wake_once_each(mut timers: impl Timers) {
    let now = Instant::now();
    for item in fill(&mut timers, (1..40).map(|n| now + millis(n * n * n * 7))) {
        assert_eq!(
            expect(&mut timers, item.id, item.deadline).await,
            1,
            "{item:?}"
        );
    }
}

async fn a_three_day_item_wakes_about_once_a_day(mut timers: impl Timers) {
    timers.add(0, days(3));
    let wakes = expect(&mut timers, 0, Instant::now() + days(3)).await;
    assert!((3..=4).contains(&wakes), "{wakes} wake-ups");
}

async fn a_never_item_arms_no_timer(mut timers: impl Timers) {
    timers.add(0, Duration::MAX);
    let probe = Probe::parked_on(&mut timers);
    sleep(years(1)).await;
    assert_eq!(probe.wakes(), 0);
}

async fn a_crowded_slot_wakes_only_a_few_times_ahead(mut timers: impl Timers) {
    let items = fill(&mut timers, crowd(Instant::now() + HALF_HOUR, 20_000));
    let first = items.iter().min_by_key(|item| item.deadline).unwrap();
    let wakes = expect(&mut timers, first.id, first.deadline).await;
    assert!(wakes <= 200, "{wakes} wake-ups");
}

async fn a_removed_or_put_off_item_costs_at_most_one_wake_up(mut timers: impl Timers) {
    let now = Instant::now();
    fill(&mut timers, (1..=100).map(|n| now + secs(n)));
    Probe::parked_on(&mut timers);
    assert!(timers.delay(0, HALF_HOUR));
    for id in 1..100 {
        assert_eq!(timers.take(id), Some(id));
    }
    let wakes = expect(&mut timers, 0, now + HALF_HOUR).await;
    assert!(wakes <= 2, "{wakes} wake-ups");
}

async fn later_inserts_do_not_wake_the_consumer(mut timers: impl Timers) {
    timers.add(0, secs(10));
    let probe = Probe::parked_on(&mut timers);
    for id in 1..100 {
        timers.add(id, HALF_HOUR);
        sleep(millis(100)).await;
    }
    assert_eq!(probe.wakes(), 0);
}

async fn an_earlier_deadline_wakes_the_consumer<T: Timers>(mut timers: T) {
    let edits: [fn(&mut T, Instant); 3] = [
        |timers, deadline| assert!(timers.move_to(0, deadline)),
        |timers, deadline| timers.add_at(0, deadline),
        |timers, deadline| timers.add_at(1, deadline),
    ];
    for edit in edits {
        for waiting_for in [HALF_HOUR, days(3), Duration::MAX] {
            for deadline in [Instant::now() - secs(1), Instant::now() + secs(1)] {
                timers.take_all();
                timers.add(0, waiting_for);
                let probe = Probe::parked_on(&mut timers);
                edit(&mut timers, deadline);
                assert_ne!(probe.wakes(), 0, "still waiting for {waiting_for:?}");
                assert_eq!(on_time(deadline, timers.wait()).await.deadline, deadline);
            }
        }
    }
}

async fn an_insert_wakes_a_consumer_that_found_it_empty(mut timers: impl Timers) {
    // The second round starts with a timer that has already fired.
    for _ in 0..2 {
        let probe = Probe::new();
        assert!(!matches!(probe.settle(&mut timers), Poll::Ready(Some(_))));
        sleep(days(3)).await;
        assert_eq!(probe.wakes(), 0);

        timers.add(0, secs(1));
        assert_ne!(probe.wakes(), 0);
        expect(&mut timers, 0, Instant::now() + secs(1)).await;
    }
}

async fn only_the_latest_waker_is_woken(mut timers: impl Timers) {
    timers.add(0, secs(1));
    let old = Probe::parked_on(&mut timers);
    let new = Probe::parked_on(&mut timers);
    sleep(secs(2)).await;
    assert_eq!((old.wakes(), new.wakes()), (0, 1));
}

async fn waiting_spawns_no_task(mut timers: impl Timers) {
    timers.add(0, HALF_HOUR);
    Probe::parked_on(&mut timers);
    assert_eq!(
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks(),
        0
    );
}

async fn select_on_an_empty_container_delivers_a_later_insert(mut timers: impl Timers) {
    let deadline = Instant::now() + secs(6);
    let mut request = pin!(sleep(secs(5)));
    let event_loop = async {
        loop {
            tokio::select! {
                item = timers.wait() => break item,
                () = &mut request, if timers.size() == 0 => timers.add(0, secs(1)),
            }
        }
    };
    assert_eq!(
        on_time(deadline, event_loop).await,
        Item { id: 0, deadline }
    );
}

async fn dropping_the_future_loses_nothing(mut timers: impl Timers) {
    let now = Instant::now();
    let items = fill(&mut timers, [now + secs(1), now + secs(2)]);
    for _ in 0..9 {
        assert!(timeout(millis(100), timers.wait()).await.is_err());
    }
    {
        // Dropped after its wake-up, but before the poll that would have taken the item.
        let probe = Probe::new();
        let mut future = pin!(timers.wait());
        assert!(future.as_mut().poll(&mut probe.context()).is_pending());
        advance(millis(500)).await;
        assert_ne!(probe.wakes(), 0);
    }
    for item in items {
        assert_eq!(on_time(item.deadline, timers.wait()).await, item);
    }
}

async fn emptying_wakes_the_consumer_with_none<T: Owned>(mut timers: T) {
    let edits: [fn(&mut T); 3] = [
        |timers| assert_eq!(timers.take(0), Some(0)),
        |timers| assert_eq!(timers.take_all().len(), 1),
        T::empty,
    ];
    for edit in edits {
        for waiting_for in [HALF_HOUR, Duration::MAX] {
            timers.add(0, waiting_for);
            let probe = Probe::parked_on(&mut timers);
            edit(&mut timers);
            assert_ne!(probe.wakes(), 0, "still waiting for {waiting_for:?}");
            assert_eq!(probe.settle(&mut timers), Poll::Ready(None));
        }
    }
}

async fn the_stream_resumes_after_none(mut timers: impl Owned) {
    for id in 0..3 {
        assert_eq!(Probe::new().settle(&mut timers), Poll::Ready(None));
        timers.add(id, secs(1));
        expect(&mut timers, id, Instant::now() + secs(1)).await;
    }
}
