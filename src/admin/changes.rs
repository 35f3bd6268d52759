//! The calls that change a task or a queue. Each gives its outcome as JSON.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::failure::{Failure, Kind, Result};
use super::fields::{self, Millis};
use super::queues::{Queue, Queues, no_such_task};
use super::reads::TaskId;
use crate::Cancel;
use crate::tasks::{Added, OnDuplicate, State, Task};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Add {
    queue: String,
    id: String,
    payload: Box<RawValue>,
    after_ms: Option<Millis>,
    at_ms: Option<Millis>,
    #[serde(default)]
    priority: u8,
    #[serde(default)]
    version: u64,
    #[serde(default, deserialize_with = "fields::on_duplicate")]
    on_duplicate: OnDuplicate,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    create: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Postpone {
    queue: String,
    id: String,
    by_ms: Millis,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Purge {
    queue: String,
    state: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pause {
    queue: String,
    #[serde(default)]
    create: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct QueueName {
    queue: String,
}

pub(super) async fn add(queues: &Queues, add: Add) -> Result<Value> {
    // Raw JSON may be nested too deeply for any handler to decode it.
    serde_json::from_str::<Value>(add.payload.get()).map_err(|error| {
        Kind::InvalidInput.failure(format_args!("the payload cannot be read: {error}"))
    })?;
    let task = Task::new(add.id, add.payload)
        .priority(add.priority)
        .version(add.version);
    let task = match (add.after_ms, add.at_ms) {
        (None, None) => task,
        (Some(Millis(delay)), None) => task.after(delay),
        (None, Some(Millis(time))) => task.at((UNIX_EPOCH.checked_add(time))
            .ok_or_else(|| Kind::InvalidInput.failure("at_ms is too far ahead"))?),
        (Some(_), Some(_)) => {
            return Err(Kind::InvalidInput.failure("give after_ms or at_ms, not both"));
        }
    };
    let task = (add.headers.into_iter()).fold(task, |task, (name, value)| task.header(name, value));
    let queue = find_or_create(queues, &add.queue, add.create).await?;
    Ok(outcome(
        match queue.add(task.on_duplicate(add.on_duplicate)).await? {
            Added::New => "new",
            Added::Replaced => "replaced",
            Added::Duplicate => "duplicate",
            Added::AlreadyRunning => "already_running",
            Added::AlreadyDone => "already_done",
        },
    ))
}

pub(super) async fn cancel(queues: &Queues, TaskId { queue, id }: TaskId) -> Result<Value> {
    let queue = queues.find(&queue).await?;
    match queue.cancel(&id).await? {
        Cancel::Cancelled(payload) => {
            Ok(json!({ "outcome": "cancelled", "payload": payload.get() }))
        }
        Cancel::TooLate => Err(refusal(
            &queue,
            &id,
            "it is too late to cancel a task that has fallen due",
        )
        .await),
        Cancel::NotFound => Err(no_such_task(&queue, &id)),
    }
}

pub(super) async fn postpone(
    queues: &Queues,
    Postpone { queue, id, by_ms }: Postpone,
) -> Result<Value> {
    let queue = queues.find(&queue).await?;
    match queue.postpone(&id, by_ms.0).await? {
        true => Ok(outcome("postponed")),
        false => Err(refusal(&queue, &id, "only a waiting task can be postponed").await),
    }
}

pub(super) async fn run_now(queues: &Queues, TaskId { queue, id }: TaskId) -> Result<Value> {
    let queue = queues.find(&queue).await?;
    // Rescheduling a task that is due would send it to the back.
    let is_due = queue
        .status(&id)
        .await?
        .is_some_and(|task| task.state == State::Due);
    match is_due || queue.reschedule(&id, Duration::ZERO).await? {
        true => Ok(outcome("due")),
        false => Err(refusal(&queue, &id, "only a waiting task can be run now").await),
    }
}

pub(super) async fn remove(queues: &Queues, TaskId { queue, id }: TaskId) -> Result<Value> {
    let queue = queues.find(&queue).await?;
    let task = queue
        .remove(&id)
        .await?
        .ok_or_else(|| no_such_task(&queue, &id))?;
    Ok(json!({ "outcome": "removed", "task": task }))
}

pub(super) async fn revive(queues: &Queues, TaskId { queue, id }: TaskId) -> Result<Value> {
    let queue = queues.find(&queue).await?;
    match queue.revive(&id).await? {
        true => Ok(outcome("revived")),
        false => Err(refusal(&queue, &id, "only a dead task can be revived").await),
    }
}

pub(super) async fn revive_all(queues: &Queues, QueueName { queue }: QueueName) -> Result<Value> {
    let count = queues.find(&queue).await?.revive_all().await?;
    Ok(json!({ "outcome": "revived", "count": count }))
}

pub(super) async fn purge(queues: &Queues, Purge { queue, state }: Purge) -> Result<Value> {
    let count = queues.find(&queue).await?.purge(state.parse()?).await?;
    Ok(json!({ "outcome": "purged", "count": count }))
}

pub(super) async fn pause(queues: &Queues, Pause { queue, create }: Pause) -> Result<Value> {
    find_or_create(queues, &queue, create)
        .await?
        .pause()
        .await?;
    Ok(outcome("paused"))
}

pub(super) async fn resume(queues: &Queues, QueueName { queue }: QueueName) -> Result<Value> {
    let queue = queues.find(&queue).await?;
    queue.resume().await?;
    if queue.stats().await?.copying {
        return Err(Kind::WrongState.failure(
            "the queue is not paused, but an unfinished copy still stops it: run the copy again",
        ));
    }
    Ok(outcome("resumed"))
}

pub(super) async fn delete_queue(queues: &Queues, QueueName { queue }: QueueName) -> Result<Value> {
    // This also refuses a queue in an old format, which deleting would first upgrade.
    queues.find(&queue).await?;
    queues.store.delete_queue(&queue).await?;
    Ok(outcome("deleted"))
}

async fn find_or_create(queues: &Queues, name: &str, may_create: bool) -> Result<Queue> {
    match may_create {
        true => queues.any(name).await,
        false => queues.find(name).await,
    }
}

fn outcome(name: &str) -> Value {
    json!({ "outcome": name })
}

/// Looks the task up, to say why the store would not change it.
async fn refusal(queue: &Queue, id: &str, rule: &str) -> Failure {
    match queue.status(id).await {
        Ok(Some(task)) => {
            Kind::WrongState.failure(format_args!("{rule}, and {id:?} is {}", task.state))
        }
        Ok(None) => no_such_task(queue, id),
        Err(_) => Kind::WrongState.failure(rule),
    }
}
