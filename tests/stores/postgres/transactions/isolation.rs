//! Callers whose snapshot is out of date. `docs/postgres.md` lists these results.

use duewheel::Cancel;
use duewheel::tasks::{Added, State};

use super::support::*;

const LEVELS: [&str; 2] = [
    "begin isolation level repeatable read",
    "begin isolation level serializable",
];

#[tokio::test]
async fn every_call_works_when_nothing_has_changed_since_the_snapshot() {
    for level in LEVELS {
        let shop = Shop::open().await;
        shop.queue
            .add_all([task("leased"), task("later").after(HOUR)])
            .await
            .unwrap();
        let lease = shop.queue.claim().await.unwrap().unwrap();
        let tx = &mut shop.begin(level).await;
        lease.ack_in(tx).await.unwrap();
        assert_eq!(
            shop.queue.add_in(tx, task("new")).await.unwrap(),
            Added::New
        );
        assert!(shop.queue.postpone_in(tx, "later", HOUR).await.unwrap());
        assert_eq!(
            shop.queue.cancel_in(tx, "later").await.unwrap(),
            Cancel::Cancelled(7)
        );
        run(tx, "commit").await;
        assert_eq!(state(&shop.queue, "leased").await, Some(State::Done));
        assert_eq!(shop.claimed_id().await.as_deref(), Some("new"));
    }
}

#[tokio::test]
async fn a_task_added_since_the_snapshot_is_a_conflict_and_never_absent() {
    for level in LEVELS {
        let shop = Shop::open().await;
        let tx = &mut shop.begin(level).await;
        shop.queue.add(task("a").after(HOUR)).await.unwrap();
        run(tx, "savepoint before").await;
        assert!(
            shop.queue
                .cancel_in(tx, "a")
                .await
                .unwrap_err()
                .is_conflict()
        );
        run(tx, "rollback to before").await;
        assert!(
            shop.queue
                .add_in(tx, task("a"))
                .await
                .unwrap_err()
                .is_conflict()
        );
    }
}

#[tokio::test]
async fn a_task_claimed_since_the_snapshot_cannot_be_cancelled() {
    for level in LEVELS {
        let shop = Shop::open().await;
        shop.queue.add(task("a").after(HOUR)).await.unwrap();
        let tx = &mut shop.begin(level).await;
        shop.queue
            .reschedule_at("a", std::time::UNIX_EPOCH)
            .await
            .unwrap();
        assert_eq!(shop.claimed_id().await.as_deref(), Some("a"));
        assert!(
            shop.queue
                .cancel_in(tx, "a")
                .await
                .unwrap_err()
                .is_conflict()
        );
    }
}

#[tokio::test]
async fn a_task_removed_since_the_snapshot_is_not_reported_as_a_duplicate() {
    for level in LEVELS {
        let shop = Shop::open().await;
        shop.queue.add(task("a").after(HOUR)).await.unwrap();
        let tx = &mut shop.begin(level).await;
        shop.queue.remove("a").await.unwrap();
        match shop.queue.add_in(tx, task("a")).await {
            Ok(added) => assert_eq!(added, Added::New),
            Err(error) => assert!(error.is_conflict(), "{error}"),
        }
    }
}

#[tokio::test]
async fn an_ack_after_a_renewal_is_a_conflict_and_can_be_repeated() {
    for level in LEVELS {
        let shop = Shop::open().await;
        shop.queue.add(task("a")).await.unwrap();
        let lease = shop.queue.claim().await.unwrap().unwrap();
        let tx = &mut shop.begin(level).await;
        lease.renew().await.unwrap();
        assert!(lease.ack_in(tx).await.unwrap_err().is_conflict());
        run(tx, &format!("rollback; {level}")).await;
        lease.ack_in(tx).await.unwrap();
        run(tx, "commit").await;
        assert_eq!(state(&shop.queue, "a").await, Some(State::Done));
    }
}
