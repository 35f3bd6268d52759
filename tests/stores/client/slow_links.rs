//! Large payloads on a link that takes long to carry them.

use duewheel::tasks::Task;
use duewheel_support::tasks::until;

use super::rig::{Rig, Runs, queue};

on_both_servers!(
    large_tasks_run_and_hold_up_no_other_queue,
    a_claim_that_ran_out_of_time_is_not_repeated_at_the_same_size,
);

async fn fill(rig: &Rig, name: &str, count: usize, bytes: usize) {
    let task = |number| Task::new(format!("{name} {number}"), "x".repeat(bytes));
    let queue = queue(&rig.direct().await, name).await;
    queue.add_all((0..count).map(task)).await.unwrap();
}

async fn large_tasks_run_and_hold_up_no_other_queue(rig: Rig) {
    // The small ones need more claims than the large ones do.
    const SMALL: usize = 20 * 16;
    fill(&rig, "large", 16, 600_000).await;
    fill(&rig, "small", SMALL, 10).await;
    rig.proxy.limit_bandwidth(10_000_000);
    let store = rig.store(5_000).await;
    let queues = [
        queue::<String>(&store, "large").await,
        queue(&store, "small").await,
    ];

    let ids = Runs::of(&queues).next(16 + SMALL).await;
    assert_eq!(ids.last().unwrap(), "large 15");
    for (queue, count) in queues.iter().zip([16, SMALL as u64]) {
        until(async || queue.counts().await.unwrap().done == count).await;
    }
}

async fn a_claim_that_ran_out_of_time_is_not_repeated_at_the_same_size(rig: Rig) {
    // Together they take over 4 s, and one takes under 1 s.
    fill(&rig, "large", 5, 220_000).await;
    let queues = [queue::<String>(&rig.store(3_000).await, "large").await];
    rig.proxy.limit_bandwidth(2_000_000);
    assert_eq!(Runs::of(&queues).next(5).await.len(), 5);
}
