//! How a waiting consumer learns that a task is due, and by whose clock.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use duewheel::tasks::Lease;
use duewheel_support::child::{Role, say};
use duewheel_support::proxy::Proxy;
use duewheel_support::sleeper::{Sleeper, assert_announced, next_lease};
use redis::InfoDict;
use tokio::time::sleep;

use super::support::*;

/// A consumer that is subscribed and waiting.
async fn asleep(server: &Redis, queue: &Queue) -> Sleeper<Option<Lease<u32>>> {
    let sleeper = Sleeper::on_held_clock(next_lease(queue.consumer()));
    sleeper.wait_until_idle(queue).await;
    server.settle_with_subscribers(1).await;
    sleeper
}

#[tokio::test]
async fn an_earlier_task_from_another_store_is_announced() {
    let server = Redis::start("");
    let (producer, queue) = (jobs(&server.url()).await, jobs(&server.url()).await);
    add(&producer, task("later").after(FAR)).await;
    let sleeper = asleep(&server, &queue).await;

    let added = Instant::now();
    add(&producer, task("sooner").after(BRIEF)).await;
    assert_eq!(sleeper.output().await.unwrap().id(), "sooner");
    assert!(added.elapsed() >= BRIEF);
    assert_announced(&queue, &producer).await;
}

#[tokio::test]
async fn a_killed_subscription_is_renewed_and_deliveries_go_on() {
    let server = Redis::start("");
    let (producer, queue) = (jobs(&server.url()).await, jobs(&server.url()).await);
    for round in 0..3 {
        let sleeper = asleep(&server, &queue).await;
        assert_eq!(server.ask::<u32>("CLIENT KILL TYPE pubsub"), 1);
        add(&producer, task(&round.to_string())).await;
        assert_eq!(sleeper.output().await.unwrap().id(), round.to_string());
        assert_announced(&queue, &producer).await;
    }
}

#[tokio::test]
async fn announcements_follow_a_failover_behind_one_address() {
    // The old server stays up: as a replica, or as a primary that no longer gets new connections.
    for is_demoted in [true, false] {
        let [old, new] = [(); 2].map(|()| Redis::start("repl-diskless-sync-delay 0"));
        let proxy = Proxy::start(old.port);
        let queue = jobs(&format!("redis://127.0.0.1:{}", proxy.port)).await;
        let sleeper = asleep(&old, &queue).await;

        proxy.point_at(new.port);
        old.ask::<()>(&match is_demoted {
            true => format!("REPLICAOF 127.0.0.1 {}", new.port),
            false => "CLIENT KILL TYPE normal".to_owned(),
        });
        persist(async || queue.counts().await).await;
        new.settle_with_subscribers(1).await;
        sleeper.abort().await;
        assert_announced(&queue, &jobs(&new.url()).await).await;
    }
}

#[tokio::test]
async fn a_subscriber_leaves_a_replica_though_the_calls_never_moved() {
    let [primary, other] = [(); 2].map(|()| Redis::start(""));
    let proxy = Proxy::start(primary.port);
    let queue = jobs(&format!("redis://127.0.0.1:{}", proxy.port)).await;
    proxy.point_at(other.port);
    let mut deliveries = Deliveries::start(&other, &queue).await;

    proxy.point_at(primary.port);
    other.ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
    primary.settle_with_subscribers(1).await;
    add(&queue, task("a")).await;
    assert_eq!(deliveries.next().await.unwrap().id(), "a");
}

#[tokio::test]
async fn the_slow_check_finds_a_task_whose_hint_was_lost() {
    let server = Redis::start("user mute on >secret ~* resetchannels +@all");
    let producer = jobs(&format!("redis://mute:secret@127.0.0.1:{}", server.port)).await;
    let queue = jobs(&server.url()).await;
    add(&queue, task("later").after(FAR)).await;
    let mut deliveries = Deliveries::start(&server, &queue).await;

    add(&producer, task("unannounced").after(secs(2))).await;
    assert_eq!(server.calls(&["spublish"]), 0);
    assert_eq!(deliveries.next().await.unwrap().id(), "unannounced");
}

