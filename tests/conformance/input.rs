//! Limits, awkward text, and payloads that do not decode.

use std::collections::HashMap;
use std::time::{Duration, UNIX_EPOCH};

use duewheel::Cancel;
use duewheel::tasks::{Added, Options, State, Task, TaskQueue};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::StreamExt;

on_every_store!(
    awkward_ids_stay_distinct_and_unchanged,
    awkward_queue_names_stay_distinct,
    a_payload_comes_back_as_it_was,
    an_id_outside_the_limit_is_refused_by_every_call,
    a_payload_may_reach_its_limit_and_not_pass_it,
    a_payload_that_cannot_be_json_is_refused,
    a_due_time_runs_from_1970_to_a_century_ahead,
    a_name_or_an_option_out_of_range_is_refused,
    the_largest_options_work,
    a_long_reason_is_cut_between_characters,
    a_payload_that_does_not_decode_can_be_buried_and_blocks_nothing,
    cancel_leaves_a_task_whose_payload_does_not_decode,
    cancel_takes_a_payload_that_only_its_caller_can_decode,
);

const CENTURY: Duration = secs(36_525 * 24 * 60 * 60);

/// Pairs such as `1` and `01` collide in a store that trims, folds or parses text.
pub fn awkward(longest: usize) -> Vec<String> {
    let short = [
        "a", "A", "a ", " ", "a\0", "a\0b", "\0", "'; --", "\"", "\\", "{a}", "{}", "}{", "a:b",
        "a:", "*", "%", "\r\n", "1", "01", "1.0", "null", "\u{e9}", "e\u{301}", "🦀",
    ];
    let long = ["x".repeat(longest), "🦀".repeat(longest / 4)];
    short.map(String::from).into_iter().chain(long).collect()
}

async fn awkward_ids_stay_distinct_and_unchanged(mut fixture: Fixture) {
    let ids = awkward(512);
    fixture
        .jobs()
        .await
        .add_all(ids.iter().map(|id| task(id)))
        .await
        .unwrap();
    if fixture.is_durable() {
        fixture.reopen().await;
    }
    assert_eq!(drain(&fixture.jobs().await).await, ids);
}

async fn awkward_queue_names_stay_distinct(mut fixture: Fixture) {
    for (name, number) in awkward(128).iter().zip(0..) {
        let queue = fixture.store.queue(name, lasting()).await.unwrap();
        assert_eq!(
            add(&queue, Task::new("a", number)).await,
            Added::New,
            "{name:?}"
        );
    }
    if fixture.is_durable() {
        fixture.reopen().await;
    }
    for (name, number) in awkward(128).iter().zip(0..) {
        let queue = fixture.store.queue(name, lasting()).await.unwrap();
        assert_eq!(
            (queue.name(), *claim(&queue).await.payload()),
            (&**name, number)
        );
    }
}

async fn a_payload_comes_back_as_it_was(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting()).await;
    let payload = (
        awkward(64),
        u64::MAX,
        0.1 + 0.2,
        Vec::<u8>::new(),
        None::<bool>,
    );
    queue.add(Task::new("a", payload.clone())).await.unwrap();
    assert_eq!(*queue.claim().await.unwrap().unwrap().payload(), payload);
}

async fn an_id_outside_the_limit_is_refused_by_every_call(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for id in [&String::new(), &"x".repeat(513), &"🦀".repeat(129)] {
        assert_refused(queue.add(task(id)).await, "512 bytes");
        assert_refused(queue.cancel(id).await, "512 bytes");
        assert_refused(queue.remove(id).await, "512 bytes");
        assert_refused(queue.status(id).await, "512 bytes");
        assert_refused(queue.revive(id).await, "512 bytes");
        assert_refused(queue.reschedule(id, FAR).await, "512 bytes");
        assert_refused(queue.set_priority(id, 1).await, "512 bytes");
    }
}

async fn a_payload_may_reach_its_limit_and_not_pass_it(fixture: Fixture) {
    for (options, limit) in [
        (lasting(), 1 << 20),
        (lasting().max_payload(10), 10),
        (lasting().max_payload(1_100_000), 1_100_000),
    ] {
        let queue: TaskQueue<String> = fixture.jobs_with(options).await;
        let quoted = |bytes: usize| Task::new(limit.to_string(), "x".repeat(bytes - 2));
        assert_refused(
            queue.add(quoted(limit + 1)).await,
            &format!("{limit} bytes"),
        );
        queue.add(quoted(limit)).await.unwrap();
        assert_eq!(
            queue.claim().await.unwrap().unwrap().payload().len(),
            limit - 2
        );
    }
}

async fn a_payload_that_cannot_be_json_is_refused(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting()).await;
    assert_refused(
        queue
            .add(Task::new("a", HashMap::from([((1, 2), 3)])))
            .await,
        "JSON",
    );
}

