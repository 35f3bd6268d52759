//! One shard of a Cluster is dead, or hangs.

use duewheel::tasks::{Error, Store};
use duewheel_support::redis_server::cluster;
use nix::sys::signal::Signal;

use super::log::logged;
use super::support::*;

/// In the slots of the first node, the second and the third.
const QUEUES: [&str; 3] = ["b", "c", "d"];

fn url(nodes: &[Redis; 3]) -> String {
    let (first, second) = (nodes[0].url(), nodes[1].port);
    format!("{first}?node=127.0.0.1:{second}&timeout_ms=3000")
}

/// With a queue on each shard, and a connection to each from listing them.
async fn filled(nodes: &[Redis; 3]) -> Store {
    let store = Store::open(&url(nodes)).await.unwrap();
    for name in QUEUES {
        add(&store.queue(name, lasting()).await.unwrap(), task("a")).await;
    }
    assert_eq!(store.queues().await.unwrap(), QUEUES);
    store
}

/// In a store that was open already, and in those that a service and a tool open now.
async fn assert_others_are_listed(store: &Store, nodes: &[Redis; 3], down: usize) {
    let shard = format!(
        "shard of the Cluster is down: Redis at 127.0.0.1:{}",
        nodes[down].port
    );
    let mut others = Vec::from(QUEUES);
    others.remove(down);
    let (service, log) = logged(Store::open(&url(nodes))).await;
    assert!(log.contains(&shard), "{log}");
    let tool = Store::open_existing(&url(nodes)).await;
    for store in [store, &service.unwrap(), &tool.unwrap()] {
        let (names, log) = logged(store.queues()).await;
        assert_eq!(names.unwrap(), others);
        assert!(log.contains(&shard), "{log}");
    }
}

#[tokio::test]
async fn the_other_shards_are_listed_and_the_dead_one_is_named() {
    let mut nodes = cluster("");
    let store = filled(&nodes).await;
    nodes[0].kill();
    assert_others_are_listed(&store, &nodes, 0).await;

    // Once the others miss it they refuse every key, but still say which they have.
    for node in &nodes[1..] {
        node.ask::<()>("CONFIG SET cluster-node-timeout 1000");
    }
    let has_failed = |node: &Redis| node.ask::<String>("CLUSTER INFO").contains("state:fail");
    until(async || nodes[1..].iter().all(has_failed)).await;
    assert_others_are_listed(&store, &nodes, 0).await;

    nodes.iter_mut().for_each(Redis::kill);
    assert_fails(store.queues().await, Error::is_unavailable, "reached");
}

#[tokio::test]
async fn the_other_shards_are_listed_and_the_one_that_hangs_is_named() {
    let nodes = cluster("cluster-node-timeout 600000");
    let store = filled(&nodes).await;
    for down in [0, 2] {
        let process = nodes[down].process.as_ref().unwrap();
        process.signal(Signal::SIGSTOP);
        assert_others_are_listed(&store, &nodes, down).await;
        let queue = store.queue(QUEUES[1], lasting()).await.unwrap();
        assert_eq!(counts(&queue).await, [0, 1, 0, 0, 0]);
        process.signal(Signal::SIGCONT);
        assert_eq!(store.queues().await.unwrap(), QUEUES);
    }
}
