//! Which due task goes first.

use std::cmp::Reverse;

use duewheel::tasks::{Added, OnDuplicate, State, Task};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;

on_every_store!(
    priority_goes_first_then_due_time_then_arrival,
    priority_never_makes_a_task_early,
    a_backlog_of_thousands_keeps_its_order,
    an_urgent_task_overtakes_thousands_that_fell_due_before_it,
    a_past_time_keeps_its_value,
    a_delay_counts_from_the_stores_clock,
    a_replacement_arrives_last_and_a_duplicate_keeps_its_place,
    set_priority_and_reschedule_move_a_task,
    keep_best_runs_each_id_once_at_its_best_rank,
);

async fn priority_goes_first_then_due_time_then_arrival(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for (id, priority, time) in [
        ("f", 0, 0),
        ("z", 1, 20),
        ("y", 1, 20),
        ("x", 1, 10),
        ("a", 255, 30),
    ] {
        add(&queue, task(id).priority(priority).at(past(time))).await;
    }
    assert_eq!(drain(&queue).await, ["a", "x", "z", "y", "f"]);
}

async fn priority_never_makes_a_task_early(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("urgent").priority(255).after(FAR)).await;
    add(&queue, task("plain")).await;
    assert_eq!(drain(&queue).await, ["plain"]);
}

async fn a_backlog_of_thousands_keeps_its_order(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let mut random = fastrand::Rng::with_seed(4);
    let mut ranks: Vec<_> = (0..2_000)
        .map(|arrival| (Reverse(random.u8(..4) * 85), random.u64(..50), arrival))
        .collect();
    let tasks = ranks.iter().map(|&(Reverse(priority), time, arrival)| {
        Task::new(format!("{arrival}"), arrival)
            .priority(priority)
            .at(past(time))
    });
    queue.add_all(tasks).await.unwrap();
    ranks.sort();
    for (.., arrival) in ranks {
        assert_eq!(*claim(&queue).await.payload(), arrival);
    }
    assert_nothing_due(&queue).await;
}

async fn an_urgent_task_overtakes_thousands_that_fell_due_before_it(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let backlog = numbered(5_000).map(|task| task.after(BRIEF));
    queue.add_all(backlog).await.unwrap();
    add(&queue, task("urgent").priority(1).after(2 * BRIEF)).await;
    fixture.pass(2 * BRIEF).await;
    assert_eq!(claim(&queue).await.id(), "urgent");
    assert_eq!(claim(&queue).await.id(), "0");
}

async fn a_past_time_keeps_its_value(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for time in [0, 1, 1_234_567_890_123] {
        assert_eq!(
            lease(&queue, task(&time.to_string()).at(past(time)))
                .await
                .due(),
            past(time)
        );
    }
}

async fn a_delay_counts_from_the_stores_clock(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let before = fixture.now().await;
    add(&queue, task("a").after(FAR)).await;
    let due_by = fixture.now().await + FAR + millis(1);
    assert!((before + FAR..=due_by).contains(&status(&queue, "a").await.due));
}

async fn a_replacement_arrives_last_and_a_duplicate_keeps_its_place(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for id in ["a", "b", "c", "b"] {
        add(&queue, task(id).at(past(5))).await;
    }
    add(
        &queue,
        task("a").at(past(5)).on_duplicate(OnDuplicate::Replace),
    )
    .await;
    assert_eq!(drain(&queue).await, ["b", "c", "a"]);
}

async fn set_priority_and_reschedule_move_a_task(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for id in ["a", "b", "c", "d"] {
        add(&queue, task(id).at(past(5))).await;
    }
    put(&queue, task("e"), State::Waiting).await;
    assert!(queue.set_priority("c", 1).await.unwrap());
    assert!(queue.reschedule("a", FAR).await.unwrap());
    assert!(queue.reschedule_at("e", past(4)).await.unwrap());
    assert_eq!(drain(&queue).await, ["c", "e", "b", "d"]);
}

async fn keep_best_runs_each_id_once_at_its_best_rank(fixture: Fixture) {
    let options = lasting().remember_done(std::time::Duration::MAX);
    let queue = fixture.jobs_with(options).await;
    let best = |id, priority, time| {
        task(id)
            .priority(priority)
            .at(past(time))
            .on_duplicate(OnDuplicate::KeepBest)
    };
    assert_eq!(add(&queue, best("A", 5, 100)).await, Added::New);
    assert_eq!(add(&queue, best("B", 7, 120)).await, Added::New);
    assert_eq!(add(&queue, best("A", 9, 130)).await, Added::Replaced);
    assert_eq!(drain(&queue).await, ["A", "B"]);
    assert_eq!(add(&queue, best("A", 9, 140)).await, Added::AlreadyDone);
}
