//! More calls wait than the server takes at once.

use std::cell::Cell;

use futures::future::{join_all, try_join_all};

use crate::support::*;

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
    const CALLS: u32 = 200;
    let server = Redis::start("");
    let queue = jobs(&format!("{}?timeout_ms=60000", server.url())).await;
    let answered = Cell::new(0);
    let add_many = async |call| {
        let tasks = (0..128).map(|number| task(&format!("{call}-{number}")));
        queue.add_all(tasks).await.unwrap();
        answered.update(|count| count + 1);
    };
    let adds = join_all((0..CALLS).map(add_many));
    let behind = async {
        until(async || answered.get() > 0).await;
        drop(claim(&queue).await);
        answered.get()
    };
    let (_, answered_first) = tokio::join!(adds, behind);
    assert!(
        answered_first < CALLS * 3 / 4,
        "{answered_first} adds went first"
    );
}
