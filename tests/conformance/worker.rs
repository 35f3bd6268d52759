//! The worker: slots, renewal, retries and shutdown.

use std::future::pending;

use duewheel::tasks::{Added, Error, Lease, State, Task, Worker};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

on_every_store!(
    a_worker_claims_only_for_its_free_slots,
    a_worker_runs_each_task_once,
    a_handler_that_takes_the_payload_still_has_its_task_settled,
    a_worker_renews_the_lease_of_a_running_handler,
    a_failing_task_is_retried_and_dies_with_its_last_error,
    a_panic_fails_only_its_own_task,
    shutdown_waits_for_handlers_and_claims_no_more,
    a_handler_that_settles_its_lease_has_the_last_word,
    a_handler_can_add_its_own_id_at_a_higher_version,
    the_result_of_a_handler_that_lost_its_lease_is_discarded,
    dropping_a_worker_aborts_its_handlers_and_leaves_their_leases,
    closing_the_store_ends_a_worker,
);

type Finish = oneshot::Sender<Result<(), &'static str>>;

/// A running worker whose handlers hand their leases to the test, and end when it says so.
pub struct Crew {
    started: mpsc::UnboundedReceiver<(Lease<u32>, Finish)>,
    shutdown: mpsc::Sender<()>,
    running: JoinHandle<()>,
}

impl Crew {
    pub fn start(worker: Worker<u32>) -> Self {
        let (start, started) = mpsc::unbounded_channel();
        let (shutdown, mut signal) = mpsc::channel(1);
        let handler = move |lease| {
            let (finish, finished) = oneshot::channel();
            start.send((lease, finish)).unwrap();
            async { finished.await.unwrap_or(Ok(())) }
        };
        let running = tokio::spawn(worker.run_until(async move { signal.recv().await }, handler));
        Self {
            started,
            shutdown,
            running,
        }
    }

    pub async fn next(&mut self) -> (Lease<u32>, Finish) {
        eventually(self.started.recv()).await.unwrap()
    }

    pub async fn stop(self) {
        drop(self.shutdown);
        eventually(self.running).await.unwrap();
    }
}

async fn a_worker_claims_only_for_its_free_slots(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue.add_all(numbered(10)).await.unwrap();
    let mut crew = Crew::start(queue.worker().concurrency(3));
    let mut busy = vec![crew.next().await, crew.next().await, crew.next().await];
    for done in 0..2 {
        fixture.pass(BRIEF).await;
        assert_eq!(counts(&queue).await, [0, 7 - done, 3, done, 0]);
        busy.remove(0).1.send(Ok(())).unwrap();
        busy.push(crew.next().await);
    }
}

async fn a_handler_that_takes_the_payload_still_has_its_task_settled(fixture: Fixture) {
    let queue = fixture.store.queue("jobs", lasting()).await.unwrap();
    queue.add(Task::new("a", 7)).await.unwrap();
    let mut crew = Crew::start(queue.worker());
    let (lease, finish) = crew.next().await;
    assert_eq!(lease.into_payload(), 7);
    finish.send(Ok(())).unwrap();
    crew.stop().await;
    assert_eq!(queue.counts().await.unwrap().done, 1);
}

async fn a_worker_runs_each_task_once(fixture: Fixture) {
    let queue = fixture.jobs().await;
    let mut crew = Crew::start(queue.worker());
    queue.add_all(numbered(300)).await.unwrap();
    let mut ran = Vec::new();
    for _ in 0..300 {
        ran.push(*crew.next().await.0.payload());
    }
    crew.stop().await;
    ran.sort_unstable();
    assert_eq!(ran, Vec::from_iter(0..300));
    assert_eq!(counts(&queue).await, [0, 0, 0, 300, 0]);
}

async fn a_worker_renews_the_lease_of_a_running_handler(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().lease(secs(6))).await;
    add(&queue, task("a")).await;
    let mut crew = Crew::start(queue.worker());
    let handler = crew.next().await;
    let first = status(&queue, "a").await.leased_until;
    until(async || status(&queue, "a").await.leased_until > first).await;
    if fixture.is_exact() {
        fixture.pass(secs(240)).await;
    }
    assert_eq!(status(&queue, "a").await.attempts, 1);
    drop(handler);
    crew.stop().await;
    assert_eq!(state(&queue, "a").await, Some(State::Done));
}

