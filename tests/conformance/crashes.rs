//! A handler that ends its whole process.

use duewheel::tasks::{Error, Options, State, Store};
use duewheel_support::child::{Role, say};
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use tokio::time::sleep;

// Not `on_durable_stores!`, which would start a server in each child too.
#[tokio::test]
async fn a_task_that_crashes_the_process_kills_no_neighbour_on_sqlite() {
    crash_until_settled(Kind::Sqlite).await;
}

#[tokio::test]
async fn a_task_that_crashes_the_process_kills_no_neighbour_on_redis() {
    crash_until_settled(Kind::Redis).await;
}

#[tokio::test]
async fn a_task_that_crashes_the_process_kills_no_neighbour_on_postgres() {
    crash_until_settled(Kind::Postgres).await;
}

const CULPRIT: &str = "7";

async fn crash_until_settled(kind: Kind) {
    let service = Role::declare("service", async |url| {
        let store = Store::open(&url).await.unwrap();
        let options = Options::default().lease(secs(2));
        let queue: Queue = store.queue("jobs", options).await.unwrap();
        let settled = until(async || matches!(counts(&queue).await, [0, 0, 0, ..]));
        let worker = queue.worker().run_until(settled, |lease| async move {
            sleep(BRIEF).await;
            if lease.id() == CULPRIT {
                std::process::exit(1);
            }
            sleep(4 * BRIEF).await;
            Ok::<_, Error>(())
        });
        worker.await;
        say("settled");
    })
    .await;
    let fixture = Fixture::open(kind).await;
    fixture.jobs().await.add_all(numbered(16)).await.unwrap();
    fixture.store.close().await.unwrap();

    let crashes = (0..10).position(|_| service.spawn(&fixture.url).next().is_some());
    assert_eq!(crashes, Some(5));
    let store = Store::open(&fixture.url).await.unwrap();
    let queue = store.queue("jobs", lasting()).await.unwrap();
    assert_eq!(counts(&queue).await, [0, 0, 0, 15, 1]);
    assert_eq!(state(&queue, CULPRIT).await, Some(State::Dead));
}
