//! The calls on schedules.

use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Response;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::body::{self, Body};
use super::failure::{Failure, Kind, Result};
use super::fields;
use super::queues::{Queue, Queues};
use crate::tasks::ScheduleStatus;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SchedulesQuery {
    queue: String,
    /// Asks for one page. It is empty for the first.
    cursor: Option<String>,
    /// Leaves out payloads.
    #[serde(default, deserialize_with = "fields::flag")]
    brief: bool,
}

#[derive(Serialize)]
struct Page {
    schedules: Vec<ScheduleStatus>,
    next: Option<String>,
}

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

pub(super) async fn list(queues: &Queues, query: SchedulesQuery) -> Result<Response<Body>> {
    let (queue, is_paged) = (queues.find(&query.queue).await?, query.cursor.is_some());
    let first = read_page(queue.clone(), query.cursor.unwrap_or_default(), query.brief).await?;
    if is_paged || first.next.is_none() {
        return Ok(body::json(body::encode(&first)));
    }
    // Each page is read once the one before it has been sent, so that their payloads never pile up.
    let rest = stream::try_unfold(first.next, move |cursor| {
        let queue = queue.clone();
        async move {
            let Some(cursor) = cursor else {
                return Ok(None);
            };
            // A body must be `Sync`, which a task's handle is and a store's call is not.
            let page = tokio::spawn(read_page(queue, cursor, query.brief)).await?;
            let page = page.map_err(|failure| io::Error::other(failure.message))?;
            Ok(Some((
                Bytes::from(after_commas(&page.schedules)),
                page.next,
            )))
        }
    });
    let opening = [br#"{"schedules":["#, &after_commas(&first.schedules)[1..]].concat();
    let chunks = (stream::iter([Ok(opening.into())]).chain(rest))
        .chain(stream::iter([Ok(r#"],"next":null}"#.into())]));
    Ok(body::streamed("application/json", chunks))
}

async fn read_page(queue: Queue, cursor: String, is_brief: bool) -> Result<Page> {
    let (mut schedules, has_more) = queue.schedules_after(cursor).await?;
    for schedule in schedules.iter_mut().filter(|_| is_brief) {
        schedule.payload = String::new();
    }
    let next = (schedules.last().filter(|_| has_more)).map(|last| last.name.clone());
    Ok(Page { schedules, next })
}

/// Each as JSON, with a comma in front.
fn after_commas(schedules: &[ScheduleStatus]) -> Vec<u8> {
    let mut json = Vec::new();
    for schedule in schedules {
        json.push(b',');
        json.extend_from_slice(&body::encode(schedule));
    }
    json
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