async fn a_failing_task_is_retried_and_dies_with_its_last_error(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().max_attempts(2)).await;
    add(&queue, task("a")).await;
    let mut crew = Crew::start(queue.worker().backoff(millis(1), BRIEF));
    for error in ["first", "second"] {
        crew.next().await.1.send(Err(error)).unwrap();
    }
    crew.stop().await;
    let dead = status(&queue, "a").await;
    assert_eq!(
        (dead.state, dead.last_error.as_deref()),
        (State::Dead, Some("second"))
    );
}

async fn a_panic_fails_only_its_own_task(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue.add_all(numbered(3)).await.unwrap();
    let worker = queue.worker().concurrency(1).backoff(FAR, FAR);
    let settled = until(async || counts(&queue).await == [2, 0, 0, 1, 0]);
    worker
        .run_until(settled, |lease| {
            assert!(lease.id() != "0", "before the future");
            async move {
                assert!(lease.id() != "1", "in the future");
                Ok::<_, Error>(())
            }
        })
        .await;
    for (id, message) in [("0", "before the future"), ("1", "in the future")] {
        assert!(
            status(&queue, id)
                .await
                .last_error
                .unwrap()
                .contains(message)
        );
    }
}

async fn shutdown_waits_for_handlers_and_claims_no_more(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue.add_all(numbered(3)).await.unwrap();
    let mut crew = Crew::start(queue.worker().concurrency(2));
    let handlers = [crew.next().await, crew.next().await];
    crew.shutdown.send(()).await.unwrap();
    assert!(timeout(BRIEF, &mut crew.running).await.is_err());
    drop(handlers);
    crew.stop().await;
    assert_eq!(counts(&queue).await, [0, 1, 0, 2, 0]);
}

async fn a_handler_that_settles_its_lease_has_the_last_word(fixture: Fixture) {
    let queue = fixture.jobs().await;
    queue.add_all(numbered(3)).await.unwrap();
    let mut crew = Crew::start(queue.worker());
    for _ in 0..3 {
        let (lease, finish) = crew.next().await;
        let (settled, result) = match lease.payload() {
            0 => (lease.ack().await, Err("ignored")),
            1 => (lease.retry_after(FAR).await, Ok(())),
            _ => (lease.bury("broken").await, Ok(())),
        };
        settled.unwrap();
        finish.send(result).unwrap();
    }
    crew.stop().await;
    assert_eq!(counts(&queue).await, [1, 0, 0, 1, 1]);
}

async fn a_handler_can_add_its_own_id_at_a_higher_version(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    let mut crew = Crew::start(queue.worker());
    for version in 0..3 {
        let (lease, _finish) = crew.next().await;
        assert_eq!((lease.version(), lease.attempt()), (version, 1));
        assert_eq!(
            add(&queue, task("a").version(version + 1)).await,
            Added::New
        );
    }
}

async fn the_result_of_a_handler_that_lost_its_lease_is_discarded(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    let mut crew = Crew::start(queue.worker());
    let handler = crew.next().await;
    queue.remove("a").await.unwrap();
    put(&queue, task("a"), State::Waiting).await;
    drop(handler);
    crew.stop().await;
    assert_eq!(counts(&queue).await, [1, 0, 0, 0, 0]);
}

async fn dropping_a_worker_aborts_its_handlers_and_leaves_their_leases(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    let mut crew = Crew::start(queue.worker());
    let (_lease, mut finish) = crew.next().await;
    crew.running.abort();
    eventually(finish.closed()).await;
    assert_eq!(state(&queue, "a").await, Some(State::Leased));
}

async fn closing_the_store_ends_a_worker(fixture: Fixture) {
    let worker = fixture.jobs().await.worker();
    let running = tokio::spawn(worker.run(|_| pending::<Result<(), Error>>()));
    fixture.pass(BRIEF).await;
    assert!(!running.is_finished());
    fixture.store.close().await.unwrap();
    eventually(running).await.unwrap();
}
