//! `workers`.

use duewheel::admin::wire::{StatsQuery, Workers};
use duewheel::tasks::WorkerStatus;

use crate::client::{Client, Received};
use crate::failure::Result;
use crate::output::{Output, Table, note};
use crate::times::show_time;

pub async fn list(client: &Client, queue: Option<String>, output: &mut Output) -> Result {
    let query = StatsQuery {
        queue,
        cached: false,
    };
    let Workers::<Received<WorkerStatus>> { workers, .. } = client.get("workers", query).await?;
    if output.is_json {
        return output.json(&workers);
    }
    if workers.is_empty() {
        note("No worker is running.");
        return Ok(());
    }
    let mut table = Table::new(&["QUEUE", "INSTANCE", "RUNNING", "CONCURRENCY", "LAST SEEN"]);
    for Received { known: worker, .. } in workers {
        let [running, concurrency] =
            [worker.running, worker.concurrency].map(|count| count.to_string());
        table.add(&[
            worker.queue,
            worker.instance,
            running,
            concurrency,
            show_time(worker.last_seen),
        ]);
    }
    output.table(&mut table)
}
