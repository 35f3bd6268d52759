//! What frees a group, and that it wakes a consumer which the group has kept waiting.

use std::time::{Duration, Instant};

use duewheel::tasks::{Lease, OnDuplicate, State};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;

use super::{member, members};
use crate::wake_ups::{asleep, consume, woken};

on_every_store!(
    every_way_in_which_a_holder_leaves_wakes_another_instance,
    a_holders_expiry_and_the_end_of_a_groups_window_wake_another_instance,
);

/// A server's lookout takes a second or more, so a wake-up that is sooner was announced.
const ANNOUNCED: Duration = millis(500);

#[derive(Debug, Clone, Copy)]
enum Way {
    Ack,
    Bury,
    Retry,
    Snooze,
    Remove,
    Purge(State),
    SuccessorElsewhere,
    HigherVersion,
    MoveElsewhere,
    Reschedule,
}

impl Way {
    /// Gives the id that may then start.
    async fn take(self, queue: &Queue, holder: Lease<u32>) -> &'static str {
        let again = |group| member(group, "holder").after(FAR);
        match self {
            Self::Ack => holder.ack().await.unwrap(),
            Self::Bury => holder.bury("broken").await.unwrap(),
            Self::Retry => holder.retry_after(FAR).await.unwrap(),
            Self::Snooze => holder.snooze(FAR).await.unwrap(),
            Self::Remove => assert!(queue.remove("holder").await.unwrap().is_some()),
            Self::Purge(state) => assert_eq!(queue.purge(state).await.unwrap(), 1),
            Self::SuccessorElsewhere => {
                add(queue, again("elsewhere").version(1)).await;
                holder.retry_after(FAR).await.unwrap();
            }
            Self::HigherVersion => _ = add(queue, again("g").version(1)).await,
            Self::MoveElsewhere => {
                add(queue, again("elsewhere").on_duplicate(OnDuplicate::Replace)).await;
            }
            Self::Reschedule => {
                assert!(queue.reschedule("holder", Duration::ZERO).await.unwrap());
                return "holder";
            }
        }
        "next"
    }
}

async fn every_way_in_which_a_holder_leaves_wakes_another_instance(fixture: Fixture) {
    use Way::*;
    let while_leased = [Ack, Bury, Retry, Snooze, Remove, SuccessorElsewhere];
    let while_leased = while_leased.into_iter().chain([Purge(State::Leased)]);
    let while_kept = [Remove, HigherVersion, MoveElsewhere, Reschedule];
    let while_kept = while_kept.into_iter().chain([Purge(State::Waiting)]);
    for (is_kept, ways) in [
        (false, Vec::from_iter(while_leased)),
        (true, Vec::from_iter(while_kept)),
    ] {
        let options = lasting().ordered_groups(is_kept);
        let queue = fixture.jobs_with(options.clone()).await;
        let other = fixture.instance(options).await;
        let is_announced = async |way: Way| {
            println!("{way:?}, with a kept turn: {is_kept}");
            let holder = lease(&queue, member("g", "holder")).await;
            add(&queue, member("g", "next")).await;
            if is_kept {
                holder.retry_after(FAR).await.unwrap();
            }
            let sleeper = asleep(&fixture, &other).await;
            let started = Instant::now();
            let id = way.take(&queue, holder).await;
            assert_eq!(woken(sleeper).await.id(), id);
            let delay = started.elapsed();
            for id in ["holder", "next"] {
                queue.remove(id).await.unwrap();
            }
            delay < ANNOUNCED
        };
        for way in ways {
            // A slow machine only takes more tries.
            until(async || is_announced(way).await).await;
        }
    }
}

async fn a_holders_expiry_and_the_end_of_a_groups_window_wake_another_instance(fixture: Fixture) {
    let options = lasting().ordered_groups(true).max_attempts(1);
    let other = fixture.instance(options.clone()).await;
    let queue = fixture.jobs_with(options.lease(BRIEF * 3)).await;
    queue.add_all(members("expires", 2)).await.unwrap();
    drop(claim(&queue).await);
    assert_eq!(woken(consume(&fixture, &other)).await.id(), "expires-1");
    assert_eq!(state(&queue, "expires-0").await, Some(State::Dead));

    let window = BRIEF * 3;
    let options = lasting().group_concurrency(2).group_rate_limit(1, window);
    let other = fixture.instance(options.clone()).await;
    let queue = fixture.jobs_with(options).await;
    queue.add_all(members("limited", 2)).await.unwrap();
    drop(claim(&queue).await);
    let second = woken(consume(&fixture, &other)).await;
    assert_eq!((second.id(), second.attempt()), ("limited-1", 1));
    // The leases are equally long, so their ends tell when the store granted them.
    let end = async |id| status(&queue, id).await.leased_until.unwrap();
    assert!(end("limited-1").await >= end("limited-0").await + window);
}
