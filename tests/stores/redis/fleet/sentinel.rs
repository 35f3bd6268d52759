//! A primary and its replicas, found through Sentinel.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use duewheel::tasks::{Added, Store};
use duewheel_support::redis_server::Redis;
use duewheel_support::server::free_port;
use duewheel_support::wait::{PATIENCE, wait_until};
use tokio::time::sleep;

use super::load::Load;
use super::support::{HOUR, QUEUE, Sleeper, answered, open, task};

const SERVICE: &str = "shop";
/// By default a replica waits 5 s for its first copy.
const SYNC_AT_ONCE: &str = "repl-diskless-sync-delay 0";

fn start_replica(primary: &Redis) -> Redis {
    let port = primary.port;
    let replica = Redis::start(&format!("{SYNC_AT_ONCE}\nreplicaof 127.0.0.1 {port}"));
    let online = format!("port={},state=online", replica.port);
    wait_until("the replica has its copy", || {
        primary.ask::<String>("INFO replication").contains(&online)
            && (replica.ask::<String>("INFO replication")).contains("master_link_status:up")
    });
    replica
}

fn start_sentinel(primary: &Redis, quorum: usize, config: &str) -> Redis {
    let config = format!(
        "appendonly no
         sentinel monitor {SERVICE} 127.0.0.1 {} {quorum}
         sentinel down-after-milliseconds {SERVICE} 1000
         sentinel failover-timeout {SERVICE} 4000
         {config}",
        primary.port
    );
    Redis::start_with(free_port(), &config, &["--sentinel"])
}

fn url_of(sentinel: &Redis, parameters: &str) -> String {
    let port = sentinel.port;
    format!("redis+sentinel://127.0.0.1:{port}/{SERVICE}?{parameters}")
}

struct Fleet {
    primary: Redis,
    replicas: Vec<Redis>,
    sentinels: [Redis; 3],
}

impl Fleet {
    /// Returns once it is able to fail over.
    fn start(replicas: usize) -> Self {
        let primary = Redis::start(SYNC_AT_ONCE);
        let replicas: Vec<_> = (0..replicas).map(|_| start_replica(&primary)).collect();
        let sentinels = [(); 3].map(|()| start_sentinel(&primary, 2, ""));
        let knows_everyone = |sentinel: &Redis| {
            let ask = |what| -> Vec<HashMap<String, String>> {
                sentinel.ask(&format!("SENTINEL {what} {SERVICE}"))
            };
            let is_up = |replica: &&HashMap<_, _>| replica["master-link-status"] == "ok";
            ask("SENTINELS").len() == 2
                && ask("REPLICAS").iter().filter(is_up).count() == replicas.len()
        };
        wait_until("the Sentinels meet", || {
            sentinels.iter().all(knows_everyone)
        });
        Self {
            primary,
            replicas,
            sentinels,
        }
    }

    fn url(&self, parameters: &str) -> String {
        let [first, second, third] = &self.sentinels;
        let others = format!(
            "node=127.0.0.1:{}&node=127.0.0.1:{}",
            second.port, third.port
        );
        url_of(first, &format!("{others}&{parameters}"))
    }

    fn ask_for_failover(&self) {
        self.sentinels[0].ask::<()>(&format!("SENTINEL FAILOVER {SERVICE}"));
    }

