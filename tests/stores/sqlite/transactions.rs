//! The calls in the application's own transaction, through rusqlite and through sqlx.

use std::time::Duration;

use duewheel::Cancel;
use duewheel::tasks::{Added, Options, State, Store, Task};
use sqlx::{Connection, SqliteConnection};

use super::support::{HOUR, Queue, Site, contents, number, open, task};

async fn shop() -> (Site, Store, Queue) {
    let site = Site::new();
    site.connect()
        .execute_batch("CREATE TABLE work (n)")
        .unwrap();
    let (store, queue) = open(&site.url()).await;
    (site, store, queue)
}

async fn with_sqlx(site: &Site) -> SqliteConnection {
    SqliteConnection::connect(&site.url()).await.unwrap()
}

fn work(site: &Site) -> i64 {
    number(&site.connect(), "SELECT count(*) FROM work")
}

fn large() -> String {
    "é\0'".repeat(1_000)
}

async fn prepare(queue: &Queue) -> duewheel::tasks::Lease<String> {
    let waiting = ["postponed", "rescheduled", "removed"].map(|id| task(id).after(HOUR));
    let others = [task("acked"), Task::new("cancelled", large()).after(HOUR)];
    queue
        .add_all(waiting.into_iter().chain(others))
        .await
        .unwrap();
    queue.claim().await.unwrap().unwrap()
}

async fn assert_changed(queue: &Queue) {
    let all = contents(queue).await;
    let states = Vec::from_iter(all.values().map(|task| (&*task.id, task.state)));
    let expected = [
        ("acked", State::Done),
        ("added\0", State::Due),
        ("postponed", State::Waiting),
        ("rescheduled", State::Due),
    ];
    assert_eq!(states, expected);
    assert!(queue.status("postponed").await.unwrap().unwrap().remaining > HOUR);
    let counts = queue.counts().await.unwrap();
    assert_eq!(
        [counts.waiting, counts.due, counts.leased, counts.done],
        [1, 2, 0, 1]
    );
    assert_eq!(*queue.claim().await.unwrap().unwrap().payload(), large());
}

#[tokio::test]
async fn rusqlite_calls_take_effect_at_the_commit_and_leave_no_trace_otherwise() {
    let (site, _store, queue) = shop().await;
    let lease = prepare(&queue).await;
    let (mut own, before) = (site.connect(), contents(&queue).await);
    for commits in [false, true] {
        let tx = own.transaction().unwrap();
        for expected in [Added::New, Added::Duplicate] {
            assert_eq!(
                queue
                    .blocking_add_in(&tx, Task::new("added\0", large()))
                    .unwrap(),
                expected
            );
        }
        assert_eq!(
            queue.blocking_cancel_in(&tx, "cancelled").unwrap(),
            Cancel::Cancelled(large())
        );
        assert_eq!(
            queue.blocking_cancel_in(&tx, "acked").unwrap(),
            Cancel::TooLate
        );
        assert!(queue.blocking_postpone_in(&tx, "postponed", HOUR).unwrap());
        assert!(
            queue
                .blocking_reschedule_in(&tx, "rescheduled", Duration::ZERO)
                .unwrap()
        );
        assert!(queue.blocking_remove_in(&tx, "removed").unwrap().is_some());
        lease.blocking_ack_in(&tx).unwrap();
        assert_eq!(contents(&queue).await, before);
        if commits {
            tx.commit().unwrap();
        }
    }
    assert_changed(&queue).await;
}

#[tokio::test]
async fn sqlx_calls_take_effect_at_the_commit_and_leave_no_trace_otherwise() {
    let (site, _store, queue) = shop().await;
    // In a task, since an application's futures must be `Send`.
    let scene = tokio::spawn(async move {
        let lease = prepare(&queue).await;
        let (mut own, before) = (with_sqlx(&site).await, contents(&queue).await);
        for commits in [false, true] {
            let mut tx = own.begin().await.unwrap();
            for expected in [Added::New, Added::Duplicate] {
                let added = queue.add_in(&mut tx, Task::new("added\0", large())).await;
                assert_eq!(added.unwrap(), expected);
            }
            assert_eq!(
                queue.cancel_in(&mut tx, "cancelled").await.unwrap(),
                Cancel::Cancelled(large())
            );
            assert!(
                queue
                    .postpone_in(&mut *tx, "postponed", HOUR)
                    .await
                    .unwrap()
            );
            assert!(
                queue
                    .reschedule_in(&mut tx, "rescheduled", Duration::ZERO)
                    .await
                    .unwrap()
            );
            assert!(queue.remove_in(&mut tx, "removed").await.unwrap().is_some());
            lease.ack_in(&mut tx).await.unwrap();
            assert_eq!(contents(&queue).await, before);
            if commits {
                tx.commit().await.unwrap();
            }
        }
        assert_changed(&queue).await;
    });
    scene.await.unwrap();
}