#[tokio::test]
async fn an_idle_consumer_sends_few_commands_and_keeps_its_connections() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    add(&queue, task("later").after(FAR)).await;
    let _deliveries = Deliveries::start(&server, &queue).await;

    let started = Instant::now();
    server.ask::<()>("CONFIG RESETSTAT");
    sleep(SLOW_CHECK + millis(500)).await;
    let stats: InfoDict = server.ask("INFO stats");
    let sent = server.calls(&["eval", "evalsha", "ssubscribe", "ping", "hello"]);
    // A claim and a check of the subscription in each period that has begun.
    let allowed = 2 * (started.elapsed().as_secs() / SLOW_CHECK.as_secs() + 1);
    assert!(sent <= allowed, "{sent} commands");
    let ours = 1;
    assert_eq!(stats.get("total_connections_received"), Some(ours));
}

#[tokio::test]
async fn a_delay_is_measured_on_the_servers_clock() {
    let producer = Role::declare("producer", async |url| {
        if env::var_os("FAKETIME").is_none() {
            let error = Command::new("faketime")
                .args(["-m", "--exclude-monotonic", "-f", "+2m"])
                .arg(env::current_exe().unwrap())
                .args(env::args_os().skip(1))
                .exec();
            panic!("could not start faketime ({error}); scripts/test installs it");
        }
        add(&jobs(&url).await, task("a").after(secs(3))).await;
        say(UNIX_EPOCH.elapsed().unwrap().as_secs().to_string());
    })
    .await;
    let server = Redis::start("");
    let mut deliveries = Deliveries::start(&server, &jobs(&server.url()).await).await;

    let before = SystemTime::now();
    let said: Vec<_> = producer.spawn(&server.url()).collect();
    let after = SystemTime::now();
    let its_clock = UNIX_EPOCH + secs(said[0].parse().unwrap());
    assert!(its_clock > before + secs(119), "its clock is not fast");

    let due = deliveries.next().await.unwrap().due();
    assert!((before + secs(3)..=after + millis(3_001)).contains(&due));
    assert!(SystemTime::now() >= due);
}

/// The conformance suite shows that they are all delivered again.
#[tokio::test]
async fn ten_thousand_leases_expire_in_bounded_steps() {
    let server = Redis::start("");
    let queue = jobs_with(&server.url(), lasting().lease(secs(2))).await;
    queue.add_all(numbered(10_000)).await.unwrap();
    drop(claim_many(&queue, 10_000).await);
    sleep(millis(2_002)).await;
    // Fewer only on a machine so slow that some expired while the rest were claimed.
    let expired: u64 = server.ask("ZCARD duewheel:{jobs}:leased");
    assert!(expired >= 500, "{expired}");

    let before = server.script_runs();
    assert_eq!(counts(&queue).await, [0, 10_000, 0, 0, 0]);
    let steps = server.script_runs() - before;
    assert!(steps >= expired.div_ceil(256), "{expired} in {steps} steps");
}

#[tokio::test]
async fn many_idle_workers_do_not_all_claim_for_each_task() {
    const TASKS: u64 = 100;
    const WORKERS: u32 = 50;
    let server = Redis::start("");
    let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
    for _ in 0..WORKERS {
        let (queue, report) = (jobs(&server.url()).await, report.clone());
        let handler = move |_| std::future::ready(report.send(()));
        tokio::spawn(queue.worker().run(handler));
    }
    server.settle_with_subscribers(WORKERS).await;
    let (producer, before) = (jobs(&server.url()).await, server.script_runs());
    for number in 0..TASKS {
        // Half are due at once, and half are announced ahead of their time.
        add(
            &producer,
            task(&number.to_string()).after(millis(number % 2 * 20)),
        )
        .await;
        eventually(reports.recv()).await;
    }
    // If each claimed for each task there would be over 50 a task. One worker needs 4, and a busy machine adds some.
    let scripts = server.script_runs() - before;
    println!("{scripts} scripts");
    assert!(scripts < 30 * TASKS, "{scripts} scripts");
}

#[tokio::test]
async fn an_idle_consumer_frees_every_lapsed_done_id() {
    let server = Redis::start("");
    let queue = jobs_with(&server.url(), lasting().remember_done(secs(3))).await;
    queue.add_all(numbered(3_000)).await.unwrap();
    let leases = claim_many(&queue, 3_000).await;
    futures::future::try_join_all(leases.iter().map(Lease::ack))
        .await
        .unwrap();
    assert!(server.ask::<u64>("HLEN duewheel:{jobs}:tasks") > 1_000);
    let _deliveries = Deliveries::start(&server, &queue).await;
    until(async || server.ask::<Vec<String>>("KEYS *") == ["duewheel:{jobs}:meta"]).await;
}
