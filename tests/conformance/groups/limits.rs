//! How many of a group's tasks may start, and which names and options are refused.

use std::time::Duration;

use duewheel::tasks::State;
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::future::{join_all, try_join_all};

use super::{claim_all, ids, member, members};
use crate::input::awkward;
use crate::worker::Crew;

on_every_store!(
    the_limit_holds_over_all_instances,
    a_worker_fills_its_slots_only_as_far_as_each_group_allows,
    each_group_has_a_rate_limit_of_its_own_over_all_instances,
    awkward_names_stay_distinct_and_bad_names_and_options_are_refused,
);

async fn the_limit_holds_over_all_instances(fixture: Fixture) {
    let options = lasting().group_concurrency(2);
    let queues = join_all([(); 3].map(|()| fixture.instance(options.clone()))).await;
    let groups = ["a", "b", "c"];
    let adds = (queues.iter().zip(groups)).map(|(queue, group)| queue.add_all(members(group, 10)));
    try_join_all(adds).await.unwrap();
    for first in (0..10).step_by(2) {
        let racing = queues.iter().cycle().take(12).map(Queue::claim);
        let mut leases = Vec::from_iter(try_join_all(racing).await.unwrap().into_iter().flatten());
        // A claim may pass over a group while another is busy with it.
        leases.extend(claim_all(&queues[0]).await);
        leases.sort_by(|a, b| a.id().cmp(b.id()));
        let expected = groups.map(|group| [first, first + 1].map(|n| format!("{group}-{n}")));
        assert_eq!(ids(&leases), expected.concat());
        let acks = leases.iter().map(|lease| lease.ack());
        try_join_all(acks).await.unwrap();
    }
}

async fn a_worker_fills_its_slots_only_as_far_as_each_group_allows(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().group_concurrency(2)).await;
    let tasks = members("a", 5).chain(members("b", 5)).chain(numbered(3));
    queue.add_all(tasks).await.unwrap();
    let mut crew = Crew::start(queue.worker().concurrency(50));
    let mut running = Vec::new();
    for _ in 0..7 {
        running.push(crew.next().await);
    }
    running.sort_by(|a, b| a.0.id().cmp(b.0.id()));
    let started = Vec::from_iter(running.iter().map(|(lease, _)| lease.id()));
    assert_eq!(started, ["0", "1", "2", "a-0", "a-1", "b-0", "b-1"]);

    for (done, next) in [(0, "b-2"), (1, "b-3")] {
        fixture.pass(BRIEF).await;
        assert_eq!(counts(&queue).await, [0, 6 - done, 7, done, 0]);
        running.pop().unwrap().1.send(Ok(())).unwrap();
        running.push(crew.next().await);
        assert_eq!(running[6].0.id(), next);
    }
}

async fn each_group_has_a_rate_limit_of_its_own_over_all_instances(mut fixture: Fixture) {
    let options = lasting().group_concurrency(9).group_rate_limit(3, FAR);
    let queue = fixture.jobs_with(options.clone()).await;
    queue.add_all(members("a", 2)).await.unwrap();
    assert_eq!(drain(&queue).await, ["a-0", "a-1"]);
    // The claims still count once the group has no task.
    assert_eq!(queue.purge(State::Done).await.unwrap(), 2);
    assert_nothing_due(&queue).await;
    if fixture.is_durable() {
        fixture.reopen().await;
    }

    let other = fixture.instance(options).await;
    let tasks = members("a", 5).chain(members("b", 5)).chain(numbered(4));
    other.add_all(tasks).await.unwrap();
    let has_settled = async {
        until(async || counts(&other).await[3] >= 8).await;
        fixture.pass(BRIEF).await;
    };
    let worker = other.worker().concurrency(50);
    (worker.run_until(has_settled, async |_| Ok::<_, String>(()))).await;
    let mut held = everything(&other).await;
    held.retain(|task| task.attempts == 0);
    let held = Vec::from_iter(held.iter().map(|task| &task.id));
    assert_eq!(held, ["a-1", "a-2", "a-3", "a-4", "b-3", "b-4"]);
}

async fn awkward_names_stay_distinct_and_bad_names_and_options_are_refused(fixture: Fixture) {
    let (queue, names) = (fixture.jobs().await, awkward(512));
    let tasks = numbered(2 * names.len() as u32).zip(names.iter().cycle());
    let tasks = tasks.map(|(task, name)| task.group(name));
    queue.add_all(tasks).await.unwrap();
    let leases = claim_all(&queue).await;
    let groups = Vec::from_iter(leases.iter().map(|lease| lease.group().unwrap()));
    assert_eq!(groups, names);
    for name in &names {
        assert_eq!(queue.remove_group(name).await.unwrap(), 2, "{name:?}");
    }

    for name in ["", &"x".repeat(513), "\u{ffff}schedule:a"] {
        let batch = [task("good"), member(name, "bad")];
        assert_refused(queue.add_all(batch).await, "group");
        assert_refused(queue.add(member(name, "bad")).await, "group");
        assert_refused(queue.remove_group(name).await, "group");
    }
    assert_eq!(counts(&queue).await, [0; 5]);
    let limited = |claims, window| lasting().group_rate_limit(claims, window);
    for (options, naming) in [
        (lasting().group_concurrency(0), "group_concurrency"),
        (limited(0, FAR), "group_rate_limit"),
        (limited(10_001, FAR), "group_rate_limit"),
        (limited(1, Duration::ZERO), "group_rate_limit"),
    ] {
        assert_refused(fixture.store.queue::<u32>("jobs", options).await, naming);
    }

    let largest = limited(10_000, Duration::MAX).group_concurrency(u32::MAX);
    let queue = fixture.jobs_with(largest).await;
    queue.add_all(members("g", 3)).await.unwrap();
    assert_eq!(ids(&claim_all(&queue).await), ["g-0", "g-1", "g-2"]);
}
