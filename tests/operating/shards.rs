//! A Redis Cluster that has lost a shard.

use duewheel::tasks::{Schedule, Store};
use duewheel_support::redis_server::cluster;
use duewheel_support::tasks::*;
use serde_json::Value;

use crate::program::*;

#[tokio::test]
async fn the_other_shards_queues_are_shown_and_the_missing_shard_is_named() {
    let mut nodes = cluster("cluster-require-full-coverage no");
    let url = format!("{}?timeout_ms=2000", nodes[0].url());
    let store = Store::open(&url).await.unwrap();
    // Their slots are on the first node, the second and the third.
    for name in ["b", "c", "a"] {
        let queue: Queue = store.queue(name, lasting()).await.unwrap();
        queue
            .schedule("daily", Schedule::every(FAR), 0)
            .await
            .unwrap();
    }
    let admin = mount(&store).await;
    assert_eq!(run(&admin, &["queues"]).await.out, "a\nb\nc\n");
    nodes[2].kill();
    let shard = format!("127.0.0.1:{}", nodes[2].port);

    let check = async |url: &str| {
        for (command, name) in [("queues", ""), ("stats", "/name"), ("schedules", "/queue")] {
            let ran = run(url, &["--json", command]).await;
            ran.assert_fails(5, &shard);
            let shown: Vec<Value> = serde_json::from_str(&ran.out).unwrap();
            let names = Vec::from_iter(shown.iter().map(|item| item.pointer(name).unwrap()));
            assert_eq!(names, ["b", "c"], "{command}");
        }
        assert_eq!(json(url, &["stats", "c"]).await["name"], "c");
        run(url, &["stats", "a"]).await.assert_fails(5, &shard);
        run(url, &["stats", "f"]).await.assert_fails(3, "no queue");
    };
    tokio::join!(check(&url), check(&admin));
}
