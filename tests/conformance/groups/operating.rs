//! Groups under an operator's calls: removing, counting, purging, deleting and copying.

use std::time::Duration;

use duewheel::tasks::{Added, State, Store};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;

use super::{claim_all, ids, member, members};

on_every_store!(
    remove_group_takes_every_state_and_no_other_task,
    an_id_is_in_the_group_of_its_present_version,
    grouped_tasks_are_counted_listed_and_purged_as_any_others,
    a_deleted_queue_leaves_nothing_of_its_groups,
    a_copy_carries_groups_and_kept_turns,
);

/// Several steps' worth.
const MANY: u32 = 600;

/// One task of the group in each state, and one that keeps its turn. The queue must be ordered, and let 3 run at once.
async fn fill(queue: &Queue, group: &str) {
    let id = |name: &str| format!("{group} {name}");
    let kept = lease(queue, member(group, &id("kept")).priority(9)).await;
    kept.retry_after(FAR * 2).await.unwrap();
    for state in STATES.into_iter().rev() {
        let priority = if state == State::Due { 0 } else { 9 };
        let task = member(group, &id(&name(state))).priority(priority);
        put(queue, task, state).await;
    }
}

async fn ordered(fixture: &Fixture, concurrency: u32) -> Queue {
    let options = lasting().ordered_groups(true);
    (fixture.jobs_with(options.group_concurrency(concurrency))).await
}

async fn remove_group_takes_every_state_and_no_other_task(fixture: Fixture) {
    let queue = ordered(&fixture, 3).await;
    assert_eq!(queue.remove_group("user").await.unwrap(), 0);
    assert!(fixture.store.queues().await.unwrap().is_empty());
    let elsewhere: Queue = fixture.store.queue("other", lasting()).await.unwrap();
    add(&elsewhere, member("user", "a")).await;
    fill(&queue, "user-2").await;
    add(&queue, task("user")).await;
    let others = everything(&queue).await;

    fill(&queue, "user").await;
    let running = lease(&queue, member("user", "running").priority(9)).await;
    queue.add_all(members("user", MANY)).await.unwrap();
    let removed = queue.remove_group("user").await.unwrap();
    assert_eq!(removed, u64::from(MANY) + 7);
    assert_eq!(everything(&queue).await, others);
    assert_eq!(counts(&queue).await, [2, 2, 1, 1, 1]);
    assert_eq!(drain(&elsewhere).await, ["a"]);
    assert_lost(running.ack().await);
    assert_eq!(queue.remove_group("user").await.unwrap(), 0);

    // Its ids are free, and so are all its places.
    let again = ["user Dead", "user Done", "user kept"];
    for id in again {
        assert_eq!(
            add(&queue, member("user", id).priority(9)).await,
            Added::New
        );
    }
    assert_eq!(ids(&claim_all(&queue).await)[..3], again);
}

async fn an_id_is_in_the_group_of_its_present_version(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let remove = async |group| queue.remove_group(group).await.unwrap();
    let next = || member("new", "a").version(1);
    drop(lease(&queue, member("old", "a")).await);
    add(&queue, next()).await;
    assert_eq!([remove("new").await, remove("old").await], [0, 1]);
    assert_nothing_due(&queue).await;

    // Time alone changes the present version in these two, and no call sees that before the removal.
    let hasty = fixture.jobs_with(lasting().lease(BRIEF * 5)).await;
    drop(lease(&hasty, member("old", "a")).await);
    add(&queue, next()).await;
    fixture.pass(BRIEF * 5).await;
    assert_eq!([remove("new").await, remove("old").await], [1, 0]);

    let forgetful = fixture.jobs_with(lasting().keep_dead(BRIEF)).await;
    put(&queue, member("old", "a"), State::Done).await;
    put(&forgetful, next(), State::Dead).await;
    fixture.pass(BRIEF).await;
    assert_eq!([remove("old").await, remove("new").await], [1, 0]);
    assert_eq!(counts(&queue).await, [0; 5]);
}

