//! Servers that would take tasks, and then not run or not keep them.

use duewheel::tasks::{Error, State, Store};
use duewheel_support::redis_server::cluster;

use super::format::FORMAT_1;
use super::log::logged;
use super::support::*;

const CACHE: &str = "maxmemory 1gb\nmaxmemory-policy allkeys-lru";
const HIDDEN: &str = "rename-command INFO \"\"";

async fn open(server: &Redis, parameters: &str) -> Result<Store, Error> {
    Store::open(&format!("{}?{parameters}", server.url())).await
}

#[tokio::test]
async fn a_server_that_may_lose_tasks_is_refused_with_both_ways_out() {
    let (aof, eviction) = ("appendonly yes", "maxmemory-policy noeviction");
    for (config, settings) in [
        ("appendonly no", &[aof][..]),
        (CACHE, &[eviction]),
        (&format!("{CACHE}\nappendonly no"), &[aof, eviction]),
        (HIDDEN, &[aof, eviction, "INFO"]),
        ("user default on nopass ~* &* +@all -info", &["INFO"]),
    ] {
        let server = Redis::start(config);
        let refused = open(&server, "").await;
        for way_out in settings.iter().chain(&["?persistence=any"]) {
            assert_fails(refused.clone(), Error::is_incompatible, way_out);
        }
        let tool = Store::open_existing(&server.url()).await;
        for store in [tool, open(&server, "persistence=any").await] {
            let queue: Queue = store.unwrap().queue("jobs", lasting()).await.unwrap();
            add(&queue, task("a")).await;
            assert_eq!(state(&queue, "a").await, Some(State::Due));
        }
    }
}

#[tokio::test]
async fn a_server_that_keeps_tasks_opens_without_config_and_without_a_warning() {
    for config in [
        "",
        "maxmemory 1gb",
        "maxmemory 1gb\nmaxmemory-policy volatile-lru",
        "maxmemory-policy allkeys-lru",
    ] {
        let server = Redis::start(&format!("{config}\nrename-command CONFIG \"\""));
        let (opened, log) = logged(open(&server, "")).await;
        opened.expect(config);
        assert!(!log.contains("WARN"), "{config}: {log}");
    }
}

#[tokio::test]
async fn replicas_answer_for_the_aof_but_not_for_eviction() {
    let server = Redis::start("appendonly no");
    open(&server, "replicas=1").await.unwrap();
    let refused = open(&server, "replicas=0").await;
    assert_fails(refused, Error::is_incompatible, "appendonly");
    let refused = open(&Redis::start(CACHE), "replicas=1").await;
    assert_fails(refused, Error::is_incompatible, "noeviction");
}

#[tokio::test]
async fn any_one_shard_that_may_lose_tasks_is_refused_by_name() {
    let nodes = cluster("maxmemory 1gb");
    for node in &nodes {
        node.ask::<()>("CONFIG SET maxmemory-policy allkeys-lfu");
        let naming = format!("127.0.0.1:{} may not keep tasks", node.port);
        assert_fails(open(&nodes[0], "").await, Error::is_incompatible, &naming);
        node.ask::<()>("CONFIG SET maxmemory-policy noeviction");
    }
    open(&nodes[0], "").await.unwrap();
}

#[tokio::test]
async fn a_server_that_is_loading_its_aof_is_waited_for() {
    let mut server = Redis::start("key-load-delay 1000");
    let mut client = redis::Client::open(server.url()).unwrap();
    // The server stops to answer after each 1,024 commands that it loads.
    let mut pipeline = redis::pipe();
    (0..2_500).for_each(|key| _ = pipeline.set(key, ""));
    pipeline.exec(&mut client).unwrap();
    server.restart();
    let info: String = server.ask("INFO persistence");
    assert!(info.contains("\nloading:1"), "{info}");
    open(&server, "timeout_ms=90000").await.unwrap();
}

#[tokio::test]
async fn a_tool_lists_old_queues_on_a_server_that_a_service_refuses() {
    let server = Redis::start_from(FORMAT_1);
    server.ask::<()>("CONFIG SET appendonly no");
    let before = server.dump();
    assert_fails(open(&server, "").await, Error::is_incompatible, "restart");
    let tool = Store::open_existing(&server.url()).await.unwrap();
    assert_eq!(tool.queues().await.unwrap(), ["orders", "émails"]);
    assert_eq!(server.dump(), before);
}

async fn assert_nothing_opens(server: &Redis, naming: &str) {
    let tool = Store::open_existing(&server.url()).await;
    for opened in [tool, open(server, "persistence=any").await] {
        assert_fails(opened, Error::is_incompatible, naming);
    }
}

#[tokio::test]
async fn a_server_whose_scripts_cannot_read_the_clock_is_incompatible() {
    assert_nothing_opens(&Redis::start("rename-command TIME \"\""), "TIME").await;
    assert_nothing_opens(&Redis::start("rename-command EVAL \"\""), "no EVAL").await;
    // No script may call `SAVE`, so this gives the very words of a host that forbids `TIME` there.
    let forbidding = Redis::start("rename-command TIME \"\"\nrename-command SAVE TIME");
    assert_nothing_opens(&forbidding, "not allowed from script").await;
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[tokio::test]
async fn a_32_bit_server_is_incompatible() {
    let directory = concat!(env!("CARGO_TARGET_TMPDIR"), "/redis-i386");
    let script = "stores/redis/unpack-32-bit-redis";
    let unpacked = std::process::Command::new(script).arg(directory).output();
    let unpacked = unpacked.unwrap();
    assert!(unpacked.status.success(), "{unpacked:?}");
    let server = Redis::start_program(format!("{directory}/redis-server"));
    assert!(server.ask::<String>("INFO server").contains("arch_bits:32"));
    assert_nothing_opens(&server, "64-bit").await;
}
