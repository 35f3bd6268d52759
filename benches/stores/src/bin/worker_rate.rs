//! Prints the tasks a second of a default worker with an empty handler, on the store at the given URL.
//!
//! It stands alone, so that `scripts/compare-stores commit` can build it in an earlier checkout too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use duewheel::tasks::{Options, State, Store, Task};
use tokio::sync::Notify;

const COUNT: u32 = 10_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).context("expected a store's URL")?;
    let store = match (
        Store::open(&url).await,
        url.strip_suffix("?persistence=any"),
    ) {
        // An earlier commit may not know this parameter, and then does not need it.
        (Err(error), Some(plain)) if error.is_invalid_input() => Store::open(plain).await?,
        (opened, _) => opened?,
    };
    let queue = store.queue("rate", Options::default()).await?;
    let task = |number| Task::new(format!("{number:032}"), "x".repeat(62));
    queue.add_all((0..COUNT).map(task)).await?;

    let (handled, is_drained) = (AtomicU32::new(0), Arc::new(Notify::new()));
    let notify = is_drained.clone();
    let handler = move |_| {
        if handled.fetch_add(1, Relaxed) + 1 == COUNT {
            notify.notify_one();
        }
        std::future::ready(anyhow::Ok(()))
    };
    let (worker, started) = (queue.worker(), Instant::now());
    worker.run_until(is_drained.notified(), handler).await;
    println!("{}", f64::from(COUNT) / started.elapsed().as_secs_f64());

    let done = queue.purge(State::Done).await?;
    ensure!(done == u64::from(COUNT), "tasks were lost");
    Ok(store.close().await?)
}
