//! Stored schedules. What takes a minute or more to show is in `missed`, and see also `schedule_runs` and
//! `schedule_changes`.

use std::time::{Duration, SystemTime};

use duewheel::tasks::{Missed, Schedule, Scheduled, State, Store};
use duewheel_support::sleeper::next_lease;
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::future::{join_all, try_join_all};
use futures::{StreamExt, stream};

on_every_store!(
    each_occurrence_is_one_task_however_many_instances_run,
    the_result_says_what_happened_and_a_lower_version_changes_nothing,
    instances_that_start_together_store_it_once,
    a_change_keeps_what_was_due_and_takes_effect_from_the_next,
    many_are_listed_copied_run_and_deleted,
    bad_input_is_refused_and_stores_nothing,
);
on_durable_stores!(a_restart_neither_loses_nor_repeats_an_occurrence);

pub const PERIOD: Duration = millis(20);
/// Its first occurrence is in 2069.
pub const NEVER_IN_A_TEST: Duration = secs(100 * 365 * 24 * 3600);

fn each() -> Schedule {
    Schedule::every(PERIOD).missed(Missed::RunAll)
}

pub fn time_in(id: &str) -> SystemTime {
    past(id.rsplit_once('@').unwrap().1.parse().unwrap())
}

pub async fn next_of(queue: &Queue) -> SystemTime {
    queue.schedules().await.unwrap()[0].next.unwrap()
}

#[track_caller]
pub fn assert_consecutive(first: SystemTime, times: &[SystemTime]) {
    assert_eq!(
        times,
        Vec::from_iter((0..times.len() as u32).map(|n| first + PERIOD * n))
    );
}

async fn each_occurrence_is_one_task_however_many_instances_run(fixture: Fixture) {
    let forgetful = lasting().remember_done(Duration::ZERO);
    let queues = join_all([(); 3].map(|()| fixture.instance(forgetful.clone()))).await;
    queues[0].schedule("tick", each(), 7).await.unwrap();
    let first = next_of(&queues[0]).await;
    let mut leases = stream::select_all(queues.iter().map(Queue::consumer));
    let mut times = Vec::new();
    while (0..30).any(|n| !times.contains(&(first + PERIOD * n))) {
        let lease = eventually(leases.next()).await.unwrap().unwrap();
        assert!(lease.id().starts_with("tick@") && lease.due() <= fixture.now().await);
        assert_eq!(
            (time_in(lease.id()), *lease.payload(), lease.attempt()),
            (lease.due(), 7, 1)
        );
        assert!(!times.contains(&lease.due()), "{} came twice", lease.id());
        times.push(lease.due());
        lease.ack().await.unwrap();
    }
    let status = &queues[1].schedules().await.unwrap()[0];
    assert_eq!(status.next, status.last.map(|last| last + PERIOD));
}

async fn the_result_says_what_happened_and_a_lower_version_changes_nothing(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let rare = || Schedule::every(NEVER_IN_A_TEST).version(2);
    for (schedule, payload, outcome) in [
        (rare(), 1, Scheduled::New),
        (rare(), 1, Scheduled::Unchanged),
        (rare(), 2, Scheduled::Replaced),
        (rare().missed(Missed::Skip), 2, Scheduled::Replaced),
        (
            rare().missed(Missed::Skip).overlap(true),
            2,
            Scheduled::Replaced,
        ),
        (Schedule::every(PERIOD).version(1), 3, Scheduled::Outdated),
        (rare().version(u64::MAX), 4, Scheduled::Replaced),
        (rare(), 1, Scheduled::Outdated),
    ] {
        assert_eq!(
            queue.schedule("é\0@'", schedule, payload).await.unwrap(),
            outcome
        );
    }
    let [status] = &queue.schedules().await.unwrap()[..] else {
        panic!("not one")
    };
    assert_eq!(
        (&*status.name, &*status.payload, status.version),
        ("é\0@'", "4", u64::MAX)
    );
    assert_eq!((status.every, status.last), (Some(NEVER_IN_A_TEST), None));
    assert_eq!(status.next, rare().next_after(fixture.now().await));
    assert_eq!(counts(&queue).await, [0; 5]);

    assert!(queue.unschedule("é\0@'").await.unwrap());
    assert!(!queue.unschedule("é\0@'").await.unwrap());
    assert_eq!(fixture.store.queues().await.unwrap(), ["jobs"]);
}

