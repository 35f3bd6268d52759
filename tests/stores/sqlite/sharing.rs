//! The file is an ordinary database, which the application and other processes use too.

use duewheel::tasks::{Options, Store, Task};
use duewheel_support::child::{Role, say};
use duewheel_support::sleeper::{Sleeper, next_lease};
use duewheel_support::stores::{Fixture, Kind};

use super::support::{HOUR, Queue, Site, contents_of, number, open, task};

#[tokio::test]
async fn the_applications_tables_and_marks_are_left_alone() {
    for mode in ["DELETE", "TRUNCATE", "WAL"] {
        let site = Site::new();
        let own = site.connect();
        own.execute_batch(&format!(
            "PRAGMA journal_mode = {mode}; PRAGMA user_version = 2; PRAGMA application_id = 7;
             CREATE TABLE tasks AS SELECT 17; CREATE TABLE queues AS SELECT 18"
        ))
        .unwrap();
        let missing = Store::open_existing(&site.url()).await.unwrap_err();
        assert!(missing.is_invalid_input(), "{missing}");
        let (store, queue) = open(&site.url()).await;
        queue.add(task("a")).await.unwrap();
        store.close().await.unwrap();

        let kept = [
            "PRAGMA user_version",
            "PRAGMA application_id",
            "SELECT * FROM tasks",
            "SELECT * FROM queues",
        ];
        assert_eq!(kept.map(|sql| number(&own, sql)), [2, 7, 17, 18]);
        assert_eq!(
            number(&own, "SELECT journal_mode = 'wal' FROM pragma_journal_mode"),
            1
        );
        let unprefixed = "SELECT count(*) FROM sqlite_schema WHERE tbl_name NOT GLOB 'duewheel_*'";
        assert_eq!(number(&own, unprefixed), 2);
        // Neither renumbers or replans anything that the store relies on.
        own.execute_batch("VACUUM; ANALYZE").unwrap();
        assert!(contents_of(&site.url()).await.keys().eq(["a"]));
    }
}

#[tokio::test]
async fn processes_that_create_and_drain_one_file_run_each_task_once() {
    const EACH: usize = 200;
    let instance = Role::declare("instance", async |argument| {
        let (name, url) = argument.split_once(' ').unwrap();
        let (_store, queue) = open(url).await;
        let mut ran = Vec::new();
        for n in 0..EACH {
            queue.add(task(&format!("{name}{n}"))).await.unwrap();
            let lease = queue.claim().await.unwrap().unwrap();
            lease.ack().await.unwrap();
            ran.push(lease.into_payload());
        }
        say(ran.join(" "));
    });
    let instance = instance.await;
    let site = Site::new();
    let children = ["a", "b", "c"].map(|name| instance.spawn(&format!("{name} {}", site.url())));
    let ran = children.map(|mut child| child.line()).join(" ");
    let distinct = std::collections::BTreeSet::from_iter(ran.split(' '));
    assert_eq!(distinct.len(), 3 * EACH);
    assert_eq!(
        open(&site.url()).await.1.counts().await.unwrap().done,
        3 * EACH as u64
    );
}

#[tokio::test]
async fn the_counts_stay_exact_once_many_tasks_have_fallen_due() {
    const TASKS: u64 = 10_100;
    let site = Site::new();
    let (store, _) = open(&site.url()).await;
    let queue: Queue = store.queue("jobs", Options::default()).await.unwrap();
    let tasks = (0..TASKS).map(|n| task(&n.to_string()));
    queue
        .add_all(tasks.chain([task("later").after(HOUR)]))
        .await
        .unwrap();
    for removed in 0..3 {
        let counts = queue.counts().await.unwrap();
        assert_eq!((counts.waiting, counts.due), (1, TASKS - removed));
        queue.remove(&removed.to_string()).await.unwrap().unwrap();
    }
    // So the next look counts none of them again.
    assert_eq!(
        number(&site.connect(), "SELECT due FROM duewheel_queues"),
        TASKS as i64 - 3
    );
}

#[tokio::test]
async fn the_commit_of_another_connection_wakes_a_consumer() {
    let site = Site::new();
    let fixture = Fixture::open_url(Kind::Sqlite, site.url(), Box::new(())).await;
    let (queue, same_queue) = (
        fixture.jobs().await,
        fixture.instance(Options::default()).await,
    );
    let asleep = async || {
        let sleeper = Sleeper::on_held_clock(next_lease(queue.consumer()));
        sleeper.wait_until_idle(&queue).await;
        sleeper
    };
    let sleeper = asleep().await;
    queue
        .blocking_add_in(&site.connect(), Task::new("a", 0))
        .unwrap();
    assert_eq!(sleeper.output().await.unwrap().id(), "a");

    same_queue.pause().await.unwrap();
    same_queue.add(Task::new("b", 0)).await.unwrap();
    let sleeper = asleep().await;
    same_queue.resume().await.unwrap();
    assert_eq!(sleeper.output().await.unwrap().id(), "b");
}
