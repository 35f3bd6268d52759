//! The calls that change a task or a queue.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;

use super::failure::{Failure, Kind, Result};
use super::queues::{Queue, Queues, no_such_task};
use super::wire::{
    Add, AddOutcome, Cancelled, Changed, Millis, Pause, Postpone, QueueName, Removed, TaskId,
};
use crate::Cancel;
use crate::tasks::{Added, State, Task};

pub(super) async fn add(queues: &Queues, add: Add) -> Result<Changed<AddOutcome>> {
    // Raw JSON may be nested too deeply for any handler to decode it.
    serde_json::from_str::<Value>(add.payload.get()).map_err(|error| {
        Kind::InvalidInput.failure(format_args!("the payload cannot be read: {error}"))
    })?;
    let task = Task::new(add.id, add.payload)
        .priority(add.priority)
        .version(add.version);
    let task = match (add.after_ms, add.at_ms) {
        (None, None) => task,
        (Some(Millis(delay)), None) => task.after(Duration::from_millis(delay)),
        (None, Some(Millis(time))) => task
            .at((UNIX_EPOCH.checked_add(Duration::from_millis(time)))
                .ok_or_else(|| Kind::InvalidInput.failure("at_ms is too far ahead"))?),
        (Some(_), Some(_)) => {
            return Err(Kind::InvalidInput.failure("give after_ms or at_ms, not both"));
        }
    };
    let task = add.group.into_iter().fold(task, Task::group);
    let task = (add.headers.into_iter()).fold(task, |task, (name, value)| task.header(name, value));
    let queue = find_or_create(queues, &add.queue, add.create).await?;
    let outcome = match queue.add(task.on_duplicate(add.on_duplicate)).await? {
        Added::New => AddOutcome::New,
        Added::Replaced => AddOutcome::Replaced,
        Added::Duplicate => AddOutcome::Duplicate,
        Added::AlreadyRunning => AddOutcome::AlreadyRunning,
        Added::AlreadyDone => AddOutcome::AlreadyDone,
    };
    Ok(Changed { outcome })
}

pub(super) async fn cancel(queues: &Queues, TaskId { queue, id }: TaskId) -> Result<Cancelled> {
    let queue = queues.find(&queue).await?;
    match queue.cancel(&id).await? {
        Cancel::Cancelled(payload) => Ok(Cancelled {
            outcome: "cancelled".into(),
            payload: payload.get().into(),
        }),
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
) -> Result<Changed> {
    let queue = queues.find(&queue).await?;
    match queue.postpone(&id, Duration::from_millis(by_ms.0)).await? {
        true => Ok(outcome("postponed")),
        false => Err(refusal(&queue, &id, "only a waiting task can be postponed").await),
    }
}

pub(super) async fn run_now(queues: &Queues, TaskId { queue, id }: TaskId) -> Result<Changed> {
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

pub(super) async fn remove(queues: &Queues, TaskId { queue, id }: TaskId) -> Result<Removed> {
    let queue = queues.find(&queue).await?;
    let task = queue
        .remove(&id)
        .await?
        .ok_or_else(|| no_such_task(&queue, &id))?;
    Ok(Removed {
        outcome: "removed".into(),
        task,
    })
}

pub(super) async fn revive(queues: &Queues, TaskId { queue, id }: TaskId) -> Result<Changed> {
    let queue = queues.find(&queue).await?;
    match queue.revive(&id).await? {
        true => Ok(outcome("revived")),
        false => Err(refusal(&queue, &id, "only a dead task can be revived").await),
    }
}

pub(super) async fn pause(queues: &Queues, Pause { queue, create }: Pause) -> Result<Changed> {
    find_or_create(queues, &queue, create)
        .await?
        .pause()
        .await?;
    Ok(outcome("paused"))
}

pub(super) async fn resume(queues: &Queues, QueueName { queue }: QueueName) -> Result<Changed> {
    let queue = queues.find(&queue).await?;
    queue.resume().await?;
    if queue.stats().await?.copying {
        return Err(Kind::WrongState.failure(
            "the queue is not paused, but an unfinished copy still stops it: run the copy again",
        ));
    }
    Ok(outcome("resumed"))
}

pub(super) async fn delete_queue(
    queues: &Queues,
    QueueName { queue }: QueueName,
) -> Result<Changed> {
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

fn outcome(name: &str) -> Changed {
    Changed {
        outcome: name.into(),
    }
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
