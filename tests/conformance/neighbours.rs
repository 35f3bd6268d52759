//! A task dies only of its own failures: not of a neighbour's, a deploy's or a dropped future's.

use std::cell::Cell;
use std::time::Duration;

use duewheel::tasks::{Error, State, Task, TaskQueue};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

on_every_store!(
    a_payload_whose_deserialize_panics_kills_only_its_own_task,
    a_good_task_does_not_wait_for_the_undecodable_ones_of_its_claim,
    an_undecodable_payload_can_wait_for_a_newer_instance,
    a_payload_nested_too_deeply_to_decode_is_refused,
);

/// A number whose decoding panics if it is 13.
struct Unlucky;

impl<'de> Deserialize<'de> for Unlucky {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        assert!(u32::deserialize(deserializer)? != 13, "unlucky");
        Ok(Self)
    }
}

async fn a_payload_whose_deserialize_panics_kills_only_its_own_task(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue.add_all(numbered(16)).await.unwrap();
    let unlucky: TaskQueue<Unlucky> = fixture.jobs_with(lasting().retry_undecodable(false)).await;
    let settled = until(async || counts(&queue).await == [0, 0, 0, 15, 1]);
    let handler = |_| async { Ok::<_, Error>(()) };
    unlucky.worker().run_until(settled, handler).await;
    let error = status(&queue, "13").await.last_error.unwrap();
    assert!(error.contains("unlucky"), "{error}");

    assert!(queue.revive("13").await.unwrap());
    assert!(unlucky.claim().await.unwrap().is_none());
    assert_eq!(state(&queue, "13").await, Some(State::Dead));
}

thread_local! {
    static DECODED: Cell<u32> = const { Cell::new(0) };
}

/// A number that counts how many decodings were tried on this thread.
struct Counted;

impl<'de> Deserialize<'de> for Counted {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        DECODED.set(DECODED.get() + 1);
        u32::deserialize(deserializer).map(|_| Self)
    }
}

async fn a_good_task_does_not_wait_for_the_undecodable_ones_of_its_claim(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("good")).await;
    let bad = (0..255).map(|id| Task::new(id.to_string(), "text"));
    let texts = fixture.jobs_with(lasting()).await;
    texts.add_all(bad).await.unwrap();
    let counted: TaskQueue<Counted> = fixture.jobs_with(lasting().retry_undecodable(false)).await;
    let settled = until(async || counts(&queue).await == [0, 0, 0, 1, 255]);
    let handler = |_| async {
        assert_eq!(DECODED.get(), 1);
        Ok::<_, Error>(())
    };
    let worker = counted.worker().concurrency(256).retry_delays([FAR]);
    worker.run_until(settled, handler).await;
}

#[derive(Serialize, Deserialize)]
enum Old {
    Charge,
}

#[derive(Serialize, Deserialize, Debug, PartialEq)]
enum New {
    Charge,
    Refund,
}

async fn an_undecodable_payload_can_wait_for_a_newer_instance(fixture: Fixture) {
    let options = lasting();
    let old: TaskQueue<Old> = fixture.jobs_with(options.clone()).await;
    let new: TaskQueue<New> = fixture.jobs_with(options).await;
    new.add(Task::new("a", New::Refund)).await.unwrap();
    let before = fixture.now().await;
    assert!(old.claim().await.unwrap().is_none());
    let waiting = new.status("a").await.unwrap().unwrap();
    assert!(waiting.due >= before + secs(1));
    assert!(waiting.last_error.unwrap().contains("Refund"));

    assert!(new.reschedule("a", Duration::ZERO).await.unwrap());
    let has_failed_again = until(async || {
        let status = new.status("a").await.unwrap().unwrap();
        (status.state, status.attempts) == (State::Waiting, 2)
    });
    let handler = |_| async { Ok::<_, Error>(()) };
    old.worker().run_until(has_failed_again, handler).await;

    assert!(new.reschedule("a", Duration::ZERO).await.unwrap());
    let lease = new.claim().await.unwrap().unwrap();
    assert_eq!((lease.payload(), lease.attempt()), (&New::Refund, 3));
}

async fn a_payload_nested_too_deeply_to_decode_is_refused(fixture: Fixture) {
    let nested = |depth| {
        (0..depth).fold(json!("[[{"), |inner, level: u32| match level % 2 {
            0 => json!([inner]),
            _ => json!({ "next": inner }),
        })
    };
    let queue: TaskQueue<Value> = fixture.jobs_with(lasting()).await;
    assert_refused(queue.add(Task::new("a", nested(128))).await, "127 levels");
    queue.add(Task::new("a", nested(127))).await.unwrap();
    assert_eq!(
        *queue.claim().await.unwrap().unwrap().payload(),
        nested(127)
    );
}