async fn a_due_time_runs_from_1970_to_a_century_ahead(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let furthest = fixture.now().await + CENTURY - FAR;
    add(&queue, task("a").at(furthest)).await;
    add(&queue, task("b").after(CENTURY).priority(255)).await;
    for time in [UNIX_EPOCH - millis(1), furthest + 2 * FAR] {
        assert_refused(queue.add(task("c").at(time)).await, "1970 to 100 years");
        assert_refused(queue.reschedule_at("a", time).await, "1970 to 100 years");
    }
    for delay in [CENTURY + millis(1), Duration::MAX] {
        assert_refused(queue.add(task("c").after(delay)).await, "100 years");
        assert_refused(queue.reschedule("a", delay).await, "100 years");
    }
    assert_eq!(status(&queue, "a").await.due, furthest);
    assert_eq!(counts(&queue).await, [2, 0, 0, 0, 0]);
}

async fn a_name_or_an_option_out_of_range_is_refused(fixture: Fixture) {
    let defaults = Options::default;
    for (name, options, naming) in [
        ("", defaults(), "128 bytes"),
        (&"x".repeat(129), defaults(), "128 bytes"),
        ("a", defaults().lease(Duration::ZERO), "lease"),
        ("a", defaults().max_attempts(0), "max_attempts"),
        ("a", defaults().max_payload(0), "max_payload"),
        ("a", defaults().max_payload(usize::MAX), "256 MiB"),
    ] {
        assert_refused(fixture.store.queue::<u32>(name, options).await, naming);
    }
}

async fn the_largest_options_work(fixture: Fixture) {
    let options = lasting()
        .lease(Duration::MAX)
        .max_attempts(u32::MAX)
        .remember_done(Duration::MAX);
    let queue = fixture.jobs_with(options).await;
    let lease = lease(&queue, task("a")).await;
    lease.renew().await.unwrap();
    lease.ack().await.unwrap();
    assert_eq!(counts(&queue).await, [0, 0, 0, 1, 0]);
}

async fn a_long_reason_is_cut_between_characters(fixture: Fixture) {
    let queue = fixture.jobs().await;
    lease(&queue, task("a"))
        .await
        .bury("€".repeat(2_000))
        .await
        .unwrap();
    assert_eq!(
        status(&queue, "a").await.last_error,
        Some("€".repeat(4_096 / 3))
    );
}

async fn a_payload_that_does_not_decode_can_be_buried_and_blocks_nothing(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().retry_undecodable(false)).await;
    let texts = fixture.jobs_with(lasting()).await;
    for round in ["claim", "consumer"] {
        let bad = (0..3).map(|number| Task::new(format!("{round} {number}"), "text"));
        texts.add_all(bad).await.unwrap();
        add(&queue, task(round)).await;
    }
    assert_eq!(claim(&queue).await.id(), "claim");
    assert_eq!(
        eventually(queue.consumer().next())
            .await
            .unwrap()
            .unwrap()
            .id(),
        "consumer"
    );
    let dead = queue.list(State::Dead, None, 10).await.unwrap().tasks;
    assert_eq!(dead.len(), 6);
    for status in dead {
        assert_eq!(status.payload.unwrap(), "\"text\"");
        assert!(status.last_error.unwrap().contains("decode"));
    }
}

async fn cancel_leaves_a_task_whose_payload_does_not_decode(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let texts: TaskQueue<String> = fixture.jobs_with(lasting()).await;
    let units: TaskQueue<()> = fixture.jobs_with(lasting()).await;
    put(&queue, task("successor"), State::Leased).await;
    let text = |id| Task::new(id, "text".to_owned()).version(1).after(FAR);
    let tasks = [
        text("plain"),
        text("headed").header("a", "b"),
        text("successor"),
    ];
    texts.add_all(tasks).await.unwrap();
    let before = everything(&queue).await;
    for id in ["plain", "headed", "successor"] {
        assert!(queue.cancel(id).await.unwrap_err().is_decode());
        assert!(units.cancel(id).await.unwrap_err().is_decode());
    }
    assert_eq!(everything(&queue).await, before);
    for id in ["plain", "headed", "successor"] {
        let cancelled = texts.cancel(id).await.unwrap();
        assert_eq!(cancelled, Cancel::Cancelled("text".to_owned()));
    }
    units.add(Task::new("unit", ()).after(FAR)).await.unwrap();
    assert_eq!(units.cancel("unit").await.unwrap(), Cancel::Cancelled(()));
}

async fn cancel_takes_a_payload_that_only_its_caller_can_decode(fixture: Fixture) {
    tokio::task_local!(static OFFSET: u32);
    struct Shifted(u32);
    impl<'de> serde::Deserialize<'de> for Shifted {
        fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            let offset = OFFSET.try_with(u32::clone);
            Ok(Self(
                u32::deserialize(from)? + offset.map_err(serde::de::Error::custom)?,
            ))
        }
    }
    add(&fixture.jobs().await, Task::new("a", 1).after(FAR)).await;
    let queue: TaskQueue<Shifted> = fixture.jobs_with(lasting()).await;
    let cancelled = eventually(OFFSET.scope(6, queue.cancel("a"))).await;
    assert!(matches!(cancelled, Ok(Cancel::Cancelled(Shifted(7)))));
}
