//! `copy`: moves every queue from one store to another, showing how far it has got.

use std::convert::Infallible;
use std::time::Duration;

use duewheel::tasks::{Error, Options, Store, TaskQueue};
use indicatif::ProgressBar;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::arguments::Source;
use crate::failure::{Kind, Result};
use crate::location::{close_after, is_admin, open_store};
use crate::output::{Output, progress};

const LOOK_EVERY: Duration = Duration::from_millis(500);

pub async fn run(source: &Source, target_url: &str, output: &mut Output) -> Result {
    if is_admin(target_url) {
        return Err(Kind::InvalidInput.failure("the target must be a store's URL, not an admin's"));
    }
    let from = open_store(source.store_url()?, false).await?;
    let copied = async {
        let to = open_store(target_url, source.create)
            .await
            .map_err(|failure| match failure.kind {
                Kind::InvalidInput if !source.create => {
                    failure.advise("To create the target, add --create")
                }
                _ => failure,
            })?;
        close_after(&to, copy(&from, &to).await).await
    };
    let count = close_after(&from, copied.await).await?;
    output.report(
        &json!({ "count": count }),
        &format!(
            "Copied {count} {}.",
            if count == 1 { "task" } else { "tasks" }
        ),
    )
}

async fn copy(from: &Store, to: &Store) -> Result<u64> {
    let bar = progress::start(progress::TASKS, "Copying");
    tokio::select! {
        copied = from.copy_to(to) => Ok(copied?),
        // Progress is only a help, so the copy goes on without it.
        Ok(never) = show_progress(from, to, &bar), if !bar.is_hidden() => match never {},
    }
}

/// Queues are copied in order, so it watches only the one that is being filled.
async fn show_progress(
    from: &Store,
    to: &Store,
    bar: &ProgressBar,
) -> std::result::Result<Infallible, Error> {
    let mut sizes = Vec::new();
    for name in from.queues().await? {
        sizes.push((
            size(&from.queue(&name, Options::default()).await?).await?,
            name,
        ));
    }
    bar.set_length(sizes.iter().map(|(size, _)| size).sum());
    let mut finished = 0;
    for (full_size, name) in sizes {
        let queue = to.queue(&name, Options::default()).await?;
        let mut last_size = 0;
        loop {
            let started = Instant::now();
            let size = size(&queue).await?.min(full_size);
            bar.set_position(finished + size);
            // An estimate may never reach the full size, so a queue that has stopped growing counts too.
            if size == full_size || size > 0 && size == last_size && size > full_size / 10 * 9 {
                break;
            }
            last_size = size;
            sleep(LOOK_EVERY.max(started.elapsed() * 10)).await;
        }
        finished += full_size;
    }
    std::future::pending().await
}

async fn size(queue: &TaskQueue<()>) -> std::result::Result<u64, Error> {
    let counts = queue.stats().await?.counts;
    Ok(counts.waiting + counts.due + counts.leased + counts.done + counts.dead)
}
