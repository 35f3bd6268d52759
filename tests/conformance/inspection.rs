//! `status`, `counts` and `list`, and that queues are independent.

use duewheel::tasks::{Added, State};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;

on_every_store!(
    a_page_of_large_tasks_has_as_many_as_were_asked_for,
    an_overdue_occurrence_counts_as_lag,
    status_and_list_describe_a_task_in_each_state,
    inspection_sees_time_pass_without_a_consumer,
    pages_show_tasks_with_one_due_time_once_each,
    removing_listed_tasks_between_pages_skips_no_other,
    a_bad_limit_or_cursor_is_refused,
    queues_do_not_share_tasks,
);

/// Reads every page, and calls `between` with each.
async fn listed(
    queue: &Queue,
    state: State,
    limit: usize,
    between: impl AsyncFn(&[u32]),
) -> Vec<u32> {
    let (mut all, mut cursor) = (Vec::new(), None);
    loop {
        let page = queue.list(state, cursor.as_deref(), limit).await.unwrap();
        let numbers = Vec::from_iter(page.tasks.iter().map(|task| task.id.parse().unwrap()));
        between(&numbers).await;
        all.extend(numbers);
        cursor = page.next;
        if cursor.is_none() {
            assert!(page.tasks.len() <= limit);
            all.sort_unstable();
            return all;
        }
        assert_eq!(page.tasks.len(), limit);
    }
}

async fn status_and_list_describe_a_task_in_each_state(fixture: Fixture) {
    let queue = fixture.jobs().await;
    assert_eq!(counts(&queue).await, [0; 5]);
    put_in_every_state(&queue).await;
    assert_eq!(counts(&queue).await, [1; 5]);
    for (state, priority) in STATES.into_iter().zip(1..) {
        let shown = status(&queue, &name(state)).await;
        assert_eq!(
            (shown.state, shown.version, shown.priority),
            (state, 3, priority)
        );
        assert_eq!(
            shown.attempts,
            u32::from(!matches!(state, State::Waiting | State::Due))
        );
        assert_eq!(
            shown.payload.as_deref(),
            (state != State::Done).then_some("7")
        );
        assert_eq!(
            shown.last_error.as_deref(),
            (state == State::Dead).then_some("broken")
        );
        assert_eq!(shown.leased_until.is_some(), state == State::Leased);
        let listed = queue.list(state, None, usize::MAX).await.unwrap().tasks;
        assert_eq!(Vec::from_iter(listed.into_iter().map(timeless)), [shown]);
    }
}

async fn inspection_sees_time_pass_without_a_consumer(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue
        .add_all(numbered(2_000).map(|task| task.after(BRIEF)))
        .await
        .unwrap();
    add(&queue, task("2000").priority(1)).await;
    drop(fixture.expired_lease().await);
    assert_eq!(
        listed(&queue, State::Due, 900, async |_| ()).await,
        Vec::from_iter(0..=2_000)
    );
    assert_eq!(counts(&queue).await, [0, 2_001, 0, 0, 0]);
}

async fn pages_show_tasks_with_one_due_time_once_each(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let due = fixture.now().await + FAR;
    queue
        .add_all(numbered(600).map(|task| task.at(due)))
        .await
        .unwrap();
    put(&queue, task("other state"), State::Due).await;
    for limit in [7, 300, 599, 600, 601] {
        assert_eq!(
            listed(&queue, State::Waiting, limit, async |_| ()).await,
            Vec::from_iter(0..600)
        );
    }
}

async fn removing_listed_tasks_between_pages_skips_no_other(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue
        .add_all(numbered(50).map(|task| task.at(past(5))))
        .await
        .unwrap();
    let remove = async |page: &[u32]| {
        for number in page {
            queue.remove(&number.to_string()).await.unwrap();
        }
    };
    assert_eq!(
        listed(&queue, State::Due, 7, remove).await,
        Vec::from_iter(0..50)
    );
}

async fn a_bad_limit_or_cursor_is_refused(fixture: Fixture) {
    let queue = fixture.jobs().await;
    assert_refused(queue.list(State::Due, None, 0).await, "at least 1");
    assert_refused(queue.list(State::Due, Some("not one"), 1).await, "cursor");
}

async fn queues_do_not_share_tasks(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let other = fixture.store.queue("other", lasting()).await.unwrap();
    put_in_every_state(&queue).await;
    assert_nothing_due(&other).await;
    for state in STATES {
        assert_eq!(add(&other, task(&name(state))).await, Added::New);
        other.remove(&name(state)).await.unwrap();
    }
    assert_eq!(
        (counts(&queue).await, counts(&other).await),
        ([1; 5], [0; 5])
    );
}

async fn a_page_of_large_tasks_has_as_many_as_were_asked_for(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting()).await;
    let large = (0..7).map(|id| duewheel::tasks::Task::new(id.to_string(), "x".repeat(600_000)));
    queue.add_all(large).await.unwrap();
    let first = queue.list(State::Due, None, 5).await.unwrap();
    let rest = queue
        .list(State::Due, first.next.as_deref(), 5)
        .await
        .unwrap();
    assert_eq!(
        (first.tasks.len(), rest.tasks.len(), rest.next),
        (5, 2, None)
    );
}

async fn an_overdue_occurrence_counts_as_lag(fixture: Fixture) {
    let (queue, every) = (fixture.jobs().await, duewheel::tasks::Schedule::every);
    queue.schedule("rare", every(365 * FAR), 0).await.unwrap();
    assert!(queue.stats().await.unwrap().lag.is_zero());
    queue.schedule("tick", every(BRIEF), 0).await.unwrap();
    fixture.pass(5 * BRIEF).await;
    let stats = queue.stats().await.unwrap();
    assert!(stats.lag >= 4 * BRIEF && stats.counts.due == 0, "{stats:?}");
}
