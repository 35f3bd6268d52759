//! `Options::rate_limit`. The model's transcripts check its windows exactly, on every store.

use std::time::Duration;

use duewheel_support::sleeper::next_lease;
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::future::join_all;
use futures::{StreamExt, stream};

on_every_store!(
    no_window_holds_more_over_all_instances,
    waiting_costs_no_attempt_and_keeps_priorities,
    each_handle_checks_its_own_limit_and_one_without_is_not_counted,
    a_worker_takes_only_what_is_allowed,
    zero_is_refused,
);
on_durable_stores!(the_limit_holds_across_a_restart);

async fn claim_all(queue: &Queue) -> usize {
    drain(queue).await.len()
}

async fn no_window_holds_more_over_all_instances(fixture: Fixture) {
    const COUNT: usize = 320;
    let options = lasting().rate_limit(40, millis(100));
    let queues = join_all([(); 3].map(|()| fixture.instance(options.clone()))).await;
    queues[0].add_all(numbered(COUNT as u32)).await.unwrap();
    let leases = stream::select_all(queues.iter().map(Queue::consumer)).take(COUNT);
    eventually(leases.count()).await;
    // Each lease is as long as the others, so its end tells when the store granted it.
    let mut ends = Vec::from_iter(
        everything(&queues[0])
            .await
            .iter()
            .map(|task| task.leased_until.unwrap()),
    );
    ends.sort();
    assert!(
        ends.windows(41)
            .all(|claims| claims[40] >= claims[0] + millis(100))
    );
    if fixture.is_exact() {
        assert_eq!(ends[COUNT - 1], ends[0] + millis(700));
    }
}

async fn waiting_costs_no_attempt_and_keeps_priorities(fixture: Fixture) {
    let queue = fixture
        .jobs_with(lasting().max_attempts(1).rate_limit(1, millis(200)))
        .await;
    queue.add_all([task("first"), task("low")]).await.unwrap();
    assert_eq!(claim(&queue).await.id(), "first");
    add(&queue, task("high").priority(9)).await;
    for id in ["high", "low"] {
        let lease = eventually(next_lease(queue.consumer())).await.unwrap();
        assert_eq!((lease.id(), lease.attempt()), (id, 1));
    }
}

async fn each_handle_checks_its_own_limit_and_one_without_is_not_counted(fixture: Fixture) {
    let limited =
        async |claims, window| fixture.instance(lasting().rate_limit(claims, window)).await;
    let (three, five, free) = (
        limited(3, FAR).await,
        limited(5, Duration::MAX).await,
        fixture.jobs().await,
    );
    free.add_all(numbered(20)).await.unwrap();
    drop(claim(&free).await);
    assert_eq!(claim_all(&three).await, 3);
    assert_eq!(claim_all(&five).await, 2);
    assert_eq!(claim_all(&three).await, 0);
    fixture.pass(BRIEF).await;
    drop(claim(&limited(1, BRIEF).await).await);
    assert_eq!(claim_all(&limited(7, FAR).await).await, 1);
    assert_eq!(claim_all(&free).await, 12);
}

async fn a_worker_takes_only_what_is_allowed(fixture: Fixture) {
    let queue: Queue = fixture.jobs_with(lasting().rate_limit(5, FAR)).await;
    queue.add_all(numbered(20)).await.unwrap();
    let has_settled = async {
        until(async || counts(&queue).await[3] >= 5).await;
        fixture.pass(BRIEF).await;
    };
    queue
        .worker()
        .run_until(has_settled, async |_| Ok::<_, String>(()))
        .await;
    assert_eq!(counts(&queue).await, [0, 15, 0, 5, 0]);
}

async fn zero_is_refused(fixture: Fixture) {
    for (claims, window) in [(0, FAR), (1, Duration::ZERO)] {
        let opened = fixture
            .store
            .queue::<u32>("jobs", lasting().rate_limit(claims, window));
        assert_refused(opened.await, "rate_limit");
    }
}

async fn the_limit_holds_across_a_restart(mut fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().rate_limit(300, FAR)).await;
    queue.add_all(numbered(310)).await.unwrap();
    assert_eq!(claim_all(&queue).await, 300);
    fixture.reopen().await;
    assert_eq!(
        claim_all(&fixture.jobs_with(lasting().rate_limit(303, FAR)).await).await,
        3
    );
}
