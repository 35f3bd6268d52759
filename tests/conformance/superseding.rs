//! `OnDuplicate::Supersede`: the latest add always runs.

use duewheel::tasks::{Added, Cancel, OnDuplicate, State, Task};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;

on_every_store!(
    the_latest_add_runs_whatever_the_state_of_its_id,
    the_latest_add_can_be_cancelled_until_it_is_due,
);

fn latest(id: &str, payload: u32) -> Task<u32> {
    Task::new(id, payload).on_duplicate(OnDuplicate::Supersede)
}

async fn the_latest_add_runs_whatever_the_state_of_its_id(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let assert_runs = async |id: &str, payload, version| {
        let lease = claim(&queue).await;
        let found = (lease.id(), *lease.payload(), lease.version());
        assert_eq!((found, lease.attempt()), ((id, payload, version), 1));
        lease.ack().await.unwrap();
        assert_nothing_due(&queue).await;
    };
    for (state, added) in [
        (State::Waiting, Added::Replaced),
        (State::Due, Added::Replaced),
        (State::Done, Added::New),
        (State::Dead, Added::New),
    ] {
        let id = name(state);
        put(&queue, task(&id).version(3), state).await;
        assert_eq!(add(&queue, latest(&id, 1)).await, added, "{state}");
        assert_runs(&id, 1, 4).await;
    }

    let running = lease(&queue, latest("a", 0)).await;
    assert_eq!(running.version(), 0);
    let added = queue.add_all([latest("a", 1), latest("a", 2)]).await;
    assert_eq!(added.unwrap(), [Added::New, Added::Replaced]);
    assert_nothing_due(&queue).await;
    running.ack().await.unwrap();
    assert_runs("a", 2, 2).await;

    add(&queue, latest("a", 3).version(70)).await;
    assert_runs("a", 3, 70).await;
    // Beyond what a Lua number or a signed column holds exactly.
    for version in [(1 << 53) + 1, i64::MAX as u64, u64::MAX - 1] {
        let added = queue.add_all([task("a").version(version), latest("a", 4)]);
        assert_eq!(added.await.unwrap(), [Added::New, Added::Replaced]);
        assert_runs("a", 4, version + 1).await;
    }
}

async fn the_latest_add_can_be_cancelled_until_it_is_due(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for (before, after) in [
        (State::Waiting, None),
        (State::Due, None),
        (State::Leased, Some(State::Leased)),
        (State::Done, Some(State::Done)),
        (State::Dead, Some(State::Done)),
    ] {
        let id = name(before);
        put(&queue, task(&id), before).await;
        add(&queue, latest(&id, 1).after(FAR)).await;
        let cancelled = queue.cancel(&id).await.unwrap();
        assert_eq!(cancelled, Cancel::Cancelled(1), "{before}");
        assert_eq!(state(&queue, &id).await, after, "{before}");
    }
    add(&queue, latest("Done", 2).after(BRIEF)).await;
    fixture.pass(BRIEF).await;
    assert_eq!(queue.cancel("Done").await.unwrap(), Cancel::TooLate);
    assert_eq!(drain(&queue).await, ["Done"]);
}
