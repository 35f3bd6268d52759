//! What an operator asks and does: the list of queues, stats, pausing, and keeping dead tasks.

use std::time::Duration;

use duewheel::tasks::{Added, Cancel, State, Stats, Store};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use serde_json::json;

on_every_store!(
    a_queue_is_listed_from_its_first_add_until_it_is_deleted,
    deleting_a_queue_leaves_the_others_and_its_handles,
    lag_is_that_of_the_oldest_due_task_whatever_its_priority,
    a_pause_stops_claims_and_nothing_else,
    a_dead_task_is_kept_as_long_as_its_claimer_said,
    a_status_has_the_time_remaining_and_the_time_it_ended,
);
on_durable_stores!(a_pause_and_the_list_of_queues_outlast_a_restart);

async fn named(fixture: &Fixture, name: &str) -> Queue {
    fixture.store.queue(name, lasting()).await.unwrap()
}

async fn queues(fixture: &Fixture) -> Vec<String> {
    fixture.store.queues().await.unwrap()
}

async fn a_queue_is_listed_from_its_first_add_until_it_is_deleted(fixture: Fixture) {
    let only_looked_at = fixture.jobs().await;
    assert_nothing_due(&only_looked_at).await;
    assert_eq!(only_looked_at.stats().await.unwrap(), Stats::default());
    assert_eq!(only_looked_at.purge(State::Due).await.unwrap(), 0);
    only_looked_at.resume().await.unwrap();
    assert_eq!(queues(&fixture).await, [""; 0]);

    let sorted = ["%7B '\"", "B", "a", "a:b", "{a}*", "é"];
    for name in sorted.into_iter().rev() {
        let queue = named(&fixture, name).await;
        add(&queue, task("a")).await;
        queue.remove("a").await.unwrap();
    }
    assert_eq!(queues(&fixture).await, sorted);
    for name in sorted {
        assert!(fixture.store.delete_queue(name).await.unwrap());
        assert!(!fixture.store.delete_queue(name).await.unwrap());
    }
    assert_eq!(queues(&fixture).await, [""; 0]);
}

async fn deleting_a_queue_leaves_the_others_and_its_handles(fixture: Fixture) {
    let (queue, other) = (fixture.jobs().await, named(&fixture, "jobs:2").await);
    let running = lease(&queue, task("running")).await;
    put_in_every_state(&queue).await;
    put_in_every_state(&other).await;
    queue.add_all(numbered(600)).await.unwrap();
    queue.pause().await.unwrap();

    assert!(fixture.store.delete_queue("jobs").await.unwrap());
    assert_eq!(queue.stats().await.unwrap(), Stats::default());
    assert_lost(running.ack().await);
    assert_eq!(counts(&other).await, [1; 5]);
    assert_eq!(queues(&fixture).await, ["jobs:2"]);

    assert_eq!(add(&queue, task("Done")).await, Added::New);
    assert_eq!(drain(&queue).await, ["Done"]);
    assert_eq!(queues(&fixture).await, ["jobs", "jobs:2"]);
}

async fn lag_is_that_of_the_oldest_due_task_whatever_its_priority(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let start = fixture.now().await;
    drop(lease(&queue, task("leased").at(start - secs(900))).await);
    add(&queue, task("urgent").at(start - secs(60)).priority(9)).await;
    add(&queue, task("oldest").at(start - secs(600)).priority(4)).await;
    add(&queue, task("least").at(start - secs(300))).await;
    add(&queue, task("later").at(start + FAR * 3).priority(9)).await;
    add(&queue, task("next").at(start + FAR * 2)).await;

    let stats = queue.stats().await.unwrap();
    let elapsed = fixture.now().await.duration_since(start).unwrap();
    assert!(
        (secs(600)..=secs(600) + elapsed).contains(&stats.lag),
        "{stats:?}"
    );
    assert_eq!(stats.next_due, Some(start + FAR * 2));
    assert_eq!(stats.counts, queue.counts().await.unwrap());
}

