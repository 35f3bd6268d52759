//! The admin's handles to the store's queues.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::value::RawValue;

use super::cache::Cache;
use super::failure::{Failure, Kind, Result};
use super::wire::Listing;
use crate::tasks::{Store, TaskQueue};

/// Of the calls on every queue. Many, so that a store can join them into one statement.
pub(super) const QUEUES_AT_ONCE: usize = 256;
/// An error names at most this many queues.
const MOST_NAMED: usize = 50;

/// Payloads pass through as they are, so that no number in one is rounded.
pub(super) type Queue = TaskQueue<Box<RawValue>>;

pub(super) struct Queues {
    pub store: Store,
    /// The stats of every queue.
    pub overview: Cache,
    /// The workers of every queue.
    pub workers: Cache,
    /// Only queues that the store has listed, so that requests for other names cannot fill it.
    open: Mutex<HashMap<String, Arc<Open>>>,
}

pub(super) struct Open {
    pub queue: Queue,
    pub stats: Cache,
    pub workers: Cache,
    pub backlogs: Cache,
}

impl Queues {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            overview: Cache::default(),
            workers: Cache::default(),
            open: Mutex::default(),
        }
    }

    fn handles(&self) -> MutexGuard<'_, HashMap<String, Arc<Open>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The store's queues. The handles to any others are dropped.
    pub async fn names(&self) -> Result<Listing> {
        let found = self.store.queue_names().await?;
        self.handles()
            .retain(|name, _| found.names.binary_search(name).is_ok());
        Ok(Listing {
            queues: found.names,
            unreachable: found.unreachable.into_iter().map(Failure::from).collect(),
        })
    }

    /// The handle to a queue that was once found, without asking the store whether it is still there.
    pub fn known(&self, name: &str) -> Option<Arc<Open>> {
        self.handles().get(name).cloned()
    }

    /// For a queue that need not exist.
    pub async fn any(&self, name: &str) -> Result<Queue> {
        match self.known(name) {
            Some(open) => Ok(open.queue.clone()),
            None => Ok(self.store.inspect_queue(name).await?),
        }
    }

    pub fn keep(&self, queue: Queue) -> Arc<Open> {
        let name = queue.name().to_owned();
        let open = || {
            Arc::new(Open {
                queue,
                stats: Cache::default(),
                workers: Cache::default(),
                backlogs: Cache::default(),
            })
        };
        self.handles().entry(name).or_insert_with(open).clone()
    }

    /// Refuses a queue that the store does not list, since its name is probably mistyped. It asks the
    /// queue's own shard, so a queue on one that is down is unavailable, and not unknown.
    pub async fn find(&self, name: &str) -> Result<Queue> {
        let queue = self.any(name).await?;
        if !queue.is_listed().await? {
            let listing = self.names().await?;
            return Err(unknown(name, &listing.queues).beside(&listing.unreachable));
        }
        Ok(self.keep(queue).queue.clone())
    }
}

fn unknown(name: &str, names: &[String]) -> Failure {
    let mut known = Vec::from_iter(
        names
            .iter()
            .take(MOST_NAMED)
            .map(|name| format!("{name:?}")),
    );
    known.extend(
        (names.len() > MOST_NAMED).then(|| format!("and {} more", names.len() - MOST_NAMED)),
    );
    Kind::NotFound.failure(match names {
        [] => format!("there is no queue {name:?}: the store has no queues"),
        _ => format!(
            "there is no queue {name:?}: the store has {}",
            known.join(", ")
        ),
    })
}

pub(super) fn no_such_task(queue: &Queue, id: &str) -> Failure {
    Kind::NotFound.failure(format_args!(
        "the queue {:?} has no task {id:?}",
        queue.name()
    ))
}
