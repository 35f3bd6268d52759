//! Hundreds of idle workers on one `Store`.

use std::time::{Instant, SystemTime};

use duewheel_support::tasks::*;
use futures::future::join_all;
use tokio::time::sleep;

use super::rig::{Rig, Runs, Server, queue};

on_both_servers!(idle_workers_share_connections_make_no_claims_and_still_get_their_tasks);

const QUEUES: usize = 600;

async fn idle_workers_share_connections_make_no_claims_and_still_get_their_tasks(rig: Rig) {
    if let Server::Postgres(database) = &rig.server {
        database.sql(&format!(
            "alter role {} set log_statement = 'all'",
            database.name
        ));
    }
    let store = rig.store(60_000).await;
    let open = async |number: usize| {
        let queue: Queue = queue(&store, &number.to_string()).await;
        add(&queue, task("far").after(FAR)).await;
        add(&queue, task("done")).await;
        queue
    };
    let queues = join_all((0..QUEUES).map(open)).await;
    let mut runs = Runs::of(&queues);
    runs.next(QUEUES).await;

    // Each server's lookout comes round within this time.
    let is_quiet = async || {
        let (claims, round_trips, started) =
            (rig.claims(), rig.proxy.round_trips(), Instant::now());
        sleep(millis(5_500)).await;
        let allowed = 10 * started.elapsed().as_secs();
        // A look that the machine holds up leaves a queue to its own claims for a moment.
        rig.claims() - claims <= 5
            && (1..=allowed).contains(&(rig.proxy.round_trips() - round_trips))
    };
    sleep(secs(1)).await;
    until(is_quiet).await;
    assert!(rig.proxy.connections() <= 5, "{}", rig.proxy.connections());

    // No server announces a task that is this far off, so only the lookout can find it.
    let (producer, due) = (rig.direct().await, SystemTime::now() + secs(7));
    for name in ["0", "300", "599"] {
        add(&queue(&producer, name).await, task("unannounced").at(due)).await;
    }
    assert_eq!(runs.next(3).await, ["unannounced"; 3]);
    assert!(SystemTime::now() >= due);
}
