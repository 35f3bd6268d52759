//! The order within a group, and the turns that groups take.

use std::collections::HashSet;
use std::time::Duration;

use duewheel::tasks::{OnDuplicate, State};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::StreamExt;
use tokio::time::timeout;

use super::{claim_all, ids, member, members};

on_every_store!(
    a_group_runs_one_task_at_a_time_in_the_usual_order_and_waiting_costs_no_attempt,
    only_an_ordered_group_keeps_a_turn_through_retries_snoozes_and_expiries,
    a_flood_in_one_group_or_in_a_hundred_does_not_starve_a_quiet_one,
    priority_comes_before_turns_however_many_groups_fall_due_together,
    a_suspect_that_waits_holds_up_only_its_own_group,
);

async fn a_group_runs_one_task_at_a_time_in_the_usual_order_and_waiting_costs_no_attempt(
    fixture: Fixture,
) {
    let queue = fixture.jobs_with(lasting().max_attempts(1)).await;
    let mut holder = lease(&queue, member("g", "holder")).await;
    let tasks = [
        member("g", "not due").after(FAR).priority(255),
        member("g", "last"),
        member("g", "tied, added first").at(past(2)),
        member("g", "tied, added next").at(past(2)),
        member("g", "oldest").at(past(1)),
        member("g", "urgent").priority(9),
        member("g", "raised"),
    ];
    queue.add_all(tasks).await.unwrap();
    assert_nothing_due(&queue).await;
    assert!(queue.set_priority("raised", 5).await.unwrap());
    for id in [
        "urgent",
        "raised",
        "oldest",
        "tied, added first",
        "tied, added next",
        "last",
    ] {
        assert_nothing_due(&queue).await;
        holder.ack().await.unwrap();
        holder = claim(&queue).await;
        let found = (holder.id(), holder.group(), holder.attempt());
        assert_eq!(found, (id, Some("g"), 1));
    }
    holder.ack().await.unwrap();
    assert_nothing_due(&queue).await;
}

async fn only_an_ordered_group_keeps_a_turn_through_retries_snoozes_and_expiries(fixture: Fixture) {
    let options = lasting().ordered_groups(true).max_attempts(4);
    let queue = fixture.jobs_with(options.clone()).await;
    let resume = async || {
        assert_nothing_due(&queue).await;
        assert!(queue.reschedule("created", Duration::ZERO).await.unwrap());
    };
    let created = lease(&queue, member("order", "created")).await;
    // By the usual order, it would come first.
    add(&queue, member("order", "paid").at(past(1)).priority(9)).await;

    created.fail_after(FAR, "503").await.unwrap();
    resume().await;
    claim(&queue).await.snooze(FAR).await.unwrap();
    let corrected = member("order", "created").on_duplicate(OnDuplicate::Replace);
    add(&queue, corrected.after(FAR)).await;
    resume().await;
    drop(claim(&fixture.jobs_with(options.clone().lease(BRIEF)).await).await);
    fixture.pass(BRIEF).await;
    for attempt in [3, 4] {
        let created = claim(&queue).await;
        assert_eq!((created.id(), created.attempt()), ("created", attempt));
        created.retry_after(Duration::ZERO).await.unwrap();
    }
    // Its death has ended its turn, and a revival does not bring that back.
    assert!(queue.revive("created").await.unwrap());
    assert_eq!(drain(&queue).await, ["paid", "created"]);

    let pairs = fixture.jobs_with(options.group_concurrency(2)).await;
    pairs.add_all(members("pair", 3)).await.unwrap();
    claim(&pairs).await.retry_after(FAR).await.unwrap();
    assert_eq!(ids(&claim_all(&pairs).await), ["pair-1"]);

    let unordered = fixture.jobs().await;
    unordered.add_all(members("any", 3)).await.unwrap();
    claim(&unordered).await.retry_after(FAR).await.unwrap();
    claim(&unordered).await.snooze(FAR).await.unwrap();
    assert_eq!(claim(&unordered).await.id(), "any-2");
}

async fn a_flood_in_one_group_or_in_a_hundred_does_not_starve_a_quiet_one(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let flood = members("flood", 300).map(|task| task.at(past(1)));
    queue.add_all(flood).await.unwrap();
    let tasks = members("quiet", 2).chain([task("no group")]);
    queue.add_all(tasks).await.unwrap();
    for id in ["flood-0", "quiet-0", "no group", "flood-1", "quiet-1"] {
        let lease = claim(&queue).await;
        assert_eq!(lease.id(), id);
        lease.ack().await.unwrap();
    }
    assert_eq!(queue.remove_group("flood").await.unwrap(), 300);

    // No group is ever full here, so only turns can let the quiet one in.
    let queue = fixture.jobs_with(lasting().group_concurrency(9)).await;
    let floods = numbered(500).zip(0..);
    let floods = floods.map(|(task, n)| task.group((n / 5).to_string()).at(past(1)));
    queue.add_all(floods).await.unwrap();
    add(&queue, member("quiet", "quiet-2")).await;
    let mut served = HashSet::new();
    while !served.contains("quiet") {
        let group = claim(&queue).await.group().unwrap().to_owned();
        assert!(served.insert(group), "a second turn before the quiet one's");
    }
}

async fn priority_comes_before_turns_however_many_groups_fall_due_together(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let crowd = (0..600).map(|n| member(&format!("{n:03}"), &n.to_string()));
    // These are not first by name, by arrival or by due time.
    let urgent = members("urgent", 3).map(|task| task.priority(9));
    let next = [member("300", "high").priority(5), task("plain").priority(3)];
    let tasks = crowd.chain(urgent).chain(next);
    (queue.add_all(tasks.map(|task| task.after(BRIEF))).await).unwrap();
    fixture.pass(BRIEF).await;
    for id in ["urgent-0", "urgent-1", "urgent-2", "high", "plain", "0"] {
        let lease = claim(&queue).await;
        assert_eq!(lease.id(), id);
        lease.ack().await.unwrap();
    }
}

async fn a_suspect_that_waits_holds_up_only_its_own_group(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for (group, priority) in [("second", 1), ("first", 2)] {
        add(&queue, member(group, group).priority(priority)).await;
        for _ in 0..2 {
            assert_eq!(fixture.expired_lease().await.id(), group);
        }
    }
    let others = [member("second", "behind"), member("other", "fresh")];
    queue.add_all(others).await.unwrap();
    let mut consumer = queue.consumer();
    let mut next = async || eventually(consumer.next()).await.unwrap().unwrap();
    let (first, fresh) = (next().await, next().await);
    assert_eq!([first.id(), fresh.id()], ["first", "fresh"]);
    assert!(timeout(BRIEF, next()).await.is_err());
    assert_eq!(state(&queue, "behind").await, Some(State::Due));

    first.ack().await.unwrap();
    for id in ["second", "behind"] {
        let lease = next().await;
        assert_eq!(lease.id(), id);
        lease.ack().await.unwrap();
    }
}
