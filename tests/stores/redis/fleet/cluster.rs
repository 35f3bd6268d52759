//! A queue's slot moves from one Cluster node to another.

use std::time::Duration;

use duewheel_support::redis_server::{Redis, cluster};
use tokio::time::sleep;

use super::load::Load;
use super::support::{QUEUE, Sleeper};

/// In the order that `redis-cli --cluster reshard` uses, but one key at a time.
async fn migrate(slot: u16, [source, target, bystander]: &[Redis; 3]) {
    let [source_id, target_id] = [source, target].map(|node| node.ask::<String>("CLUSTER MYID"));
    target.ask::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"));
    source.ask::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"));
    let next_key = || source.ask::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1"));
    let mut steps = 0;
    while let Some(key) = next_key().pop() {
        source.ask::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 60000", target.port));
        steps += 1;
        // Lets calls arrive while the keys are split.
        sleep(Duration::from_millis(100)).await;
    }
    assert!(steps > 1, "the queue was not on the source");
    for node in [target, source, bystander] {
        node.ask::<()>(&format!("CLUSTER SETSLOT {slot} NODE {target_id}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slot_migration_and_then_losing_the_seed_lose_nothing() {
    // Otherwise the whole Cluster stops once it misses the seed's other slots.
    let mut nodes = cluster("cluster-require-full-coverage no");
    let slot: u16 = nodes[0].ask(&format!("CLUSTER KEYSLOT {QUEUE}"));
    let owns_slot = |node: &Redis| node.try_ask::<bool>(&format!("EXISTS {QUEUE}")).is_ok();
    nodes.sort_by_key(|node| !owns_slot(node));
    let url = nodes[0].url();
    // Under another prefix it is another queue, in the same slot.
    let mut sleeper = Sleeper::start(&format!("{url}?prefix=quiet"), QUEUE).await;
    let mut load = Load::start(&url).await;

    migrate(slot, &nodes).await;
    load.await_progress();
    sleeper.assert_woken_on_time().await;

    let [seed, owner, _] = &mut nodes;
    seed.kill();
    // Clients must now connect anew, without the only address in their URL.
    owner.ask::<()>("CLIENT KILL TYPE normal");
    owner.ask::<()>("CLIENT KILL TYPE pubsub");
    load.await_progress();
    sleeper.assert_woken_on_time().await;
    load.assert_nothing_lost().await;
}

#[tokio::test]
async fn a_redirection_to_a_node_that_cannot_be_reached_names_it() {
    let mut nodes = cluster("cluster-require-full-coverage no\ncluster-node-timeout 600000");
    let owns_slot = |node: &Redis| node.try_ask::<bool>(&format!("EXISTS {QUEUE}")).is_ok();
    nodes.sort_by_key(owns_slot);
    let [seed, _, owner] = &mut nodes;
    owner.kill();
    let store = duewheel::tasks::Store::open(&format!("{}?timeout_ms=3000", seed.url()))
        .await
        .unwrap();
    let error = store
        .queue::<u32>(QUEUE, Default::default())
        .await
        .unwrap_err();
    let naming = format!("127.0.0.1:{} could not be reached", owner.port);
    assert!(
        error.is_unavailable() && error.to_string().contains(&naming),
        "{error}"
    );
}
