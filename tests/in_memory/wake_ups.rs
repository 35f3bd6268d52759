//! A waiting consumer is woken when it must be, hardly ever otherwise, and may give up at any time.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, advance, sleep};
use tokio_test::{assert_pending, assert_ready, task};

use crate::kinds::{Item, Owned, Timers};
use crate::support::{crowd, days, expect, fill, millis, on_time, secs, years};

test_on_all!(
    one_30_minute_item_wakes_once,
    sparse_items_wake_once_each,
    an_item_that_is_years_away_wakes_once,
    a_long_wait_holds_up_no_other_timer,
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

async fn an_item_that_is_years_away_wakes_once(mut timers: impl Timers) {
    for delay in [days(3), years(3), years(200)] {
        timers.add(0, delay);
        assert_eq!(expect(&mut timers, 0, Instant::now() + delay).await, 1);
    }
}

async fn a_long_wait_holds_up_no_other_timer(timers: impl Timers) {
    let mut timers = task::spawn(timers);
    // tokio's own wheel spans a little over two years.
    for delay in [days(790), days(800), years(250)] {
        timers.add(0, delay);
        assert_pending!(timers.poll_next());
        for other in [millis(1), days(20), days(700)] {
            on_time(Instant::now() + other, sleep(other)).await;
        }
        assert!(!timers.is_woken());
    }
}

async fn a_never_item_arms_no_timer(timers: impl Timers) {
    let mut timers = task::spawn(timers);
    timers.add(0, Duration::MAX);
    assert_pending!(timers.poll_next());
    sleep(years(300)).await;
    assert!(!timers.is_woken());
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
    assert_pending!(task::spawn(&mut timers).poll_next());
    assert!(timers.delay(0, HALF_HOUR));
    for id in 1..100 {
        assert_eq!(timers.take_out(id), Some(id));
    }
    let wakes = expect(&mut timers, 0, now + HALF_HOUR).await;
    assert!(wakes <= 2, "{wakes} wake-ups");
}

async fn later_inserts_do_not_wake_the_consumer(timers: impl Timers) {
    let mut timers = task::spawn(timers);
    timers.add(0, secs(10));
    assert_pending!(timers.poll_next());
    for id in 1..100 {
        timers.add(id, HALF_HOUR);
        sleep(millis(100)).await;
    }
    assert!(!timers.is_woken());
}

async fn an_earlier_deadline_wakes_the_consumer<T: Timers>(timers: T) {
    let mut timers = task::spawn(timers);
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
                assert_pending!(timers.poll_next());
                edit(&mut timers, deadline);
                assert!(timers.is_woken(), "still waiting for {waiting_for:?}");
                assert_eq!(on_time(deadline, timers.wait()).await.deadline, deadline);
            }
        }
    }
}

async fn an_insert_wakes_a_consumer_that_found_it_empty(timers: impl Timers) {
    let mut timers = task::spawn(timers);
    // The second round starts with a timer that has already fired.
    for _ in 0..2 {
        assert!(!matches!(timers.poll_next(), Poll::Ready(Some(_))));
        sleep(days(3)).await;
        assert!(!timers.is_woken());

        timers.add(0, secs(1));
        assert!(timers.is_woken());
        expect(&mut *timers, 0, Instant::now() + secs(1)).await;
    }
}

async fn only_the_latest_waker_is_woken(mut timers: impl Timers) {
    timers.add(0, secs(1));
    let [mut old, mut new] = [(); 2].map(task::spawn);
    assert_pending!(old.enter(|cx, _| timers.poll_item(cx)));
    assert_pending!(new.enter(|cx, _| timers.poll_item(cx)));
    sleep(secs(2)).await;
    assert!(new.is_woken() && !old.is_woken());
}

async fn waiting_spawns_no_task(mut timers: impl Timers) {
    timers.add(0, HALF_HOUR);
    assert_pending!(task::spawn(&mut timers).poll_next());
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
        assert_pending!(task::spawn(timers.wait()).poll());
        advance(millis(100)).await;
    }
    // Dropped after its wake-up, but before the poll that would have taken the item.
    let mut waiting = task::spawn(timers.wait());
    assert_pending!(waiting.poll());
    advance(millis(500)).await;
    assert!(waiting.is_woken());
    drop(waiting);
    for item in items {
        assert_eq!(on_time(item.deadline, timers.wait()).await, item);
    }
}

async fn emptying_wakes_the_consumer_with_none<T: Owned>(timers: T) {
    let mut timers = task::spawn(timers);
    let edits: [fn(&mut T); 3] = [
        |timers| assert_eq!(timers.take_out(0), Some(0)),
        |timers| assert_eq!(timers.take_all().len(), 1),
        T::empty,
    ];
    for edit in edits {
        for waiting_for in [HALF_HOUR, Duration::MAX] {
            timers.add(0, waiting_for);
            assert_pending!(timers.poll_next());
            edit(&mut timers);
            assert!(timers.is_woken(), "still waiting for {waiting_for:?}");
            assert!(assert_ready!(timers.poll_next()).is_none());
        }
    }
}

async fn the_stream_resumes_after_none(mut timers: impl Owned) {
    for id in 0..3 {
        assert!(assert_ready!(task::spawn(&mut timers).poll_next()).is_none());
        timers.add(id, secs(1));
        expect(&mut timers, id, Instant::now() + secs(1)).await;
    }
}
