//! `Store::workers` and `Store::monitor`.

use std::future::pending;

use duewheel::tasks::{Error, Store};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

on_every_store!(
    a_worker_is_listed_from_its_start_until_it_stops,
    one_monitor_covers_every_worker_of_a_store,
);
on_durable_stores!(other_instances_see_a_worker_come_and_go);

/// Its handlers never end. Sending on the channel shuts it down.
async fn start(
    store: &Store,
    name: &str,
    concurrency: usize,
) -> (oneshot::Sender<()>, JoinHandle<()>) {
    let queue: Queue = store.queue(name, lasting()).await.unwrap();
    let (stop, stopped) = oneshot::channel();
    let worker = queue
        .worker()
        .concurrency(concurrency)
        .stuck_after(BRIEF)
        .shutdown_grace(secs(0));
    (
        stop,
        tokio::spawn(worker.run_until(stopped, |_| pending::<Result<(), Error>>())),
    )
}

async fn listed(store: &Store) -> Vec<(String, String, usize, usize)> {
    let workers = store.workers().await.unwrap().into_iter();
    workers
        .map(|it| (it.queue, it.instance, it.concurrency, it.running))
        .collect()
}

fn entry(
    queue: &str,
    instance: &str,
    concurrency: usize,
    running: usize,
) -> (String, String, usize, usize) {
    (queue.into(), instance.into(), concurrency, running)
}

async fn a_worker_is_listed_from_its_start_until_it_stops(fixture: Fixture) {
    let store = &fixture.store;
    store.set_instance("web").unwrap();
    assert_eq!(listed(store).await, []);
    let (_stop, mail) = start(store, "mail", 2).await;
    let (stop, jobs) = start(store, "jobs", 3).await;
    add(&fixture.jobs().await, task("a")).await;
    until(async || listed(store).await == [entry("jobs", "web", 3, 1), entry("mail", "web", 2, 0)])
        .await;
    assert_eq!(store.queues().await.unwrap(), ["jobs"]);

    stop.send(()).unwrap();
    jobs.await.unwrap();
    assert_eq!(listed(store).await, [entry("mail", "web", 2, 0)]);
    mail.abort();
    mail.await.unwrap_err();
    assert_eq!(listed(store).await, []);
}

async fn other_instances_see_a_worker_come_and_go(fixture: Fixture) {
    let (watcher, start_time) = (&fixture.store, fixture.now().await);
    // Containers often share a host's name and a process id.
    let twins = [
        Store::open(&fixture.url).await.unwrap(),
        Store::open(&fixture.url).await.unwrap(),
    ];
    twins
        .iter()
        .for_each(|store| store.set_instance("wéb \"1\"").unwrap());
    let (stop, first) = start(&twins[0], "jobs\0", 4).await;
    let _second = start(&twins[1], "jobs\0", 4).await;
    let worker = entry("jobs\0", "wéb \"1\"", 4, 0);
    until(async || listed(watcher).await == [worker.clone(), worker.clone()]).await;
    let last_seen = watcher.workers().await.unwrap()[0].last_seen;
    assert!((start_time..=fixture.now().await).contains(&last_seen));

    stop.send(()).unwrap();
    first.await.unwrap();
    until(async || listed(watcher).await == [worker.clone()]).await;
    let _again = start(&twins[0], "mail", 1).await;
    twins[1].close().await.unwrap();
    until(async || listed(watcher).await == [entry("mail", "wéb \"1\"", 1, 0)]).await;
}

async fn one_monitor_covers_every_worker_of_a_store(fixture: Fixture) {
    let monitor = fixture.store.monitor();
    assert!(!monitor.is_healthy());
    let _mail = start(&fixture.store, "mail", 1).await;
    let (stop, jobs) = start(&fixture.store, "jobs", 2).await;
    let queue = fixture.jobs().await;
    add(&queue, task("a")).await;
    until(async || monitor.running() == 1).await;
    fixture.pass(2 * BRIEF).await;
    assert!(monitor.is_healthy() && monitor.longest_running() >= Some(2 * BRIEF));

    add(&queue, task("b")).await;
    until(async || !monitor.is_healthy()).await;
    assert_eq!(monitor.running(), 2);
    stop.send(()).unwrap();
    jobs.await.unwrap();
    assert!(monitor.is_healthy());

    let (_stop, lost) = start(&fixture.store, "reports", 1).await;
    until(async || listed(&fixture.store).await.len() == 2).await;
    lost.abort();
    lost.await.unwrap_err();
    assert!(!monitor.is_healthy());
    let _again = start(&fixture.store, "reports", 1).await;
    until(async || monitor.is_healthy()).await;
}