async fn grouped_tasks_are_counted_listed_and_purged_as_any_others(fixture: Fixture) {
    let queue = ordered(&fixture, 3).await;
    fill(&queue, "g").await;
    drop(lease(&queue, member("g", "filler").priority(9)).await);
    let start = fixture.now().await;
    add(&queue, member("g", "oldest").at(start - secs(600))).await;
    add(&queue, member("g", "soonest").at(start + FAR / 2)).await;
    queue.add_all(members("g", MANY)).await.unwrap();
    assert_nothing_due(&queue).await;

    let mut expected = [3, u64::from(MANY) + 2, 2, 1, 1];
    assert_eq!(counts(&queue).await, expected);
    let stats = queue.stats().await.unwrap();
    let elapsed = fixture.now().await.duration_since(start).unwrap();
    let lags = secs(600)..=secs(600) + elapsed;
    assert!(lags.contains(&stats.lag), "{stats:?}");
    assert_eq!(stats.next_due, Some(start + FAR / 2));
    for (index, state) in STATES.into_iter().enumerate() {
        let (mut listed, mut cursor) = (Vec::new(), None::<String>);
        while listed.is_empty() || cursor.is_some() {
            let page = queue.list(state, cursor.as_deref(), 250).await.unwrap();
            assert!(
                cursor.is_some() || !page.tasks.is_empty(),
                "none is {state}"
            );
            listed.extend(page.tasks);
            cursor = page.next;
        }
        assert_eq!(listed.len() as u64, expected[index], "{state}");
        assert!(listed.iter().all(|task| task.group.as_deref() == Some("g")));
        assert_eq!(queue.purge(state).await.unwrap(), expected[index]);
        expected[index] = 0;
        assert_eq!(counts(&queue).await, expected);
    }
    queue.add_all(members("g", 4)).await.unwrap();
    assert_eq!(ids(&claim_all(&queue).await), ["g-0", "g-1", "g-2"]);
}

async fn a_deleted_queue_leaves_nothing_of_its_groups(fixture: Fixture) {
    let options = lasting().ordered_groups(true).group_rate_limit(1, FAR);
    let queue = fixture.jobs_with(options).await;
    let tasks = || ["kept", "leased", "spent"].map(|group| members(group, 2));
    queue.add_all(tasks().into_iter().flatten()).await.unwrap();
    let leases = claim_all(&queue).await;
    leases[0].retry_after(FAR).await.unwrap();
    leases[2].ack().await.unwrap();
    add(&queue, member("has a turn", "gone")).await;

    assert!(fixture.store.delete_queue("jobs").await.unwrap());
    assert_nothing_due(&queue).await;
    assert!(fixture.store.queues().await.unwrap().is_empty());
    queue.add_all(tasks().into_iter().flatten()).await.unwrap();
    assert_eq!(drain(&queue).await, ["kept-0", "leased-0", "spent-0"]);
}

async fn a_copy_carries_groups_and_kept_turns(mut fixture: Fixture) {
    let queue = ordered(&fixture, 1).await;
    put(&queue, member("ended", "done"), State::Done).await;
    put(&queue, member("ended", "dead"), State::Dead).await;
    let retried = lease(&queue, member("a", "retried")).await;
    retried.retry_after(FAR).await.unwrap();
    drop(lease(&queue, member("b", "running").at(past(2))).await);
    for group in ["a", "b"] {
        let urgent = members(group, 1).map(|task| task.at(past(1)).priority(9));
        queue.add_all(urgent).await.unwrap();
    }

    let elsewhere = Store::open("memory:").await.unwrap();
    fixture.store.copy_to(&elsewhere).await.unwrap();
    fixture.store.delete_queue("jobs").await.unwrap();
    elsewhere.copy_to(&fixture.store).await.unwrap();
    if fixture.is_durable() {
        fixture.reopen().await;
    }
    let queue = ordered(&fixture, 1).await;
    assert_eq!(drain(&queue).await, ["running", "b-0"]);
    assert!(queue.reschedule("retried", Duration::ZERO).await.unwrap());
    assert_eq!(drain(&queue).await, ["retried", "a-0"]);
    assert_eq!(queue.remove_group("ended").await.unwrap(), 2);
}
