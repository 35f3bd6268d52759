//! An open transaction holds its own tasks, and nothing else.

use std::time::Duration;

use duewheel::Cancel;
use duewheel::tasks::{Added, Options, State};
use futures::FutureExt;
use futures::future::join_all;

use super::support::*;

#[tokio::test]
async fn a_cancel_that_races_a_claim_is_never_delivered_or_delivered_once() {
    for (ending, delivered) in [("commit", None), ("rollback", Some("a"))] {
        let shop = Shop::open().await;
        let mut tx = shop.begin("begin").await;
        shop.queue
            .add(task("a").after(Duration::from_secs(2)))
            .await
            .unwrap();
        assert_eq!(
            shop.queue.cancel_in(&mut tx, "a").await.unwrap(),
            Cancel::Cancelled(7)
        );
        shop.until_past("a").await;
        shop.queue.add(task("behind")).await.unwrap();
        assert_eq!(shop.claimed_id().await.as_deref(), Some("behind"));
        assert_eq!(shop.claimed_id().await, None);
        run(&tx, ending).await;
        assert_eq!(shop.claimed_id().await.as_deref(), delivered);
        assert_eq!(shop.claimed_id().await, None);
    }
}

#[tokio::test]
async fn a_row_that_is_locked_for_a_moment_is_not_a_lost_lease() {
    let shop = Shop::open().await;
    shop.queue.add_all([task("a"), task("b")]).await.unwrap();
    let a = shop.queue.claim().await.unwrap().unwrap();
    let b = shop.queue.claim().await.unwrap().unwrap();
    let rival = shop
        .begin("begin; select from duewheel.tasks where id = 'a' for update")
        .await;
    let (locked, ()) = tokio::join!(a.ack(), async {
        b.ack().await.unwrap();
        run(&rival, "rollback").await;
    });
    locked.unwrap();
    assert_eq!(shop.queue.counts().await.unwrap().done, 2);
}

#[tokio::test]
async fn the_rest_of_a_batch_does_not_wait_for_an_open_transaction() {
    let shop = Shop::open().await;
    let queue = &shop.queue;
    queue
        .add_all(["edited", "free"].map(|id| task(id).after(HOUR)))
        .await
        .unwrap();
    let mut tx = shop.begin("begin").await;
    queue.add_in(&mut tx, task("added")).await.unwrap();
    queue.postpone_in(&mut tx, "edited", HOUR).await.unwrap();

    let (add, cancel, ()) = tokio::join!(queue.add(task("added")), queue.cancel("edited"), async {
        let (add, cancel) = tokio::join!(queue.add(task("other")), queue.cancel("free"));
        assert_eq!(
            (add.unwrap(), cancel.unwrap()),
            (Added::New, Cancel::Cancelled(7))
        );
        run(&tx, "commit").await;
    });
    assert_eq!(
        (add.unwrap(), cancel.unwrap()),
        (Added::Duplicate, Cancel::Cancelled(7))
    );
}

#[tokio::test]
async fn a_call_on_a_held_task_gives_up_at_its_time_limit_and_names_the_task() {
    let shop = Shop::open().await;
    let url = format!("{}?timeout_ms=2000", shop.database.url());
    let hasty = open_queue(&url, Options::default()).await;
    let mut tx = shop.begin("begin").await;
    shop.queue.add_in(&mut tx, task("held")).await.unwrap();
    let error = hasty.add(task("held")).await.unwrap_err();
    assert!(
        error.is_unavailable() && error.to_string().contains("\"held\""),
        "{error}"
    );
}

#[tokio::test]
async fn a_queues_first_add_holds_up_no_other() {
    let shop = Shop::open().await;
    let mut first = shop.begin("begin").await;
    let mut second = shop.begin("begin; set local lock_timeout = 1").await;
    shop.queue.add_in(&mut first, task("a")).await.unwrap();
    shop.queue.add_in(&mut second, task("b")).await.unwrap();
    run(&second, "commit").await;
    assert_eq!(shop.claimed_id().await.as_deref(), Some("b"));
}

#[tokio::test]
async fn of_the_calls_that_change_nothing_only_a_duplicate_add_holds_its_task() {
    let shop = Shop::open().await;
    shop.queue
        .add_all([task("due"), task("later").after(HOUR)])
        .await
        .unwrap();
    let mut tx = shop.begin("begin").await;
    assert_eq!(
        shop.queue.cancel_in(&mut tx, "due").await.unwrap(),
        Cancel::TooLate
    );
    assert!(!shop.queue.postpone_in(&mut tx, "due", HOUR).await.unwrap());
    assert_eq!(
        shop.queue.cancel_in(&mut tx, "absent").await.unwrap(),
        Cancel::NotFound
    );
    shop.queue.add(task("absent").after(HOUR)).await.unwrap();
    let unlocked = "select count(*) from (select from duewheel.tasks for update skip locked) t";
    assert_eq!(shop.database.sql(unlocked), "3");

    assert_eq!(
        shop.queue.add_in(&mut tx, task("due")).await.unwrap(),
        Added::Duplicate
    );
    for _ in 0..3 {
        assert_eq!(shop.claimed_id().await, None);
    }
    run(&tx, "commit").await;
    assert_eq!(shop.claimed_id().await.as_deref(), Some("due"));
}