async fn a_pause_stops_claims_and_nothing_else(fixture: Fixture) {
    let (queue, other) = (fixture.jobs().await, named(&fixture, "other").await);
    let running = lease(&queue, task("running")).await;
    for _ in 0..2 {
        fixture.jobs().await.pause().await.unwrap();
    }
    add(&queue, task("due")).await;
    add(&queue, task("paid").after(FAR)).await;

    assert_nothing_due(&queue).await;
    assert!(queue.stats().await.unwrap().paused);
    assert_eq!(queue.cancel("paid").await.unwrap(), Cancel::Cancelled(0));
    running.renew().await.unwrap();
    running.ack().await.unwrap();
    assert_eq!(lease(&other, task("elsewhere")).await.id(), "elsewhere");

    queue.resume().await.unwrap();
    assert!(!queue.stats().await.unwrap().paused);
    assert_eq!(claim(&queue).await.attempt(), 1);
}

async fn a_pause_and_the_list_of_queues_outlast_a_restart(mut fixture: Fixture) {
    fixture.jobs().await.pause().await.unwrap();
    let emptied = named(&fixture, "emptied").await;
    add(&emptied, task("a")).await;
    emptied.remove("a").await.unwrap();
    fixture.store.close().await.unwrap();

    fixture.store = Store::open_existing(&fixture.url).await.unwrap();
    assert_eq!(queues(&fixture).await, ["emptied", "jobs"]);
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    assert_nothing_due(&queue).await;
}

async fn a_dead_task_is_kept_as_long_as_its_claimer_said(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let forgetful = fixture.jobs_with(lasting().keep_dead(BRIEF)).await;
    add(&forgetful, task("kept")).await;
    claim(&queue).await.bury("broken").await.unwrap();
    add(&queue, task("forgotten")).await;
    claim(&forgetful).await.bury("broken").await.unwrap();
    put(&queue, task("second"), State::Done).await;
    put(&forgetful, task("second").version(1), State::Dead).await;

    fixture.pass(BRIEF).await;
    assert_eq!(counts(&queue).await, [0, 0, 0, 1, 1]);
    assert_eq!(state(&queue, "kept").await, Some(State::Dead));
    assert!(!queue.revive("forgotten").await.unwrap());
    assert_eq!(add(&queue, task("forgotten")).await, Added::New);
    // The version that ran before the dead one must still not run twice.
    assert_eq!(add(&queue, task("second")).await, Added::AlreadyDone);
}

async fn a_status_has_the_time_remaining_and_the_time_it_ended(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let start = fixture.now().await;
    put_in_every_state(&queue).await;
    let mut all = Vec::new();
    for state in STATES {
        all.extend(queue.status(&name(state)).await.unwrap());
    }
    let end = fixture.now().await;
    for task in all {
        let left_at = |now| task.due.duration_since(now).unwrap_or(Duration::ZERO);
        match task.state {
            State::Waiting => assert!((left_at(end)..=left_at(start)).contains(&task.remaining)),
            _ => assert_eq!(task.remaining, Duration::ZERO),
        }
        match task.state {
            State::Done | State::Dead => assert!((start..=end).contains(&task.ended.unwrap())),
            _ => assert_eq!(task.ended, None),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_inspection_types_serialize_with_times_in_milliseconds() {
    let store = Store::open("memory:").await.unwrap();
    let queue: Queue = store.queue("jobs", lasting()).await.unwrap();
    add(&queue, task("a").at(past(5)).header("trace", "1")).await;
    let page = queue.list(State::Due, None, 9).await.unwrap();
    let task = json!({
        "id": "a", "group": null, "state": "due", "version": 0, "priority": 0, "due_ms": 5, "remaining_ms": 0,
        "attempts": 0, "payload": "0", "headers": {"trace": "1"}, "last_error": null,
        "failures": [], "instance": null, "started_ms": null,
        "leased_until_ms": null, "ended_ms": null, "successor": null,
    });
    assert_eq!(json!(page), json!({"tasks": [task], "next": null}));

    let stats = queue.stats().await.unwrap();
    let expected = json!({
        "counts": {"waiting": 0, "due": 1, "leased": 0, "done": 0, "dead": 0},
        "estimated": false, "paused": false, "copying": false,
        "lag_ms": stats.lag.as_millis() as u64, "next_due_ms": null,
    });
    assert_eq!(json!(stats), expected);
}

#[test]
fn a_state_is_read_as_people_type_it() {
    for state in STATES {
        assert_eq!(state.to_string().parse::<State>().unwrap(), state);
    }
    assert_eq!(" Dead\n".parse::<State>().unwrap(), State::Dead);
    assert_refused(
        "failed".parse::<State>(),
        "waiting, due, leased, done, dead",
    );
}
