//! A file gives back the room of tasks that are gone.

use std::time::Duration;

use duewheel::tasks::Options;
use duewheel_support::wait::{PATIENCE, until_within};
use futures::future::try_join_all;

use super::support::{Queue, Site, contents, contents_of, fill, number, open, task};

const TASKS: usize = 1_000;
const PAYLOAD: usize = 20_000;
const FULL: u64 = (TASKS * PAYLOAD) as u64;

async fn remove_all_but_every(queue: &Queue, nth: usize) {
    let ids = (0..TASKS).filter(|id| id % nth != nth - 1);
    try_join_all(ids.map(async |id| queue.remove(&id.to_string()).await))
        .await
        .unwrap();
}

#[tokio::test]
async fn an_open_file_shrinks_around_the_tasks_that_remain() {
    for nth in [5, 500] {
        let site = Site::new();
        let (store, queue) = open(&site.url()).await;
        fill(&queue, TASKS, PAYLOAD).await;
        remove_all_but_every(&queue, nth).await;
        let before = contents(&queue).await;
        // Up to half of a file, or 4 MiB of it, may stay free.
        let bound = 2 * FULL / nth as u64 + (5 << 20);
        until_within(PATIENCE, async || {
            site.file().metadata().unwrap().len() < bound
        })
        .await;
        queue.add(task("later")).await.unwrap();
        store.close().await.unwrap();

        let mut after = contents_of(&site.url()).await;
        after.remove("later").unwrap();
        assert_eq!((after.len(), after), (TASKS / nth, before));
    }
}

#[tokio::test]
async fn an_abandoned_queues_expired_ids_leave_the_file() {
    let site = Site::new();
    let (store, other) = open(&site.url()).await;
    let options = Options::default().remember_done(Duration::from_millis(1));
    let tenant: Queue = store.queue("tenant", options).await.unwrap();
    tenant.add(task("done")).await.unwrap();
    tenant.claim().await.unwrap().unwrap().ack().await.unwrap();
    drop(tenant);

    let is_empty = async || {
        other.counts().await.unwrap();
        number(&site.connect(), "SELECT count(*) FROM duewheel_tasks") == 0
    };
    until_within(PATIENCE, is_empty).await;
}

#[tokio::test]
async fn a_payload_of_2_kb_fills_its_pages_and_is_not_written_again() {
    let site = Site::new();
    let (_store, queue) = open(&site.url()).await;
    fill(&queue, TASKS, 2_048).await;
    let own = site.connect();
    let bytes = number(
        &own,
        "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    );
    assert!(bytes < 2_600 * TASKS as i64, "{bytes}");

    let parts = "SELECT count(*) * max(part) FROM duewheel_parts";
    let before = number(&own, parts);
    assert!(queue.reschedule("0", Duration::ZERO).await.unwrap());
    let lease = queue.claim().await.unwrap().unwrap();
    lease.renew().await.unwrap();
    assert_eq!(
        (lease.payload().len(), number(&own, parts)),
        (2_048, before)
    );
    lease.ack().await.unwrap();
    queue.purge(duewheel::tasks::State::Waiting).await.unwrap();
    assert_eq!(number(&own, "SELECT count(*) FROM duewheel_parts"), 0);
}
