//! Finding tasks without their ids: filters, the order of a list, and the groups' backlogs.

use std::time::Duration;

use duewheel::tasks::{Filter, State};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::future::try_join_all;

on_every_store!(
    a_filter_chooses_in_every_state,
    a_filter_s_text_is_never_a_pattern,
    a_filter_finds_a_few_among_many,
    done_and_dead_tasks_are_listed_newest_first,
    a_long_revival_keeps_the_order_of_death,
    backlogs_count_the_due_tasks_of_the_largest_groups,
    floods_are_named_among_many_small_groups,
);

fn any() -> Filter {
    Filter::default()
}

/// In pages of `limit`.
async fn ids(queue: &Queue, state: State, filter: Filter, limit: usize) -> Vec<String> {
    let (mut ids, mut cursor) = (Vec::new(), None::<String>);
    loop {
        let page = queue.list_where(state, filter.clone(), cursor.as_deref(), limit);
        let page = page.await.unwrap();
        assert!(page.tasks.len() == limit || page.next.is_none() && page.tasks.len() < limit);
        ids.extend(page.tasks.into_iter().map(|task| task.id));
        cursor = page.next;
        if cursor.is_none() {
            return ids;
        }
    }
}

async fn a_filter_chooses_in_every_state(fixture: Fixture) {
    let queue: Queue = fixture.jobs_with(lasting().group_concurrency(9)).await;
    for state in STATES {
        for (id, group) in [("a-1", "g"), ("a-2", "g2"), ("b-a-", "g")] {
            put(&queue, task(id).group(group), state).await;
        }
        put(&queue, task("a-g"), state).await;
        let chosen = any().group("g").id_prefix("a-");
        assert_eq!(
            ids(&queue, state, chosen.clone(), 1).await,
            ["a-1"],
            "{state}"
        );
        assert_eq!(queue.count_where(state, any().group("g")).await.unwrap(), 2);
        assert_eq!(
            queue
                .count_where(state, any().id_prefix("a-"))
                .await
                .unwrap(),
            3
        );
        let broken = queue
            .count_where(state, any().error_contains("oke"))
            .await
            .unwrap();
        assert_eq!(broken, if state == State::Dead { 4 } else { 0 });

        assert_eq!(queue.purge_where(state, chosen).await.unwrap(), 1);
        assert_eq!(self::state(&queue, "a-1").await, None);
        assert_eq!(queue.purge_where(state, any()).await.unwrap(), 3);
    }
}

async fn a_filter_s_text_is_never_a_pattern(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let texts = ["%", "_", ".", "*", "[a]", "\\", "'", "\0", "É", "A"];
    for text in texts.into_iter().chain(["aé"]) {
        let lease = lease(&queue, task(&format!("{text}1"))).await;
        lease.fail_after(secs(0), "only earlier").await.unwrap();
        claim(&queue).await.bury(format!("x{text}x")).await.unwrap();
    }
    for text in texts {
        for filter in [any().id_prefix(text), any().error_contains(text)] {
            assert_eq!(
                ids(&queue, State::Dead, filter, 5).await,
                [format!("{text}1")]
            );
        }
    }
    assert_eq!(
        queue
            .revive_where(any().error_contains("earlier"))
            .await
            .unwrap(),
        0
    );
    for empty in [
        any().group(""),
        any().id_prefix(""),
        any().error_contains(""),
    ] {
        assert_refused(
            queue.purge_where(State::Dead, empty.clone()).await,
            "1 to 512 bytes",
        );
        assert_refused(
            queue.list_where(State::Dead, empty, None, 1).await,
            "1 to 512 bytes",
        );
    }
}

/// More than one step reads on SQLite and Redis, and than one step changes on PostgreSQL.
const MANY: u32 = 1_300;

async fn a_filter_finds_a_few_among_many(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue.add_all(numbered(MANY)).await.unwrap();
    let leases = claim_many(&queue, MANY).await;
    let cause = |number| if number % 600 == 50 { "bad TLS" } else { "503" };
    try_join_all(
        leases
            .iter()
            .map(|lease| lease.bury(cause(*lease.payload()))),
    )
    .await
    .unwrap();

    let mut found = ids(&queue, State::Dead, any().error_contains("TLS"), 2).await;
    found.sort();
    assert_eq!(found, ["1250", "50", "650"]);
    assert_eq!(
        queue
            .revive_where(any().error_contains("TLS"))
            .await
            .unwrap(),
        3
    );
    assert_eq!(counts(&queue).await, [0, 3, 0, 0, u64::from(MANY) - 3]);

    assert_eq!(
        queue
            .revive_where(any().error_contains("503"))
            .await
            .unwrap(),
        u64::from(MANY) - 3
    );
    let leases = claim_many(&queue, MANY).await;
    try_join_all(leases.iter().map(|lease| lease.ack()))
        .await
        .unwrap();
    assert_eq!(
        ids(&queue, State::Done, any().id_prefix("12"), 7)
            .await
            .len(),
        111
    );
    assert_eq!(
        queue
            .purge_where(State::Done, any().id_prefix("12"))
            .await
            .unwrap(),
        111
    );
}