async fn instances_that_start_together_store_it_once(fixture: Fixture) {
    let queues = join_all([(); 4].map(|()| fixture.instance(lasting()))).await;
    let calls =
        (queues.iter()).map(|queue| queue.schedule("rare", Schedule::every(NEVER_IN_A_TEST), 0));
    let mut outcomes = try_join_all(calls).await.unwrap();
    outcomes.retain(|&outcome| outcome != Scheduled::Unchanged);
    assert_eq!(outcomes, [Scheduled::New]);
}

async fn a_change_keeps_what_was_due_and_takes_effect_from_the_next(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue.schedule("tick", each(), 1).await.unwrap();
    let first = next_of(&queue).await;
    fixture.pass(PERIOD * 3).await;
    queue.schedule("tick", each(), 2).await.unwrap();
    let (changed, mut consumer, mut times) = (next_of(&queue).await, queue.consumer(), Vec::new());
    while times.last() < Some(&changed) {
        let lease = eventually(consumer.next()).await.unwrap().unwrap();
        assert_eq!(*lease.payload(), if lease.due() < changed { 1 } else { 2 });
        times.push(lease.due());
        lease.ack().await.unwrap();
    }
    assert!(times.len() > 3);
    assert_consecutive(first, &times);
}

async fn many_are_listed_copied_run_and_deleted(fixture: Fixture) {
    const MANY: usize = 300;
    let source = Store::open("memory:").await.unwrap();
    let original = source.queue("jobs", lasting()).await.unwrap();
    for number in 0..MANY {
        original
            .schedule(&number.to_string(), Schedule::every(secs(1)), number)
            .await
            .unwrap();
    }
    let queue = fixture.jobs().await;
    source.copy_to(&fixture.store).await.unwrap();
    let copied = queue.schedules().await.unwrap();
    assert_eq!(copied, original.schedules().await.unwrap());
    assert!(copied.is_sorted_by_key(|status| &status.name));
    let back = Store::open("memory:").await.unwrap();
    fixture.store.copy_to(&back).await.unwrap();
    let returned: Queue = back.queue("jobs", lasting()).await.unwrap();
    assert_eq!(returned.schedules().await.unwrap(), copied);

    fixture.pass(secs(1)).await;
    drop(claim(&queue).await);
    let lasts = queue
        .schedules()
        .await
        .unwrap()
        .into_iter()
        .filter_map(|status| status.last);
    assert_eq!(lasts.count(), MANY);

    assert!(fixture.store.delete_queue("jobs").await.unwrap());
    assert!(queue.schedules().await.unwrap().is_empty());
    assert!(fixture.store.queues().await.unwrap().is_empty());
}

async fn bad_input_is_refused_and_stores_nothing(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().max_payload(2)).await;
    let (long, every) = ("n".repeat(481), Schedule::every);
    for period in [Duration::ZERO, millis(9), Duration::MAX] {
        assert_refused(
            queue.schedule("a", every(period), 0).await,
            "10 ms to 100 years",
        );
        assert_eq!(every(period).next_after(past(0)), None);
    }
    assert_refused(queue.schedule("", every(PERIOD), 0).await, "1 to 480");
    assert_refused(queue.schedule(&long, every(PERIOD), 0).await, "1 to 480");
    assert_refused(queue.schedule("a", every(PERIOD), 100).await, "max_payload");
    assert!(fixture.store.queues().await.unwrap().is_empty());

    queue
        .schedule(&long[1..], every(millis(10)), 0)
        .await
        .unwrap();
    let lease = eventually(next_lease(queue.consumer())).await.unwrap();
    assert_eq!(state(&queue, lease.id()).await, Some(State::Leased));
}

async fn a_restart_neither_loses_nor_repeats_an_occurrence(mut fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue.schedule("tick", each(), 0).await.unwrap();
    let (first, mut times) = (next_of(&queue).await, Vec::new());
    for _ in 0..4 {
        fixture.reopen().await;
        let queue: Queue = fixture
            .jobs_with(lasting().remember_done(Duration::ZERO))
            .await;
        fixture.pass(PERIOD).await;
        let lease = claim(&queue).await;
        times.push(lease.due());
        lease.ack().await.unwrap();
    }
    assert_consecutive(first, &times);
}
