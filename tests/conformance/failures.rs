//! An id's failures, and who holds its lease.

use duewheel::Cancel;
use duewheel::tasks::{OnDuplicate, State, Store};
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;

on_every_store!(
    a_leased_task_names_its_holder_and_when_it_began,
    each_kind_of_failure_is_kept_with_its_attempt_time_and_instance,
    the_last_ten_failures_outlast_revival_and_success,
    a_long_error_is_cut_between_characters,
    failures_stay_with_the_id_through_its_versions,
    the_last_attempt_knows_that_it_is,
);

async fn errors(queue: &Queue, id: &str) -> Vec<String> {
    let failures = status(queue, id).await.failures;
    failures.into_iter().map(|failure| failure.error).collect()
}

async fn a_leased_task_names_its_holder_and_when_it_began(fixture: Fixture) {
    let (store, queue) = (&fixture.store, fixture.jobs().await);
    assert!(
        store
            .instance()
            .ends_with(&format!(":{}", std::process::id()))
    );
    assert_refused(store.set_instance(""), "1 to 128 bytes");
    assert_refused(store.set_instance("web\n"), "control character");
    store.set_instance("wéb '1'").unwrap();

    for task in [task("plain"), task("grouped").group("g")] {
        let before = fixture.now().await;
        let lease = lease(&queue, task).await;
        let began = status(&queue, lease.id()).await.started.unwrap();
        assert!((before..=fixture.now().await).contains(&began));

        fixture.pass(BRIEF).await;
        lease.renew().await.unwrap();
        add(&queue, self::task(lease.id()).version(1).after(FAR)).await;
        let held = status(&queue, lease.id()).await;
        assert_eq!(
            (held.instance.as_deref(), held.started),
            (Some("wéb '1'"), Some(began))
        );

        lease.ack().await.unwrap();
        let ended = status(&queue, lease.id()).await;
        assert_eq!(
            (ended.instance, ended.started, ended.failures),
            (None, None, vec![])
        );
    }
}

async fn each_kind_of_failure_is_kept_with_its_attempt_time_and_instance(fixture: Fixture) {
    let (store, queue, start) = (&fixture.store, fixture.jobs().await, fixture.now().await);
    store.set_instance("first").unwrap();
    lease(&queue, task("a"))
        .await
        .fail_after(secs(0), "503\0")
        .await
        .unwrap();
    claim(&queue).await.snooze(secs(0)).await.unwrap();
    claim(&queue).await.retry_after(secs(0)).await.unwrap();
    store.set_instance("second").unwrap();
    drop(fixture.expired_lease().await);
    store.set_instance("third").unwrap();
    claim(&queue).await.bury("").await.unwrap();

    let failures = status(&queue, "a").await.failures;
    let facts = failures
        .iter()
        .map(|it| (it.attempt, &*it.instance, &*it.error));
    let expected = [
        (1, "first", "503\0"),
        (3, "second", "the lease expired"),
        (4, "third", ""),
    ];
    assert_eq!(Vec::from_iter(facts), expected);
    let times = [
        start,
        failures[0].at,
        failures[1].at,
        failures[2].at,
        fixture.now().await,
    ];
    assert!(times.is_sorted() && times[1] < times[2], "{times:?}");
}

async fn the_last_ten_failures_outlast_revival_and_success(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for task in [task("plain"), task("grouped").group("g")] {
        let id = lease(&queue, task).await;
        id.fail_after(secs(0), 1).await.unwrap();
        for attempt in 2..=11 {
            claim(&queue)
                .await
                .fail_after(secs(0), attempt)
                .await
                .unwrap();
        }
        claim(&queue).await.bury("12").await.unwrap();
        assert!(queue.revive(id.id()).await.unwrap());
        claim(&queue).await.ack().await.unwrap();

        let done = status(&queue, id.id()).await;
        assert_eq!(
            (done.state, done.last_error, done.group.as_deref()),
            (State::Done, None, id.group())
        );
        assert_eq!(
            errors(&queue, id.id()).await,
            Vec::from_iter((3..=12).map(|n| n.to_string()))
        );
    }
    assert_eq!(queue.remove_group("g").await.unwrap(), 1);
}

async fn a_long_error_is_cut_between_characters(fixture: Fixture) {
    let (queue, error) = (fixture.jobs().await, "€".repeat(1_000));
    lease(&queue, task("a")).await.bury(&error).await.unwrap();
    assert_eq!(errors(&queue, "a").await, ["€".repeat(341)]);
    assert_eq!(status(&queue, "a").await.last_error, Some(error));
}

async fn failures_stay_with_the_id_through_its_versions(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let first = lease(&queue, task("a").version(1)).await;
    add(&queue, task("a").version(2).after(FAR)).await;
    first.bury("version 1").await.unwrap();
    assert_eq!(errors(&queue, "a").await, ["version 1"]);

    add(
        &queue,
        task("a").after(FAR).on_duplicate(OnDuplicate::Supersede),
    )
    .await;
    assert_eq!(queue.cancel("a").await.unwrap(), Cancel::Cancelled(0));
    assert_eq!(state(&queue, "a").await, Some(State::Done));
    lease(&queue, task("a").version(4))
        .await
        .bury("version 4")
        .await
        .unwrap();
    assert_eq!(errors(&queue, "a").await, ["version 1", "version 4"]);

    queue.remove("a").await.unwrap();
    add(&queue, task("a")).await;
    assert_eq!(errors(&queue, "a").await, [""; 0]);
}

async fn the_last_attempt_knows_that_it_is(fixture: Fixture) {
    let queue: Queue = fixture.jobs_with(lasting().max_attempts(2)).await;
    let first = lease(&queue, task("a")).await;
    first.retry_after(secs(0)).await.unwrap();
    assert!(!first.is_last_attempt() && claim(&queue).await.is_last_attempt());
}

#[tokio::test]
async fn a_copy_carries_the_failures_through_every_store() {
    let mut from = Fixture::open(Kind::Memory).await;
    let queue = from.jobs().await;
    for id in ["done", "dead", "waiting"] {
        lease(&queue, task(id).group(id))
            .await
            .fail_after(secs(0), id)
            .await
            .unwrap();
        let again = claim(&queue).await;
        match id {
            "done" => again.ack().await.unwrap(),
            "dead" => again.bury("é").await.unwrap(),
            _ => again.fail_after(FAR, "later").await.unwrap(),
        }
    }
    let expected = everything(&queue).await;
    assert_eq!(
        Vec::from_iter(expected.iter().map(|task| task.failures.len())),
        [2, 1, 2]
    );
    for kind in [Kind::Redis, Kind::Postgres, Kind::Sqlite, Kind::Memory] {
        let to = Fixture::open(kind).await;
        Store::copy_to(&from.store, &to.store).await.unwrap();
        assert_eq!(everything(&to.jobs().await).await, expected, "{kind:?}");
        from = to;
    }
}
