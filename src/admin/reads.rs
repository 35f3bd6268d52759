//! The calls that look for queues and tasks.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::body::encode;
use super::failure::{Failure, Kind, Result};
use super::queues::{QUEUES_AT_ONCE, Queues, no_such_task};
use super::wire::{FindQuery, Found, FoundTask, LARGEST_PAGE, TaskId, TaskPage, TasksQuery};
use crate::tasks::Status;

const DEFAULT_PAGE: usize = 50;
/// A page ends once it has this much of payloads, headers and errors.
const PAGE_BYTES: usize = 1 << 20;
/// After this a short page is sent as it is, so that the caller can show progress.
const FILLING_TIME: Duration = Duration::from_secs(1);

pub(super) async fn names(queues: &Queues) -> Result<Bytes> {
    Ok(encode(&queues.names().await?))
}

pub(super) async fn tasks(queues: &Queues, query: TasksQuery) -> Result<Bytes> {
    let (state, limit) = (query.state.parse()?, query.limit.unwrap_or(DEFAULT_PAGE));
    if limit > LARGEST_PAGE {
        return Err(
            Kind::InvalidInput.failure(format_args!("a page's limit is at most {LARGEST_PAGE}"))
        );
    }
    let (queue, filter) = (queues.find(&query.queue).await?, query.filter());
    let mut page = TaskPage {
        tasks: Vec::new(),
        next: query.cursor,
        scanned: 0,
    };
    let (mut bytes, started) = (0, Instant::now());
    loop {
        let step = (queue.list_step(state, &filter, page.next, limit - page.tasks.len())).await?;
        for mut task in step.page.tasks {
            if query.brief {
                abridge(&mut task);
            }
            bytes += task.bytes();
            page.tasks.push(task);
        }
        (page.next, page.scanned) = (step.page.next, page.scanned + step.scanned);
        let is_full = page.tasks.len() >= limit || bytes >= PAGE_BYTES;
        if page.next.is_none() || is_full || started.elapsed() >= FILLING_TIME {
            return Ok(encode(&page));
        }
        tokio::task::yield_now().await;
    }
}

pub(super) async fn task(queues: &Queues, TaskId { queue, id }: TaskId) -> Result<Bytes> {
    let queue = queues.find(&queue).await?;
    Ok(encode(
        &queue
            .status(&id)
            .await?
            .ok_or_else(|| no_such_task(&queue, &id))?,
    ))
}

/// Every queue may have the id, so the tasks come without their payloads, headers and failures.
pub(super) async fn find(queues: &Queues, FindQuery { id }: FindQuery) -> Result<Bytes> {
    let (listing, id) = (queues.names().await?, id.as_str());
    let look = |name: String| async move {
        let status = async { Ok::<_, Failure>(queues.any(&name).await?.status(id).await?) };
        let status = status.await;
        (name, status)
    };
    let mut answers = stream::iter(listing.queues)
        .map(look)
        .buffered(QUEUES_AT_ONCE);
    let mut found = Found {
        tasks: Vec::new(),
        unreachable: listing.unreachable,
    };
    while let Some((queue, status)) = answers.next().await {
        match status {
            Ok(Some(mut task)) => {
                abridge(&mut task);
                found.tasks.push(FoundTask { queue, task });
            }
            Ok(None) => {}
            Err(error) if error.kind == Kind::Incompatible => found.unreachable.push(error),
            Err(error) => return Err(error),
        }
    }
    Ok(encode(&found))
}

fn abridge(task: &mut Status) {
    (task.payload, task.headers, task.failures, task.successor) = Default::default();
}
