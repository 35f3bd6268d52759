//! More calls wait than the server takes at once.

use duewheel_support::proxy::Proxy;
use futures::future::try_join_all;

use super::support::*;

#[tokio::test]
async fn calls_that_pile_up_during_a_stall_are_not_refused() {
    let server = Redis::start("");
    let queue = jobs(&format!("{}?timeout_ms=12000", server.url())).await;
    server.ask::<()>("CLIENT PAUSE 6500");
    try_join_all(numbered(2_000).map(|task| queue.add(task)))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_claim_does_not_wait_behind_a_flood_of_adds() {
    const ADDS: u32 = 10_000;
    let server = Redis::start("");
    // Far enough away that the adds cannot be sent as fast as they are made.
    let proxy = Proxy::start(server.port);
    proxy.delay(millis(100));
    let queue = jobs(&format!(
        "redis://127.0.0.1:{}?timeout_ms=60000",
        proxy.port
    ))
    .await;
    lease(&queue, task("connects")).await.ack().await.unwrap();
    add(&queue, task("first")).await;
    let mut adds = Vec::from_iter(numbered(ADDS).map(|task| Box::pin(queue.add(task))));
    for add in &mut adds {
        assert!(futures::poll!(add).is_pending());
    }
    drop(claim(&queue).await);
    let stored: u32 = server.ask("HLEN duewheel:{jobs}:tasks");
    assert!(stored < ADDS / 2, "{stored} adds went first");
}
