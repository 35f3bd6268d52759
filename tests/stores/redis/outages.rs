//! The server goes away, falls silent, forgets its scripts, turns read-only or fills up.

use std::time::Instant;

use duewheel::Cancel;
use duewheel::tasks::{Added, Error, State, Store, Task, TaskQueue};
use duewheel_support::proxy::Proxy;
use tokio::time::sleep;

use super::support::*;

#[tokio::test]
async fn swallowed_traffic_times_out_and_both_connections_are_replaced() {
    let server = Redis::start("");
    let proxy = Proxy::start(server.port);
    let (producer, queue) = (
        jobs(&server.url()).await,
        jobs(&hasty_url(proxy.port)).await,
    );
    let mut deliveries = Deliveries::start(&server, &queue).await;

    proxy.swallow();
    add(&producer, task("during")).await;
    // The first call is on the old connection, and the second must make a new one.
    for _ in 0..2 {
        let answer = eventually(queue.add(task("swallowed"))).await;
        assert_fails(answer, Error::is_unavailable, "");
    }
    assert_fails(deliveries.next().await, Error::is_unavailable, "");
    proxy.heal();
    assert_eq!(deliveries.after_outage().await.0.id(), "during");

    // The server was never told that the old subscription ended.
    server.settle_with_subscribers(2).await;
    add(&producer, task("after")).await;
    assert_eq!(deliveries.after_outage().await.0.id(), "after");
}

#[tokio::test]
async fn a_connection_that_closed_while_idle_is_not_noticed() {
    let server = Redis::start("");
    let proxy = Proxy::start(server.port);
    let queue = jobs(&format!("redis://127.0.0.1:{}", proxy.port)).await;
    proxy.cut();
    // The runtime gets a turn, as it would while idle.
    sleep(BRIEF).await;
    assert_eq!(add(&queue, task("a")).await, Added::New);
}

#[tokio::test]
async fn script_flush_is_not_noticed() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    let flush = || server.ask::<()>("SCRIPT FLUSH");
    for round in ["first use", "second use", "third use"] {
        flush();
        assert_eq!(add(&queue, task(round)).await, Added::New);
        flush();
        let lease = claim(&queue).await;
        assert_eq!((lease.id(), lease.attempt()), (round, 1));
        flush();
        lease.ack().await.unwrap();
    }
    assert_eq!(counts(&queue).await, [0, 0, 0, 3, 0]);
}

#[tokio::test]
async fn a_server_that_was_down_for_long_is_found_again() {
    let mut server = Redis::start("appendonly yes\nappendfsync always");
    let held = lease(&jobs(&server.url()).await, task("held")).await;
    let queue = jobs(&hasty_url(server.port)).await;
    let mut deliveries = Deliveries::start(&server, &queue).await;
    persist(async || queue.add(task("a").after(secs(6))).await).await;

    server.kill();
    let killed = Instant::now();
    sleep(BRIEF).await;
    let address = format!("127.0.0.1:{}", server.port);
    let answer = queue.add(task("refused")).await;
    assert_fails(answer, Error::is_unavailable, &address);
    // The client library's own six retries would be over by now.
    sleep(secs(7)).await;
    server.restart();

    let (lease, reports) = deliveries.after_outage().await;
    assert_eq!(lease.id(), "a");
    let most = 10 + 2 * killed.elapsed().as_secs() as usize;
    assert!((1..most).contains(&reports), "{reports} errors");
    persist(async || held.ack().await).await;
    server.settle_with_subscribers(1).await;
    assert_eq!(persist(async || queue.status("refused").await).await, None);
}

#[tokio::test]
async fn a_server_that_turned_replica_is_used_again_once_it_is_primary() {
    let [server, other] = [(); 2].map(|()| Redis::start("repl-diskless-sync-delay 0"));
    let follow = async |replica: &Redis, primary: &Redis| {
        replica.ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
        let info = || replica.ask::<String>("INFO replication");
        until(async || info().contains("master_link_status:up")).await;
    };
    let queue = jobs(&hasty_url(server.port)).await;
    let patient = jobs(&format!("{}?timeout_ms=60000", server.url())).await;
    let held = lease(&patient, task("held")).await;
    let mut deliveries = Deliveries::start(&server, &queue).await;
    follow(&other, &server).await;
    other.ask::<()>("REPLICAOF NO ONE");
    follow(&server, &other).await;

    let waiting = tokio::spawn(async move { patient.add(task("patient")).await });
    let answer = queue.add(task("refused")).await;
    assert_fails(answer, Error::is_unavailable, "replica");
    let opened = Store::open(&server.url()).await;
    assert_fails(opened, Error::is_unavailable, "read-only replica");
    server.ask::<()>("REPLICAOF NO ONE");

    assert_eq!(eventually(waiting).await.unwrap().unwrap(), Added::New);
    assert_eq!(deliveries.after_outage().await.0.id(), "patient");
    held.ack().await.unwrap();
    assert_eq!(persist(async || queue.status("refused").await).await, None);
}

