//! The calls that say how the queues are doing. The dashboard polls them, so each has a cache.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::body::encode;
use super::cache::Answer;
use super::failure::{Failure, Kind, Result};
use super::queues::{QUEUES_AT_ONCE, Queues};
use super::wire::{Backlogs, BacklogsQuery, Listing, Overview, QueueStats, StatsQuery, Workers};

/// Once the counts have come.
const WAIT_FOR_WORKERS: Duration = Duration::from_millis(500);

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
    let listing = async {
        let Some(name) = name else {
            return stats_of_all(&queues).await;
        };
        let stats = queues.find(&name).await?.stats().await?;
        Ok(Listing::of_one(QueueStats::Read {
            name,
            stats,
            workers: None,
        }))
    };
    let running = queues.store.workers().shared();
    let mut listing = tokio::select! {
        listing = listing => listing?,
        never = running.clone().then(|_| pending()) => never,
    };
    let running = timeout(WAIT_FOR_WORKERS, running).await;
    // The counts are worth having even while the shard with the workers is down.
    if let Ok(Ok(running)) = &running {
        let mut counts = HashMap::<&str, usize>::new();
        (running.iter()).for_each(|worker| *counts.entry(&worker.queue).or_default() += 1);
        for queue in &mut listing.queues {
            if let QueueStats::Read { name, workers, .. } = queue {
                *workers = Some(counts.get(name.as_str()).copied().unwrap_or(0));
            }
        }
    }
    let now_ms = now_ms(&queues).await?;
    Ok(Answer {
        is_whole: listing.unreachable.is_empty() && running.is_ok(),
        json: encode(&Overview { now_ms, listing }),
    })
}

async fn stats_of_all(queues: &Queues) -> Result<Listing<QueueStats>> {
    let Listing {
        queues: names,
        unreachable,
    } = queues.names().await?;
    let each = stream::iter(names).map(|name| stats_of_listed(queues, name));
    match each.buffered(QUEUES_AT_ONCE).try_collect().await {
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
        Ok(stats) => Ok(QueueStats::Read {
            name,
            stats,
            workers: None,
        }),
        Err(error) if error.kind == Kind::Incompatible => {
            Ok(QueueStats::Unreadable { name, error })
        }
        Err(error) => Err(error),
    }
}

pub(super) async fn workers(queues: &Arc<Queues>, query: StatsQuery) -> Result<Bytes> {
    let known = query.queue.as_deref().map(|name| queues.known(name));
    let compute = read_workers(queues.clone(), query.queue);
    match (query.cached, known) {
        (true, None) => queues.workers.get(compute).await,
        (true, Some(Some(open))) => open.workers.get(compute).await,
        _ => Ok(compute.await?.json),
    }
}

async fn read_workers(queues: Arc<Queues>, name: Option<String>) -> Result<Answer> {
    let mut workers = queues.store.workers().await?;
    if let Some(name) = name {
        workers.retain(|worker| worker.queue == name);
        // A queue that has a worker is not mistyped, even before its first task lists it.
        if workers.is_empty() {
            queues.find(&name).await?;
        }
    }
    let now_ms = now_ms(&queues).await?;
    Ok(Answer {
        is_whole: true,
        json: encode(&Workers { now_ms, workers }),
    })
}

pub(super) async fn backlogs(queues: &Arc<Queues>, query: BacklogsQuery) -> Result<Bytes> {
    let known = queues.known(&query.queue).filter(|_| query.cached);
    let queues = queues.clone();
    let compute = async move {
        let groups = queues.find(&query.queue).await?.backlogs().await?;
        let now_ms = now_ms(&queues).await?;
        Ok(Answer {
            is_whole: true,
            json: encode(&Backlogs { now_ms, groups }),
        })
    };
    match known {
        Some(open) => open.backlogs.get(compute).await,
        None => Ok(compute.await?.json),
    }
}

async fn now_ms(queues: &Queues) -> Result<u64> {
    let now = queues.store.now().await?.duration_since(UNIX_EPOCH);
    Ok(now.unwrap_or_default().as_millis() as u64)
}
