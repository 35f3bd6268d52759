//! The calls on schedules.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::encode;
use super::changes::QueueName;
use super::failure::{Failure, Kind, Result};
use super::queues::Queues;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ScheduleName {
    queue: String,
    name: String,
}

impl ScheduleName {
    fn not_found(&self) -> Failure {
        Kind::NotFound.failure(format_args!(
            "the queue {:?} has no schedule {:?}",
            self.queue, self.name
        ))
    }
}

pub(super) async fn list(queues: &Queues, QueueName { queue }: QueueName) -> Result<Bytes> {
    let schedules = queues.find(&queue).await?.schedules().await?;
    Ok(encode(&json!({ "schedules": schedules })))
}

pub(super) async fn run(queues: &Queues, schedule: ScheduleName) -> Result<Value> {
    let queue = queues.find(&schedule.queue).await?;
    let id = queue
        .run_schedule(&schedule.name)
        .await?
        .ok_or_else(|| schedule.not_found())?;
    Ok(json!({ "outcome": "due", "id": id }))
}

pub(super) async fn remove(queues: &Queues, schedule: ScheduleName) -> Result<Value> {
    match queues
        .find(&schedule.queue)
        .await?
        .unschedule(&schedule.name)
        .await?
    {
        true => Ok(json!({ "outcome": "removed" })),
        false => Err(schedule.not_found()),
    }
}
