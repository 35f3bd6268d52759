//! A key is evicted, or a record is deleted by hand.

use duewheel::tasks::{Added, State};

use super::log::logged_with_drivers;
use super::support::*;

#[tokio::test]
async fn a_deleted_record_is_skipped_with_a_warning() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    queue.add_all(["gone", "kept"].map(task)).await.unwrap();
    server.ask::<()>("HDEL duewheel:{jobs}:tasks gone");
    let (lease, log) = logged_with_drivers(claim(&queue)).await;
    assert_eq!(lease.id(), "kept");
    assert!(
        log.lines()
            .any(|line| line.contains("WARN") && line.contains("\"gone\"")),
        "{log}"
    );
    assert_eq!(counts(&queue).await, [0, 0, 1, 0, 0]);
}

#[tokio::test]
async fn a_task_that_is_added_again_does_not_inherit_the_lost_ones_due_time() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    add(&queue, task("a")).await;
    server.ask::<()>("DEL duewheel:{jobs}:tasks");
    assert_eq!(add(&queue, task("a").after(FAR)).await, Added::New);
    assert!(queue.claim().await.unwrap().is_none());
    assert_eq!(counts(&queue).await, [1, 0, 0, 0, 0]);
}

#[tokio::test]
async fn whichever_key_is_lost_new_tasks_run_and_so_do_those_that_are_added_again() {
    let cases = ["meta", "tasks", "pending", "leased", "done", "dead"].map(async |part| {
        let server = Redis::start("");
        let queue = jobs(&server.url()).await;
        let brief = jobs_with(&server.url(), lasting().lease(secs(2))).await;
        lease(&queue, task("done")).await.ack().await.unwrap();
        lease(&queue, task("dead")).await.bury("why").await.unwrap();
        drop(lease(&brief, task("leased")).await);
        add(&queue, task("due")).await;
        assert_eq!(
            server.ask::<u32>(&format!("DEL duewheel:{{jobs}}:{part}")),
            1
        );

        for listed in [
            State::Waiting,
            State::Due,
            State::Leased,
            State::Done,
            State::Dead,
        ] {
            queue.list(listed, None, 10).await.expect(part);
        }
        let queue = jobs(&server.url()).await;
        queue
            .add_all(["leased", "due", "new"].map(task))
            .await
            .expect(part);
        let mut deliveries = Deliveries::start(&server, &queue).await;
        let mut delivered = Vec::new();
        for _ in 0..3 {
            let lease = deliveries.next().await.expect(part);
            lease.ack().await.expect(part);
            delivered.push(lease.id().to_owned());
        }
        delivered.sort();
        assert_eq!(delivered, ["due", "leased", "new"], "{part}");
        assert_eq!(counts(&queue).await[..3], [0, 0, 0], "{part}");
    });
    futures::future::join_all(cases).await;
}

#[tokio::test]
async fn a_lost_backlog_is_cleared_in_few_scripts() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    queue.add_all(numbered(5_000)).await.unwrap();
    server.ask::<()>("DEL duewheel:{jobs}:tasks");
    add(&queue, task("new")).await;
    let before = server.script_runs();
    assert_eq!(claim(&queue).await.id(), "new");
    assert!(server.script_runs() - before < 50);
}
