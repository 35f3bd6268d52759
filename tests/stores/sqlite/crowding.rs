//! Crowds of calls that go unpolled, race `close`, or outlive their runtime.

use std::time::Duration;

use duewheel::tasks::{Options, Store, Task, TaskQueue};
use futures::FutureExt;
use tokio::task::{JoinSet, unconstrained};
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(60);

async fn open(directory: &tempfile::TempDir) -> (Store, TaskQueue<u8>) {
    let url = format!("sqlite:{}/tasks.db", directory.path().display());
    let store = Store::open(&url).await.unwrap();
    let options = Options::default().lease(Duration::from_secs(3_600));
    let queue = store.queue("jobs", options).await.unwrap();
    (store, queue)
}

#[tokio::test]
async fn calls_kept_unpolled_in_their_leases_do_not_stop_the_store() {
    let directory = tempfile::tempdir().unwrap();
    let (store, queue) = open(&directory).await;
    let tasks = (0..5_000).map(|id| Task::new(id.to_string(), 0));
    queue.add_all(tasks).await.unwrap();
    let claims = (0..5_000).map(|_| async { queue.claim().await.unwrap().unwrap() });
    let leases = futures::future::join_all(claims).await;

    for lease in &leases {
        let _ = unconstrained(lease.ack()).now_or_never();
    }
    let rest = async {
        for lease in leases.iter().rev() {
            lease.ack().await.unwrap();
        }
        assert_eq!(queue.counts().await.unwrap().done, 5_000);
        store.close().await.unwrap();
    };
    timeout(PATIENCE, rest).await.expect("the store goes on");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_call_that_races_close_is_answered() {
    let directory = tempfile::tempdir().unwrap();
    for _ in 0..60 {
        let (store, queue) = open(&directory).await;
        let mut callers = JoinSet::new();
        for queue in std::iter::repeat_n(queue.clone(), 300) {
            callers.spawn(async move {
                loop {
                    if let Err(error) = queue.status("a").await {
                        return error.is_closed();
                    }
                }
            });
        }
        queue.counts().await.unwrap();
        store.close().await.unwrap();
        let ended = timeout(PATIENCE, callers.join_all()).await;
        assert_eq!(ended.expect("no caller hangs"), [true; 300]);
    }
}

#[test]
fn calls_in_flight_outlive_their_runtime() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let first = runtime();
    let (store, queue) = first.block_on(open(&directory));
    let add_and_claim = async |id: usize| {
        queue.add(Task::new(id.to_string(), 0)).await?;
        queue.claim().await?.expect("a task is due").ack().await
    };
    let mut calls: Vec<_> = (0..5_000).map(|id| Box::pin(add_and_claim(id))).collect();
    first.block_on(unconstrained(async {
        calls.retain_mut(|call| call.now_or_never().map(Result::unwrap).is_none());
    }));
    assert!(!calls.is_empty());
    drop(first);

    runtime().block_on(async {
        futures::future::try_join_all(calls).await.unwrap();
        assert_eq!(queue.counts().await.unwrap().done, 5_000);
        store.close().await.unwrap();
    });
}