#[tokio::test]
async fn duplicates_that_go_on_to_change_their_task_take_turns_and_do_not_deadlock() {
    let shop = Shop::open().await;
    shop.queue.add(task("a").after(HOUR)).await.unwrap();
    let mut first = shop.begin("begin").await;
    let mut second = shop.begin("begin").await;
    shop.queue.add_in(&mut first, task("a")).await.unwrap();
    let again = async {
        let added = shop.queue.add_in(&mut second, task("a")).await.unwrap();
        assert_eq!(added, Added::Duplicate);
        let is_moved = shop.queue.postpone_in(&mut second, "a", HOUR).await;
        assert!(is_moved.unwrap());
        run(&second, "commit").await;
    };
    tokio::join!(again, async {
        shop.until_a_session_waits_for_a_lock().await;
        assert!(shop.queue.postpone_in(&mut first, "a", HOUR).await.unwrap());
        run(&first, "commit").await;
    });
}

#[tokio::test]
async fn batches_that_add_the_same_ids_in_opposite_orders_do_not_deadlock() {
    let shop = Shop::open().await;
    let url = format!("{}?timeout_ms=60000", shop.database.url());
    let other = open_queue(&url, Options::default()).await;
    for round in 0..10 {
        let tasks = || (0..200).map(|number| task(&format!("{round}-{number}")).after(HOUR));
        let adds = [
            shop.queue.add_all(tasks()).boxed(),
            other.add_all(tasks().rev()).boxed(),
        ];
        let outcomes = join_all(adds).await.into_iter().flat_map(Result::unwrap);
        assert_eq!(outcomes.filter(|added| *added == Added::New).count(), 200);
    }
    assert_eq!(shop.queue.counts().await.unwrap().waiting, 2_000);
}

#[tokio::test]
async fn a_deadlock_between_two_transactions_is_a_conflict() {
    let shop = Shop::open().await;
    let (mut first, mut second) = (shop.begin("begin").await, shop.begin("begin").await);
    shop.queue.add_in(&mut first, task("a")).await.unwrap();
    shop.queue.add_in(&mut second, task("b")).await.unwrap();
    let results = tokio::join!(
        shop.queue.add_in(&mut first, task("b")),
        shop.queue.add_in(&mut second, task("a"))
    );
    let ((Ok(Added::New), Err(error)) | (Err(error), Ok(Added::New))) = results else {
        panic!("{results:?}");
    };
    assert!(error.is_conflict(), "{error}");
}

#[tokio::test]
async fn of_two_transactions_that_cancel_one_task_only_one_succeeds() {
    let shop = Shop::open().await;
    shop.queue.add(task("a").after(HOUR)).await.unwrap();
    let (mut first, mut second) = (shop.begin("begin").await, shop.begin("begin").await);
    assert_eq!(
        shop.queue.cancel_in(&mut first, "a").await.unwrap(),
        Cancel::Cancelled(7)
    );
    let (late, ()) = tokio::join!(shop.queue.cancel_in(&mut second, "a"), async {
        shop.until_a_session_waits_for_a_lock().await;
        run(&first, "commit").await;
    });
    assert_eq!(late.unwrap(), Cancel::NotFound);
}

#[tokio::test]
async fn a_task_that_commits_late_is_delivered_in_its_place() {
    let shop = Shop::open().await;
    let mut slow = shop.begin("begin").await;
    shop.queue.add_in(&mut slow, task("slow")).await.unwrap();
    run(&slow, "savepoint inner_work").await;
    shop.queue
        .add_in(&mut slow, task("slow-in-savepoint"))
        .await
        .unwrap();
    shop.queue.add_all(["a", "b", "c"].map(task)).await.unwrap();
    // These move the bookmark past the two.
    assert_eq!(shop.claimed_id().await.as_deref(), Some("a"));
    assert_eq!(shop.claimed_id().await.as_deref(), Some("b"));
    run(&slow, "commit").await;
    for id in ["slow", "slow-in-savepoint", "c"] {
        assert_eq!(shop.claimed_id().await.as_deref(), Some(id));
    }
    assert_eq!(state(&shop.queue, "slow").await, Some(State::Leased));
}

#[tokio::test]
async fn claims_that_meet_a_locked_table_leave_no_statement_behind_and_spend_no_attempt() {
    let shop = Shop::open().await;
    shop.queue.add(task("a")).await.unwrap();
    let url = format!("{}?timeout_ms=1000", shop.database.url());
    let hasty = open_queue(&url, Options::default().lease(HOUR)).await;
    let migration = shop.begin("begin; lock duewheel.tasks").await;
    for _ in 0..2 {
        assert!(hasty.claim().await.unwrap_err().is_unavailable());
    }
    let claims = "select count(*) from pg_stat_activity where datname = current_database()
        and state = 'active' and query like 'select * from duewheel.work%'";
    until_within(PATIENCE, async || shop.database.sql(claims) == "0").await;
    run(&migration, "commit").await;
    assert_eq!(shop.queue.claim().await.unwrap().unwrap().attempt(), 1);
}

/// Only a server from before November 2025 can fail this: see the head of `sql/batch.sql`.
#[tokio::test]
async fn a_batch_that_waits_for_a_row_does_not_overwrite_its_new_version() {
    let shop = Shop::open().await;
    shop.queue.add(task("a")).await.unwrap();
    let _lease = shop.queue.claim().await.unwrap().unwrap();
    let mut producer = shop.begin("begin").await;
    shop.queue
        .add_in(&mut producer, task("a").version(2))
        .await
        .unwrap();
    // Called directly, since in a batch it waits for only 2 ms.
    let ack =
        "select duewheel.ack_plain(array[ctid], array[id], array[token], 0) from duewheel.tasks";
    let batch = shop.begin("set enable_seqscan = off").await;
    tokio::join!(run(&batch, ack), async {
        shop.until_a_session_waits_for_a_lock().await;
        run(&producer, "commit").await;
    });
    assert!(
        shop.queue
            .status("a")
            .await
            .unwrap()
            .unwrap()
            .successor
            .is_some()
    );
}