async fn done_and_dead_tasks_are_listed_newest_first(fixture: Fixture) {
    for (name, retention) in [("a day", FAR), ("for ever", Duration::MAX)] {
        let options = lasting().remember_done(retention).keep_dead(retention);
        let queue: Queue = fixture.store.queue(name, options).await.unwrap();
        queue.add_all(numbered(6)).await.unwrap();
        let mut leases = Vec::new();
        while let Some(lease) = queue.claim().await.unwrap() {
            leases.push(lease);
        }
        for number in [1, 4, 2, 3, 0, 5] {
            match number {
                ..3 => leases[number].ack().await.unwrap(),
                _ => leases[number].bury("broken").await.unwrap(),
            }
            fixture.pass(millis(1)).await;
        }
        for limit in [1, 2, 9] {
            assert_eq!(
                ids(&queue, State::Done, any(), limit).await,
                ["0", "2", "1"],
                "{name}"
            );
            assert_eq!(
                ids(&queue, State::Dead, any(), limit).await,
                ["5", "3", "4"],
                "{name}"
            );
        }
    }
}

async fn a_long_revival_keeps_the_order_of_death(fixture: Fixture) {
    let queue = fixture.jobs().await;
    put(&queue, task("first"), State::Dead).await;
    fixture.pass(millis(1)).await;
    queue.add_all(numbered(MANY)).await.unwrap();
    let leases = claim_many(&queue, MANY).await;
    try_join_all(leases.iter().map(|lease| lease.bury("broken")))
        .await
        .unwrap();

    // A worker claims between the steps.
    let first_claim = eventually(async {
        loop {
            match queue.claim().await.unwrap() {
                Some(lease) => return lease,
                None => tokio::task::yield_now().await,
            }
        }
    });
    let (revived, lease) = tokio::join!(queue.revive_all(), first_claim);
    assert_eq!(
        (revived.unwrap(), lease.id()),
        (u64::from(MANY) + 1, "first")
    );
}

async fn backlogs(queue: &Queue) -> Vec<(String, u64)> {
    let backlogs = queue.backlogs().await.unwrap().into_iter();
    backlogs
        .map(|backlog| (backlog.group, backlog.due))
        .collect()
}

async fn backlogs_count_the_due_tasks_of_the_largest_groups(fixture: Fixture) {
    let queue: Queue = fixture.jobs_with(lasting().ordered_groups(true)).await;
    assert_eq!(backlogs(&queue).await, []);
    put(&queue, task("leased").group("1"), State::Leased).await;
    lease(&queue, task("kept").group("12"))
        .await
        .retry_after(secs(0))
        .await
        .unwrap();
    put(&queue, task("waiting").group("11"), State::Waiting).await;
    add(&queue, task("no group")).await;
    for size in 1..=12_u8 {
        let member = |place| {
            task(&format!("{size}-{place}"))
                .group(size.to_string())
                .priority(place % 3)
        };
        queue.add_all((0..size).map(member)).await.unwrap();
    }
    let expected = (3..=12)
        .rev()
        .map(|size| (size.to_string(), size + u64::from(size == 12)));
    assert_eq!(backlogs(&queue).await, Vec::from_iter(expected));
}

async fn floods_are_named_among_many_small_groups(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let group = |number: usize| match number % 4 {
        0 | 2 => "half".to_owned(),
        1 => "quarter".to_owned(),
        _ => number.to_string(),
    };
    let tasks = numbered(4_000)
        .enumerate()
        .map(|(number, task)| task.group(group(number)));
    queue.add_all(tasks).await.unwrap();
    let found = backlogs(&queue).await;
    assert_eq!(
        found[..2],
        [("half".into(), 2_000), ("quarter".into(), 1_000)]
    );
    assert!(
        found.len() == 10 && found[2..].iter().all(|(_, due)| *due == 1),
        "{found:?}"
    );
}
