//! The calls on schedules.

use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Response;

use super::body::{self, Body};
use super::failure::{Failure, Kind, Result};
use super::queues::{Queue, Queues};
use super::wire::{Changed, ScheduleName, SchedulePage, ScheduleRun, SchedulesQuery};
use crate::tasks::ScheduleStatus;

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

async fn read_page(queue: Queue, cursor: String, is_brief: bool) -> Result<SchedulePage> {
    let (mut schedules, has_more) = queue.schedules_after(cursor).await?;
    for schedule in schedules.iter_mut().filter(|_| is_brief) {
        schedule.payload = String::new();
    }
    let next = (schedules.last().filter(|_| has_more)).map(|last| last.name.clone());
    Ok(SchedulePage { schedules, next })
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

pub(super) async fn run(
    queues: &Queues,
    ScheduleName { queue, name }: ScheduleName,
) -> Result<ScheduleRun> {
    let queue = queues.find(&queue).await?;
    match queue.run_schedule(&name).await? {
        Some(id) => Ok(ScheduleRun {
            outcome: "due".into(),
            id,
        }),
        None => Err(no_such_schedule(&queue, &name)),
    }
}

pub(super) async fn pause(
    queues: &Queues,
    ScheduleName { queue, name }: ScheduleName,
) -> Result<Changed> {
    let queue = queues.find(&queue).await?;
    if_found(queue.pause_schedule(&name).await?, "paused", &queue, &name)
}

pub(super) async fn resume(
    queues: &Queues,
    ScheduleName { queue, name }: ScheduleName,
) -> Result<Changed> {
    let queue = queues.find(&queue).await?;
    if_found(
        queue.resume_schedule(&name).await?,
        "resumed",
        &queue,
        &name,
    )
}

pub(super) async fn remove(
    queues: &Queues,
    ScheduleName { queue, name }: ScheduleName,
) -> Result<Changed> {
    let queue = queues.find(&queue).await?;
    if_found(queue.unschedule(&name).await?, "removed", &queue, &name)
}

fn if_found(is_found: bool, outcome: &str, queue: &Queue, name: &str) -> Result<Changed> {
    let outcome = outcome.into();
    (is_found.then_some(Changed { outcome })).ok_or_else(|| no_such_schedule(queue, name))
}

fn no_such_schedule(queue: &Queue, name: &str) -> Failure {
    Kind::NotFound.failure(format_args!(
        "the queue {:?} has no schedule {name:?}",
        queue.name()
    ))
}