    fn await_promotion(&self) {
        let names_a_replica = |sentinel: &Redis| {
            let question = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {SERVICE}");
            let (_, port): (String, u16) = sentinel.ask(&question);
            self.replicas.iter().any(|replica| replica.port == port)
        };
        wait_until("a replica is promoted", || {
            self.sentinels.iter().all(names_a_replica)
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_the_primary_loses_nothing_that_a_replica_confirmed() {
    // The new primary needs a replica too.
    let mut fleet = Fleet::start(2);
    let url = fleet.url("replicas=1");
    let mut sleeper = Sleeper::start(&url, "quiet").await;
    let mut load = Load::start(&url).await;
    fleet.primary.kill();
    fleet.await_promotion();
    load.await_progress();
    sleeper.assert_woken_on_time().await;
    load.assert_nothing_lost().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_manual_failover_loses_nothing_that_the_only_replica_confirmed() {
    // A second replica would go on confirming the old primary's writes for a moment.
    let fleet = Fleet::start(1);
    let url = fleet.url("replicas=1");
    let mut sleeper = Sleeper::start(&url, "quiet").await;
    let mut load = Load::start(&url).await;
    fleet.ask_for_failover();
    fleet.await_promotion();
    load.await_progress();
    sleeper.assert_woken_on_time().await;
    load.assert_nothing_lost().await;
}

#[tokio::test]
async fn a_client_leaves_a_deposed_primary_that_still_takes_writes() {
    let fleet = Fleet::start(1);
    // Sentinel would demote it after about 10 s, and so drive its clients away.
    (fleet.primary).ask::<()>("ACL SETUSER default -replicaof -slaveof");
    let queue = open(&fleet.url(""), QUEUE, HOUR).await;
    fleet.ask_for_failover();
    fleet.await_promotion();
    let promoted = open(&fleet.replicas[0].url(), QUEUE, HOUR).await;
    let started = Instant::now();
    while promoted.status("a").await.unwrap().is_none() {
        assert!(started.elapsed() < PATIENCE, "it never left");
        answered(queue.add(task("a")).await);
        sleep(Duration::from_millis(20)).await;
    }
    let replication: String = fleet.primary.ask("INFO replication");
    assert!(replication.contains("role:master"), "{replication}");
}

#[tokio::test]
async fn a_dead_sentinel_is_passed_over() {
    let primary = Redis::start("");
    let [mut dead, alive] = [(); 2].map(|()| start_sentinel(&primary, 1, ""));
    dead.kill();
    let error = Store::open(&url_of(&dead, "")).await.unwrap_err();
    assert!(error.is_unavailable(), "{error}");

    let url = url_of(&dead, &format!("node=127.0.0.1:{}", alive.port));
    let queue = open(&url, QUEUE, HOUR).await;
    queue.add(task("a")).await.unwrap();
    let direct = open(&primary.url(), QUEUE, HOUR).await;
    assert_eq!(direct.claim().await.unwrap().unwrap().id(), "a");
}

#[tokio::test]
async fn a_misspelt_service_is_no_outage_even_beside_a_dead_sentinel() {
    let primary = Redis::start("");
    let sentinel = start_sentinel(&primary, 1, "");
    let url = url_of(&sentinel, &format!("node=127.0.0.1:{}", free_port()));
    let error = Store::open(&url.replace(SERVICE, "shpo"))
        .await
        .unwrap_err();
    assert!(error.is_invalid_input(), "{error}");
    assert!(error.to_string().contains("shpo"), "{error}");
}

#[tokio::test]
async fn a_primary_that_may_lose_tasks_is_refused_by_name() {
    let primary = Redis::start("appendonly no");
    let sentinel = start_sentinel(&primary, 1, "");
    let error = Store::open(&url_of(&sentinel, "")).await.unwrap_err();
    let naming = format!("127.0.0.1:{} may not keep tasks", primary.port);
    assert!(error.is_incompatible(), "{error}");
    assert!(error.to_string().contains(&naming), "{error}");
    for way_out in ["persistence=any", "replicas=1"] {
        Store::open(&url_of(&sentinel, way_out)).await.unwrap();
    }
}

#[tokio::test]
async fn a_sentinel_has_a_password_of_its_own() {
    let primary = Redis::start("requirepass for-data");
    let config = format!("requirepass for-sentinel\nsentinel auth-pass {SERVICE} for-data");
    let sentinel = start_sentinel(&primary, 1, &config);
    let url = |parameters| url_of(&sentinel, parameters).replace("://", "://:for-data@");
    for wrong in ["", "sentinel_password=for-data"] {
        let error = Store::open(&url(wrong)).await.unwrap_err();
        let message = format!("{error} {error:?}");
        assert!(error.is_denied(), "{message}");
        assert!(message.contains(&sentinel.port.to_string()), "{message}");
        assert!(!message.contains("for-data"), "{message}");
    }
    let queue = open(&url("sentinel_password=for-sentinel"), QUEUE, HOUR).await;
    assert_eq!(queue.add(task("a")).await.unwrap(), Added::New);
}

#[tokio::test]
async fn a_write_is_unavailable_until_there_is_a_replica_to_confirm_it() {
    let primary = Redis::start(SYNC_AT_ONCE);
    let sentinel = start_sentinel(&primary, 1, "");
    let url = url_of(&sentinel, "replicas=1&timeout_ms=2000");
    let queue = open(&url, QUEUE, HOUR).await;
    // The second would be a `Duplicate`, of a task that no replica has.
    for _ in 0..2 {
        let error = queue.add(task("a")).await.unwrap_err();
        assert!(error.is_unavailable(), "{error}");
        assert!(error.to_string().contains("replicas"), "{error}");
    }
    let _replica = start_replica(&primary);
    let queue = open(&url_of(&sentinel, "replicas=1"), QUEUE, HOUR).await;
    assert_eq!(queue.add(task("a")).await.unwrap(), Added::Duplicate);
}

#[tokio::test]
async fn claims_cost_no_attempts_while_replicas_are_missing() {
    let primary = Redis::start(SYNC_AT_ONCE);
    let direct = open(&primary.url(), QUEUE, HOUR).await;
    direct.add(task("a")).await.unwrap();
    let url = |limit| format!("{}?replicas=1&timeout_ms={limit}", primary.url());
    let queue = open(&url(2_000), QUEUE, HOUR).await;
    for _ in 0..2 {
        assert!(queue.claim().await.unwrap_err().is_unavailable());
    }
    let _replica = start_replica(&primary);
    let queue = open(&url(60_000), QUEUE, HOUR).await;
    assert_eq!(queue.claim().await.unwrap().unwrap().attempt(), 1);
}

#[tokio::test]
async fn a_frozen_replica_keeps_tasks_from_being_claimed() {
    let primary = Redis::start(SYNC_AT_ONCE);
    let replica = start_replica(&primary);
    let url = format!("{}?replicas=1&timeout_ms=1000", primary.url());
    open(&primary.url(), QUEUE, HOUR)
        .await
        .add(task("a"))
        .await
        .unwrap();
    let replica = replica.process.as_ref().unwrap();
    replica.signal(nix::sys::signal::Signal::SIGSTOP);
    // Each is on a new connection, which has written nothing.
    for _ in 0..3 {
        assert!(
            open(&url, QUEUE, HOUR)
                .await
                .claim()
                .await
                .unwrap_err()
                .is_unavailable()
        );
    }
    let stats: String = primary.ask("INFO commandstats");
    assert!(
        !stats.contains("zremrangebyrank"),
        "a task was claimed: {stats}"
    );
    replica.signal(nix::sys::signal::Signal::SIGCONT);
    let queue = open(
        &format!("{}?replicas=1&timeout_ms=60000", primary.url()),
        QUEUE,
        HOUR,
    )
    .await;
    assert_eq!(queue.claim().await.unwrap().unwrap().attempt(), 1);
}

#[tokio::test]
async fn a_claim_that_no_replica_confirmed_is_given_back_among_many_leases() {
    const HELD: u64 = 200;
    let primary = Redis::start(SYNC_AT_ONCE);
    let replica = start_replica(&primary);
    let direct = open(&primary.url(), QUEUE, HOUR).await;
    let url = format!("{}?replicas=1&timeout_ms=2000", primary.url());
    let confirmed = open(&url, QUEUE, 2 * HOUR).await;
    let mut held = Vec::new();
    for number in 0..HELD {
        direct.add(task(&number.to_string())).await.unwrap();
        held.push(direct.claim().await.unwrap().unwrap());
    }
    while answered(confirmed.add(task("a")).await).is_none() {}

    let replica = replica.process.as_ref().unwrap();
    replica.signal(nix::sys::signal::Signal::SIGSTOP);
    assert!(confirmed.claim().await.unwrap_err().is_unavailable());
    let started = Instant::now();
    while direct.counts().await.unwrap().leased > HELD {
        assert!(started.elapsed() < PATIENCE, "it was not given back");
        sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(direct.claim().await.unwrap().unwrap().attempt(), 1);
    replica.signal(nix::sys::signal::Signal::SIGCONT);
}

#[tokio::test]
async fn a_silent_sentinel_is_not_waited_for() {
    let primary = Redis::start("");
    let alive = start_sentinel(&primary, 1, "");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "redis+sentinel://{}/{SERVICE}?node=127.0.0.1:{}&timeout_ms=3600000",
        silent.local_addr().unwrap(),
        alive.port
    );
    let queue = tokio::time::timeout(PATIENCE, open(&url, QUEUE, HOUR))
        .await
        .unwrap();
    assert_eq!(queue.add(task("a")).await.unwrap(), Added::New);
}