#[tokio::test]
async fn a_call_outside_a_transaction_commits_and_one_in_a_plain_begin_does_not() {
    let (site, store, queue) = shop().await;
    let mut own = with_sqlx(&site).await;
    queue.blocking_add_in(&site.connect(), task("a")).unwrap();
    queue.add_in(&mut own, task("b")).await.unwrap();
    sqlx::query("BEGIN IMMEDIATE")
        .execute(&mut own)
        .await
        .unwrap();
    queue.add_in(&mut own, task("c")).await.unwrap();
    sqlx::query("ROLLBACK").execute(&mut own).await.unwrap();
    assert!(contents(&queue).await.keys().eq(["a", "b"]));
    assert_eq!(store.queues().await.unwrap(), ["orders"]);
}

#[tokio::test]
async fn a_stale_ack_keeps_its_transaction_from_committing() {
    let (site, store, _) = shop().await;
    let options = Options::default().lease(Duration::from_millis(1));
    let queue: Queue = store.queue("jobs", options).await.unwrap();
    queue.add(task("a")).await.unwrap();
    let lease = queue.claim().await.unwrap().unwrap();
    lease.lost().await;

    for foreign_keys in [true, false] {
        let mut own = site.connect();
        own.pragma_update(None, "foreign_keys", foreign_keys)
            .unwrap();
        let tx = own.transaction().unwrap();
        tx.execute("INSERT INTO work VALUES (1)", []).unwrap();
        assert!(lease.blocking_ack_in(&tx).unwrap_err().is_lease_lost());
        tx.commit().unwrap_err();
        assert!(lease.blocking_ack_in(&own).unwrap_err().is_lease_lost());
        assert!(own.is_autocommit());
    }
    let mut own = with_sqlx(&site).await;
    let mut tx = own.begin().await.unwrap();
    assert!(lease.ack_in(&mut tx).await.unwrap_err().is_lease_lost());
    sqlx::query("INSERT INTO work VALUES (1)")
        .execute(&mut *tx)
        .await
        .unwrap();
    tx.commit().await.unwrap_err();
    // The connection is fit to go back to its pool.
    own.begin_with("BEGIN IMMEDIATE")
        .await
        .unwrap()
        .commit()
        .await
        .unwrap();
    assert_eq!(work(&site), 0);
    assert_eq!(
        number(&site.connect(), "SELECT count(*) FROM duewheel_lost_leases"),
        0
    );
}

#[tokio::test]
async fn a_transaction_on_another_database_is_refused() {
    let (site, store, queue) = shop().await;
    let (empty, backup, linked) = (Site::new(), Site::new(), Site::new());
    empty
        .connect()
        .execute_batch("CREATE TABLE work (n)")
        .unwrap();
    store.backup(backup.file()).await.unwrap();
    for other in [&empty, &backup] {
        let error = queue
            .blocking_add_in(&other.connect(), task("a"))
            .unwrap_err();
        assert!(
            error.is_invalid_input() && error.to_string().contains("another database"),
            "{error}"
        );
        let error = queue.add_in(&mut with_sqlx(other).await, task("a")).await;
        assert!(error.unwrap_err().is_invalid_input());
    }
    assert!(contents(&open(&backup.url()).await.1).await.is_empty());
    let in_memory = open("memory:")
        .await
        .1
        .blocking_add_in(&site.connect(), task("a"));
    assert!(in_memory.unwrap_err().is_invalid_input());

    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(site.file(), linked.file()).unwrap();
        queue.blocking_add_in(&linked.connect(), task("a")).unwrap();
    }
}

#[tokio::test]
async fn no_answer_comes_from_a_snapshot_that_has_been_overtaken() {
    let (site, _store, queue) = shop().await;
    let mut own = site.connect();
    let tx = own.transaction().unwrap();
    number(&tx, "SELECT count(*) FROM work");
    queue.add(task("a").after(HOUR)).await.unwrap();
    let error = queue.blocking_cancel_in(&tx, "a").unwrap_err();
    assert!(
        error.is_conflict() && error.to_string().contains("BEGIN IMMEDIATE"),
        "{error}"
    );
}

#[tokio::test]
async fn a_task_that_an_open_transaction_has_cancelled_is_not_delivered() {
    let (site, _store, queue) = shop().await;
    let mut own = site.connect();
    for (commits, delivered) in [(true, None), (false, Some("a"))] {
        let tx = own.transaction().unwrap();
        queue
            .add(task("a").after(Duration::from_secs(1)))
            .await
            .unwrap();
        assert!(matches!(
            queue.blocking_cancel_in(&tx, "a").unwrap(),
            Cancel::Cancelled(_)
        ));
        let is_due = async || queue.counts().await.unwrap().due == 1;
        duewheel_support::wait::until_within(duewheel_support::wait::PATIENCE, is_due).await;
        let (claimed, ended) = tokio::join!(queue.claim(), async {
            match commits {
                true => tx.commit(),
                false => tx.rollback(),
            }
        });
        ended.unwrap();
        assert_eq!(claimed.unwrap().as_ref().map(|lease| lease.id()), delivered);
    }
}
