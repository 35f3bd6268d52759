//! The calls that only look.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::body::encode;
use super::cache::Answer;
use super::failure::{Failure, Kind, Result};
use super::queues::{Queue, Queues, no_such_task};
use super::wire::{
    LARGEST_PAGE, Listing, Overview, QueueStats, StatsQuery, TaskId, TaskPage, TasksQuery,
};
use crate::tasks::{Page, State};

/// Many, so that a store can join the calls into one statement.
const STATS_AT_ONCE: usize = 256;
const DEFAULT_PAGE: usize = 50;
/// A page ends once it has this much of payloads, headers and errors.
const PAGE_BYTES: usize = 1 << 20;
/// After this a short page is sent as it is, well before the dashboard or the program gives up.
const FILLING_TIME: Duration = Duration::from_secs(2);

pub(super) async fn names(queues: &Queues) -> Result<Bytes> {
    Ok(encode(&queues.names().await?))
}

pub(super) async fn stats(queues: &Arc<Queues>, query: StatsQuery) -> Result<Bytes> {
    let known = query.queue.as_deref().map(|name| queues.known(name));
    let compute = read_stats(queues.clone(), query.queue);
    match (query.cached, known) {
        (true, None) => queues.overview.get(compute).await,
        (true, Some(Some(open))) => open.stats.get(compute).await,
        _ => Ok(compute.await?.json),
    }
}

async fn read_stats(queues: Arc<Queues>, name: Option<String>) -> Result<Answer> {
    let listing = match name {
        Some(name) => {
            let stats = queues.find(&name).await?.stats().await?;
            Listing::of_one(QueueStats::Read { name, stats })
        }
        None => stats_of_all(&queues).await?,
    };
    let now = queues.store.now().await?.duration_since(UNIX_EPOCH);
    let now_ms = now.unwrap_or_default().as_millis() as u64;
    Ok(Answer {
        is_whole: listing.unreachable.is_empty(),
        json: encode(&Overview { now_ms, listing }),
    })
}

async fn stats_of_all(queues: &Queues) -> Result<Listing<QueueStats>> {
    let Listing {
        queues: names,
        unreachable,
    } = queues.names().await?;
    let each = stream::iter(names).map(|name| stats_of_listed(queues, name));
    match each.buffered(STATS_AT_ONCE).try_collect().await {
        Ok(queues) => Ok(Listing {
            queues,
            unreachable,
        }),
        // A Cluster may be set to stop altogether while it lacks a shard.
        Err(failure) => Err(failure.beside(&unreachable)),
    }
}

async fn stats_of_listed(queues: &Queues, name: String) -> Result<QueueStats> {
    let open = queues.keep(queues.any(&name).await?);
    // On `memory:` nothing else here would give the service's own tasks a turn.
    tokio::task::coop::consume_budget().await;
    match open.queue.stats().await.map_err(Failure::from) {
        Ok(stats) => Ok(QueueStats::Read { name, stats }),
        Err(error) if error.kind == Kind::Incompatible => {
            Ok(QueueStats::Unreadable { name, error })
        }
        Err(error) => Err(error),
    }
}

pub(super) async fn tasks(queues: &Queues, query: TasksQuery) -> Result<Bytes> {
    let (state, limit) = (query.state.parse()?, query.limit.unwrap_or(DEFAULT_PAGE));
    if limit > LARGEST_PAGE {
        return Err(
            Kind::InvalidInput.failure(format_args!("a page's limit is at most {LARGEST_PAGE}"))
        );
    }
    let queue = queues.find(&query.queue).await?;
    let Page { tasks, next } = match query.brief {
        true => brief_page(&queue, state, query.cursor, limit).await?,
        false => {
            queue
                .list_within(state, query.cursor.as_deref(), limit, PAGE_BYTES)
                .await?
        }
    };
    Ok(encode(&TaskPage { tasks, next }))
}

/// Large payloads make the store's pages short. Without them, several fit into one.
async fn brief_page(
    queue: &Queue,
    state: State,
    cursor: Option<String>,
    limit: usize,
) -> Result<Page> {
    let (mut page, started) = (
        Page {
            tasks: Vec::new(),
            next: cursor,
        },
        Instant::now(),
    );
    loop {
        let part = queue
            .list_within(
                state,
                page.next.as_deref(),
                limit - page.tasks.len(),
                PAGE_BYTES,
            )
            .await?;
        for mut task in part.tasks {
            (task.payload, task.headers, task.successor) = Default::default();
            page.tasks.push(task);
        }
        page.next = part.next;
        if page.next.is_none() || page.tasks.len() >= limit || started.elapsed() >= FILLING_TIME {
            return Ok(page);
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
