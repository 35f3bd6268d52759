//! Adds a backlog whose adding is not measured.

use anyhow::{Result, ensure};
use duewheel::tasks::{Added, Task};
use duewheel_support::bench::work::{self, Queue};
use futures_util::{StreamExt, TryStreamExt, stream};

const BATCH: u64 = 5_000;

/// `place` gives each task its group and time. The ids are in order, which is quickest for a store's indexes.
pub async fn fill(
    queue: &Queue,
    count: u64,
    place: impl Fn(Task<String>, u64) -> Task<String>,
) -> Result<()> {
    let task = |number| {
        let id = format!("{number:0width$}", width = work::ID_BYTES);
        place(Task::new(id, work::payload(number)), number)
    };
    let add = async |first: u64| {
        let added = queue
            .add_all((first..count.min(first + BATCH)).map(&task))
            .await?;
        ensure!(
            added.iter().all(|&added| added == Added::New),
            "a duplicate"
        );
        Ok(())
    };
    let batches = stream::iter((0..count).step_by(BATCH as usize)).map(add);
    // Two, so that the store works on one while the next is made.
    batches.buffer_unordered(2).try_collect().await
}
