//! One entry per id: what `add` does with an id that is taken.

use duewheel::tasks::Added::{AlreadyDone, AlreadyRunning, Duplicate, New, Replaced};
use duewheel::tasks::OnDuplicate::{KeepBest, KeepFirst, Replace};
use duewheel::tasks::{State, Task};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::future::join_all;

on_every_store!(
    add_follows_its_table,
    keep_best_compares_priority_then_time_and_keeps_the_old_on_a_tie,
    a_duplicate_is_dropped_by_default,
    a_worse_replacement_takes_the_old_due_time_away,
    the_largest_versions_are_told_apart,
    add_all_applies_in_order,
    add_all_stores_nothing_if_one_task_is_invalid,
    one_of_many_racing_adds_is_new,
    a_dropped_add_happens_wholly_or_not_at_all,
);

async fn add_follows_its_table(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for (rule, same) in [
        (KeepFirst, Duplicate),
        (Replace, Replaced),
        (KeepBest, Replaced),
    ] {
        for (state, outcomes) in [
            (State::Waiting, [Duplicate, same, Replaced]),
            (State::Due, [Duplicate, same, Replaced]),
            (State::Leased, [AlreadyRunning, AlreadyRunning, New]),
            (State::Done, [AlreadyDone, AlreadyDone, New]),
            (State::Dead, [AlreadyDone, AlreadyDone, New]),
        ] {
            for (version, expected) in (4..).zip(outcomes) {
                let case = format!("{rule:?} of version {version} on {state:?} version 5");
                put(&queue, task("a").version(5), state).await;
                let before = status(&queue, "a").await;
                let new = Task::new("a", 1).version(version).priority(9).at(past(7));
                assert_eq!(
                    add(&queue, new.on_duplicate(rule)).await,
                    expected,
                    "{case}"
                );
                let after = timeless(queue.remove("a").await.unwrap().unwrap());
                if matches!(expected, New | Replaced) {
                    let new = after.successor.as_deref().unwrap_or(&after);
                    let stored = (new.version, new.priority, new.due, new.payload.as_deref());
                    assert_eq!(stored, (version, 9, past(7), Some("1")), "{case}");
                    assert_eq!(new.attempts, 0, "{case}");
                } else {
                    assert_eq!(after, before, "{case}");
                }
            }
        }
    }
}

async fn keep_best_compares_priority_then_time_and_keeps_the_old_on_a_tie(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for (priority, time, expected) in [
        (6, 200, Replaced),
        (5, 99, Replaced),
        (5, 100, Duplicate),
        (5, 101, Duplicate),
        (4, 1, Duplicate),
    ] {
        add(&queue, task("a").priority(5).at(past(100))).await;
        let new = task("a").priority(priority).at(past(time));
        assert_eq!(
            add(&queue, new.on_duplicate(KeepBest)).await,
            expected,
            "{priority} at {time}"
        );
        queue.remove("a").await.unwrap();
    }
}

async fn a_duplicate_is_dropped_by_default(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, Task::new("a", 1)).await;
    assert_eq!(add(&queue, Task::new("a", 2).priority(9)).await, Duplicate);
    assert_eq!(*claim(&queue).await.payload(), 1);
}

async fn a_worse_replacement_takes_the_old_due_time_away(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a").priority(9).after(BRIEF)).await;
    assert_eq!(
        add(&queue, task("a").after(FAR).on_duplicate(Replace)).await,
        Replaced
    );
    fixture.pass(BRIEF).await;
    assert_nothing_due(&queue).await;
    assert_eq!(counts(&queue).await, [1, 0, 0, 0, 0]);
}

async fn the_largest_versions_are_told_apart(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    for version in [
        1 << 53,
        (1 << 53) + 1,
        (1 << 63) - 1,
        1 << 63,
        u64::MAX - 1,
        u64::MAX,
    ] {
        assert_eq!(add(&queue, task("a").version(version)).await, Replaced);
        let lower = task("a").version(version - 1).on_duplicate(Replace);
        assert_eq!(add(&queue, lower).await, Duplicate);
    }
    assert_eq!(claim(&queue).await.version(), u64::MAX);
}

async fn add_all_applies_in_order(fixture: Fixture) {
    let queue = fixture.jobs().await;
    assert_eq!(queue.add_all([]).await.unwrap(), []);
    let again = [task("999"), task("0").version(1), task("0")];
    let outcomes = queue.add_all(numbered(1_000).chain(again)).await.unwrap();
    assert_eq!(outcomes[..1_000], [New; 1_000]);
    assert_eq!(outcomes[1_000..], [Duplicate, Replaced, Duplicate]);
}

async fn add_all_stores_nothing_if_one_task_is_invalid(fixture: Fixture) {
    let queue = fixture.jobs().await;
    assert_refused(
        queue.add_all(numbered(1_000).chain([task("")])).await,
        "index 1000",
    );
    assert_eq!(counts(&queue).await, [0; 5]);
}

async fn one_of_many_racing_adds_is_new(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let outcomes = join_all((0..64).map(|payload| add(&queue, Task::new("a", payload)))).await;
    let winner = *claim(&queue).await.payload() as usize;
    let mut expected = [Duplicate; 64];
    expected[winner] = New;
    assert_eq!(outcomes, expected);
}

async fn a_dropped_add_happens_wholly_or_not_at_all(fixture: Fixture) {
    let queue = fixture.jobs().await;
    drop(queue.add(task("never polled")));
    drop(tokio_test::task::spawn(queue.add(task("a"))).poll());
    assert!(matches!(add(&queue, task("a")).await, New | Duplicate));
    assert_eq!(drain(&queue).await, ["a"]);
    assert_eq!(counts(&queue).await, [0, 0, 0, 1, 0]);
}
