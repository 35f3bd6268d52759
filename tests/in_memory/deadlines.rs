//! Deadlines are exact, items come out in exact order, and no delay is too long.

use std::time::Duration;

use tokio::time::{Instant, advance};
use tokio_test::{assert_pending, assert_ready, task};

use crate::kinds::{Item, Timers};
use crate::support::{days, expect, expect_all, fill, millis, secs, years};

test_on_all!(
    deadlines_of_every_size_fire_on_time_and_unrounded,
    items_within_one_millisecond_keep_their_order,
    an_item_is_held_until_its_very_nanosecond,
    overdue_items_come_oldest_first_with_their_own_deadlines,
    ties_come_in_order_of_insert,
    ties_keep_their_order_when_inserted_at_different_distances,
    a_reset_counts_as_an_insert_among_ties,
    huge_delays_are_accepted_and_block_nothing,
    deadlines_are_exact_200_years_either_side,
    a_never_item_stays_until_reset_or_removed,
    a_long_idle_spell_does_not_shift_later_deadlines,
    drain_gives_everything_in_deadline_order,
);

async fn deadlines_of_every_size_fire_on_time_and_unrounded(mut timers: impl Timers) {
    let now = Instant::now();
    let around_powers_of_two = (0..54)
        .rev()
        .flat_map(|bit| [1, 0, 2].map(|n| (1 << bit) + n - 1));
    let items = fill(
        &mut timers,
        around_powers_of_two.map(|n| now + Duration::from_nanos(n)),
    );
    expect_all(&mut timers, items).await;
}

async fn items_within_one_millisecond_keep_their_order(mut timers: impl Timers) {
    let now = Instant::now();
    let deadlines = [1_900_000, 1_100_001, 1_100_000].map(|n| now + Duration::from_nanos(n));
    let items = fill(&mut timers, deadlines);
    expect_all(&mut timers, items).await;
}

async fn an_item_is_held_until_its_very_nanosecond(mut timers: impl Timers) {
    let deadline = Instant::now() + Duration::from_nanos(1_500_001);
    timers.add_at(0, deadline);
    advance(Duration::from_nanos(1_500_000)).await;
    let mut timers = task::spawn(timers);
    assert_pending!(timers.poll_next());

    // The timer's next tick is still half a millisecond away.
    advance(Duration::from_nanos(1)).await;
    let item = assert_ready!(timers.poll_next()).map(Into::into);
    assert_eq!(item, Some(Item { id: 0, deadline }));
}

async fn overdue_items_come_oldest_first_with_their_own_deadlines(mut timers: impl Timers) {
    // The first round's deadlines are from before the container existed, the second's are not.
    for _ in 0..2 {
        let now = Instant::now();
        let items = fill(&mut timers, [30, 10, 0, 20, 10].map(|ago| now - secs(ago)));
        expect_all(&mut timers, items).await;
        advance(secs(60)).await;
    }
}

async fn ties_come_in_order_of_insert(mut timers: impl Timers) {
    for delay in [Duration::ZERO, millis(10), secs(5), days(2)] {
        for count in [3, 700] {
            let items = fill(&mut timers, vec![Instant::now() + delay; count]);
            expect_all(&mut timers, items).await;
        }
    }
}

async fn ties_keep_their_order_when_inserted_at_different_distances(mut timers: impl Timers) {
    let deadline = Instant::now() + millis(1 << 24);
    let mut items = Vec::new();
    for id in 0..24 {
        timers.add_at(id, deadline);
        items.push(Item { id, deadline });
        assert_pending!(task::spawn(&mut timers).poll_next());
        advance((deadline - Instant::now()) / 2).await;
    }
    expect_all(&mut timers, items).await;
}

async fn a_reset_counts_as_an_insert_among_ties(mut timers: impl Timers) {
    for deadline in [Instant::now() - secs(5), Instant::now() + secs(5)] {
        let mut items = fill(&mut timers, [deadline; 4]);
        assert!(timers.move_to(0, deadline));
        timers.add_at(1, deadline);
        items.rotate_left(2);
        expect_all(&mut timers, items).await;
    }
}

async fn huge_delays_are_accepted_and_block_nothing(mut timers: impl Timers) {
    let huge = [
        secs(99_999_999),
        years(300),
        years(600),
        secs(i64::MAX as u64),
        Duration::MAX,
    ];
    for (id, delay) in (1..).zip(huge) {
        timers.add(id, delay);
        assert!(timers.delay(id, delay));
        timers.add(0, secs(1));
        expect(&mut timers, 0, Instant::now() + secs(1)).await;
    }
    assert_eq!(timers.size(), huge.len());
}

async fn deadlines_are_exact_200_years_either_side(mut timers: impl Timers) {
    let (now, far) = (Instant::now(), years(200) + Duration::from_nanos(1));
    for item in fill(&mut timers, [now + far, now - far]) {
        assert_eq!(timers.deadline_of(item.id), Some(item.deadline));
    }
    expect(&mut timers, 1, now - far).await;
    advance(far - secs(1)).await;
    expect(&mut timers, 0, now + far).await;
}

async fn a_never_item_stays_until_reset_or_removed(mut timers: impl Timers) {
    timers.add(0, Duration::MAX);
    timers.add_at(1, Instant::now() + years(100_000));
    advance(years(250)).await;
    assert_pending!(task::spawn(&mut timers).poll_next());

    assert_eq!(timers.take_out(1), Some(1));
    let past = Instant::now() - years(100);
    assert!(timers.move_to(0, past));
    expect(&mut timers, 0, past).await;
}

async fn a_long_idle_spell_does_not_shift_later_deadlines(mut timers: impl Timers) {
    for idle in [days(800), millis(1), days(800), years(100)] {
        advance(idle).await;
        timers.add(0, secs(10));
        expect(&mut timers, 0, Instant::now() + secs(10)).await;
    }
}

async fn drain_gives_everything_in_deadline_order(mut timers: impl Timers) {
    let now = Instant::now();
    let items = fill(
        &mut timers,
        [now + days(9), now - secs(1), now + secs(1), now + secs(1)],
    );
    assert_eq!(timers.take_all(), [1, 2, 3, 0].map(|index| items[index]));

    // Draining ran ahead of the clock, which must not make later items early.
    let items = fill(&mut timers, [now + secs(2), now + secs(1)]);
    expect_all(&mut timers, items).await;
}