#[tokio::test]
async fn a_full_server_refuses_adds_and_can_be_drained() {
    let server = Redis::start("maxmemory 8mb");
    let open = async || -> TaskQueue<String> {
        let store = Store::open(&server.url()).await.unwrap();
        store.queue("jobs", lasting()).await.unwrap()
    };
    let large = |id: &str| Task::new(id, "x".repeat(50_000));
    let queue = open().await;
    queue.add(large("waiting").after(FAR)).await.unwrap();
    let mut stored = 0;
    let refusal = loop {
        match queue.add(large(&stored.to_string())).await {
            Ok(_) => stored += 1,
            refusal => break refusal,
        }
        assert!(stored < 1_000, "it never filled");
    };
    assert_fails(refusal, Error::is_full, "out of memory");
    assert_eq!(queue.status(&stored.to_string()).await.unwrap(), None);
    // So that it is still full after the first tasks have gone.
    server.ask::<()>("CONFIG SET maxmemory 5mb");

    let queue = open().await;
    let cancelled = queue.cancel("waiting").await.unwrap();
    assert!(matches!(cancelled, Cancel::Cancelled(_)));
    let claim = async || queue.claim().await.unwrap().unwrap();
    let first = claim().await;
    first.renew().await.unwrap();
    first.retry_after(secs(0)).await.unwrap();
    claim().await.bury("broken").await.unwrap();
    claim().await.ack().await.unwrap();
    let dead = queue.list(State::Dead, None, 10).await.unwrap().tasks;
    assert!(queue.revive(&dead[0].id).await.unwrap());
    assert_fails(queue.add(large("new")).await, Error::is_full, "memory");

    for _ in 1..stored {
        claim().await.ack().await.unwrap();
    }
    assert_eq!(queue.counts().await.unwrap().done, stored);
    assert_eq!(queue.add(large("new")).await.unwrap(), Added::New);
}

#[tokio::test]
async fn a_busy_server_is_asked_again_with_pauses() {
    let server = Redis::start("busy-reply-threshold 10");
    let queue = jobs(&format!("{}?timeout_ms=1500", server.url())).await;
    let mut hog = std::net::TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    std::io::Write::write_all(&mut hog, b"EVAL \"while true do end\" 0\r\n").unwrap();
    until(async || server.try_ask::<()>("DBSIZE").is_err()).await;
    let refusals = || {
        let stats: String = server.ask("INFO commandstats");
        let evals = stats
            .lines()
            .filter(|line| line.starts_with("cmdstat_eval"));
        let counts = evals.filter_map(|line| line.split_once("rejected_calls=")?.1.split_once(','));
        counts
            .map(|(count, _)| count.parse::<u32>().unwrap())
            .sum::<u32>()
    };

    assert!(queue.add(task("a")).await.unwrap_err().is_unavailable());
    server.ask::<()>("SCRIPT KILL");
    until(async || server.try_ask::<()>("DBSIZE").is_ok()).await;
    assert!((1..20).contains(&refusals()), "{}", refusals());
}

#[tokio::test]
async fn a_gateway_that_drops_idle_connections_fails_no_call() {
    let server = Redis::start("");
    let proxy = Proxy::start(server.port);
    let queue = jobs(&format!("redis://127.0.0.1:{}", proxy.port)).await;
    sleep(secs(7)).await;
    proxy.swallow();
    proxy.heal();
    assert_eq!(add(&queue, task("a")).await, Added::New);
}

#[tokio::test]
async fn a_server_that_takes_no_writes_says_why_and_can_still_be_read() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    lease(&queue, task("done")).await.ack().await.unwrap();
    let _held = lease(&queue, task("held")).await;
    add(&queue, task("due")).await;
    let assert_readable = async || {
        let queue = jobs(&server.url()).await;
        assert_eq!(counts(&queue).await, [0, 1, 1, 1, 0]);
        assert_eq!(state(&queue, "held").await, Some(State::Leased));
        for listed in [State::Due, State::Done] {
            assert_eq!(queue.list(listed, None, 9).await.unwrap().tasks.len(), 1);
        }
    };

    server.ask::<()>("CONFIG SET min-replicas-to-write 1");
    assert_fails(
        queue.add(task("a")).await,
        Error::is_unavailable,
        "too few replicas",
    );
    assert_readable().await;
    server.ask::<()>("CONFIG SET min-replicas-to-write 0");

    // A directory in the snapshot's place makes saving fail, as a full disk does.
    std::fs::create_dir(server.directory.path().join("dump.rdb")).unwrap();
    let mut client = redis::Client::open(server.url()).unwrap();
    redis::cmd("CONFIG")
        .arg(("SET", "save", "3600 1"))
        .exec(&mut client)
        .unwrap();
    server.ask::<()>("BGSAVE");
    until(async || server.try_ask::<()>("SET probe 1").is_err()).await;
    assert_fails(queue.add(task("a")).await, Error::is_full, "disk");
    assert_fails(queue.claim().await, Error::is_full, "disk");
    assert_readable().await;
}
