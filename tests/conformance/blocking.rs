//! Leases on a durable store, while the runtime is blocked or the store is swamped.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use duewheel::tasks::{Error, Lease, State, Task, Worker};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::{FutureExt, StreamExt};
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio::task::unconstrained;

on_durable_stores!(
    a_handler_that_blocks_the_whole_runtime_keeps_its_lease,
    a_claim_in_flight_while_the_runtime_is_blocked_spends_no_attempt,
    a_blocking_handler_loses_its_lease_after_its_timeout,
    a_blocking_handler_does_not_hold_up_the_shutdown_or_spend_an_attempt,
    a_handler_that_blocks_one_thread_leaves_a_spawned_worker_claiming,
    calls_on_a_lease_overtake_a_burst_of_adds,
);

async fn a_handler_that_blocks_the_whole_runtime_keeps_its_lease(fixture: Fixture) {
    let length = secs(2);
    let queue = fixture.jobs_with(lasting().lease(length)).await;
    queue.add_all(numbered(2)).await.unwrap();
    let runs = Arc::new(AtomicU32::new(0));
    let (counter, both_ran) = (runs.clone(), until(async || runs.load(SeqCst) >= 2));
    let handler = move |_| {
        // The test's runtime has one thread.
        thread::sleep(length + 10 * BRIEF);
        counter.fetch_add(1, SeqCst);
        async { Ok::<_, Error>(()) }
    };
    queue.worker().run_until(both_ran, handler).await;
    assert_eq!(runs.load(SeqCst), 2);
    for id in ["0", "1"] {
        let done = status(&queue, id).await;
        assert_eq!((done.state, done.attempts), (State::Done, 1));
    }
}

async fn a_claim_in_flight_while_the_runtime_is_blocked_spends_no_attempt(fixture: Fixture) {
    let length = secs(2);
    let queue = fixture
        .jobs_with(lasting().lease(length).max_attempts(1))
        .await;
    // Each round lets the claim get a little further before the runtime is blocked.
    for yields in [0, 3] {
        let id = yields.to_string();
        add(&queue, task(&id)).await;
        let mut consumer = queue.consumer();
        if consumer.next().now_or_never().is_some() {
            continue;
        }
        for _ in 0..yields {
            tokio::task::yield_now().await;
        }
        thread::sleep(length + 10 * BRIEF);
        let lease = eventually(consumer.next()).await.unwrap().unwrap();
        assert_eq!((lease.id(), lease.attempt()), (&*id, 1));
        lease.ack().await.unwrap();
    }
}

/// A worker whose handler blocks its runtime's only worker thread until this is dropped.
struct Blocked {
    shutdown: Option<oneshot::Sender<()>>,
    returned: oneshot::Receiver<()>,
    _unblock: mpsc::Sender<()>,
}

impl Blocked {
    async fn start(worker: Worker<u32>) -> Self {
        let (unblock, unblocked) = mpsc::channel();
        let (shutdown, signal) = oneshot::channel();
        let (report_return, returned) = oneshot::channel();
        let (report_start, mut started) = tokio::sync::mpsc::unbounded_channel();
        let unblocked = Mutex::new(unblocked);
        let handler = move |_: Lease<u32>| {
            let _ = report_start.send(());
            let _ = unblocked.lock().unwrap().recv();
            async { Ok::<_, Error>(()) }
        };
        thread::spawn(move || {
            let mut runtime = Builder::new_multi_thread();
            let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
            runtime.block_on(worker.concurrency(1).run_until(signal, handler));
            let _ = report_return.send(());
        });
        eventually(started.recv()).await;
        Self {
            shutdown: Some(shutdown),
            returned,
            _unblock: unblock,
        }
    }
}

async fn a_blocking_handler_loses_its_lease_after_its_timeout(fixture: Fixture) {
    let queue = fixture.jobs_with(lasting().lease(secs(1))).await;
    add(&queue, task("a")).await;
    let _blocked = Blocked::start(queue.worker().timeout(secs(1))).await;
    until(async || state(&queue, "a").await == Some(State::Due)).await;
    assert_eq!(status(&queue, "a").await.attempts, 1);
}

async fn a_blocking_handler_does_not_hold_up_the_shutdown_or_spend_an_attempt(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    let mut blocked = Blocked::start(queue.worker().shutdown_grace(BRIEF)).await;
    blocked.shutdown.take();
    eventually(&mut blocked.returned).await.unwrap();
    until(async || state(&queue, "a").await == Some(State::Due)).await;
    assert_eq!(status(&queue, "a").await.attempts, 0);
}

async fn a_handler_that_blocks_one_thread_leaves_a_spawned_worker_claiming(fixture: Fixture) {
    let queue = fixture.jobs().await;
    add(&queue, task("blocks")).await;
    let (unblock, unblocked) = mpsc::channel::<()>();
    let (report_start, mut started) = tokio::sync::mpsc::unbounded_channel();
    let unblocked = Mutex::new(unblocked);
    let handler = move |lease: Lease<u32>| {
        let _ = report_start.send(());
        if lease.id() == "blocks" {
            let _ = unblocked.lock().unwrap().recv();
        }
        async { Ok::<_, Error>(()) }
    };
    let mut runtime = Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build().unwrap();
    let (handle, (_stop, stopped)) = (runtime.handle().clone(), oneshot::channel::<()>());
    thread::spawn(move || runtime.block_on(stopped));
    handle.spawn(queue.worker().run(handler));
    eventually(started.recv()).await;
    add(&queue, task("next")).await;
    // tokio leaves its timers to the blocked thread until something wakes another.
    until(async || {
        handle.spawn(async {});
        state(&queue, "next").await == Some(State::Done)
    })
    .await;
    drop(unblock);
}

async fn calls_on_a_lease_overtake_a_burst_of_adds(fixture: Fixture) {
    let queue = fixture.jobs().await;
    for round in 0.. {
        let id = format!("round {round}");
        let lease = lease(&queue, task(&id).priority(1)).await;
        let add = |call| {
            let tasks = (0..256).map(move |n| Task::new(format!("{round}-{call}-{n}"), 0));
            Box::pin(unconstrained(queue.add_all(tasks)))
        };
        // One poll puts a call in the store's queue.
        let mut burst = Vec::from_iter((0..60).map(add));
        burst.retain_mut(|call| call.now_or_never().is_none());
        let mut look = Box::pin(queue.status(&id));
        let early = (&mut look).now_or_never();
        lease.ack().await.unwrap();
        // The look was queued before the ack. If it sees the task done, the ack overtook it.
        if early.is_none() && look.await.unwrap().unwrap().state == State::Done {
            return;
        }
        // The store may have kept up with the burst.
        assert!(round < 10, "the ack waited its turn");
    }
}
