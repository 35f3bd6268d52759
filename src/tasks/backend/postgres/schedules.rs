//! The calls on schedules, whose arguments and results travel as JSON.

use std::time::Duration;

use serde_json::{Value, json};
use tokio_postgres::types::Type;

use super::answers::{read_text, refuse_if_copying};
use super::batch::at_and_after;
use super::connection::column;
use super::failure::wrong_shape;
use super::queue::Queue;
use super::records::{bytea, retention_ms};
use super::statement::{Statement, argument};
use crate::error::Error;
use crate::tasks::backend::server::Lane;
use crate::tasks::backend::{
    MAX_CALL_BYTES, MAX_PAGE_SCHEDULES, SchedulePage, ScheduleQuery, ScheduleWrite, StoredSchedule,
};
use crate::tasks::model::{NewTask, Policy};

/// The name in hex, the revision, the next and last times, and the definition.
type Columns = (String, u64, u64, Option<u64>, String);

pub(super) async fn read(queue: &Queue, query: ScheduleQuery) -> Result<SchedulePage, Error> {
    let (kind, name, after_ms, skip) = match query {
        ScheduleQuery::Named(name) => ("named", name, 0, 0),
        ScheduleQuery::After(name) => ("after", name, 0, 0),
        ScheduleQuery::Due { after_ms, skip } => ("due", String::new(), after_ms, skip),
    };
    let arguments = vec![
        queue.key_argument(),
        argument(kind, Type::TEXT),
        argument(name.into_bytes(), Type::BYTEA),
        argument(after_ms.cast_signed(), Type::INT8),
        argument(skip as i64, Type::INT8),
        argument(MAX_PAGE_SCHEDULES as i32, Type::INT4),
        argument(MAX_CALL_BYTES as i32, Type::INT4),
    ];
    let sql = "select duewheel.read_schedules($1, $2, $3, $4, $5, $6, $7)";
    let row = Statement::new(sql, arguments)
        .row(&queue.client, Lane::Work)
        .await?;
    let answer = column(&row, 0)?;
    refuse_if_copying(answer)?;
    let (now_us, written_ms, has_more, rows): (_, _, _, Vec<Columns>) =
        serde_json::from_str(answer).map_err(|_| wrong_shape())?;
    let schedule = |(name, revision, next_ms, last_ms, definition): Columns| {
        let name = read_text(hex::decode(name).map_err(|_| wrong_shape())?)?;
        Ok(StoredSchedule {
            name,
            revision,
            next_ms,
            last_ms,
            definition: definition.into(),
        })
    };
    Ok(SchedulePage {
        schedules: rows
            .into_iter()
            .map(schedule)
            .collect::<Result<_, Error>>()?,
        has_more,
        written_ms,
        now: Duration::from_micros(now_us),
    })
}

pub(super) async fn write(
    queue: &Queue,
    writes: Vec<ScheduleWrite>,
    policy: Policy,
) -> Result<Vec<bool>, Error> {
    let task = |task: &NewTask| {
        json!({
            "id": bytea(&task.id),
            "at_us": at_and_after(task.when).0,
            "payload": &*task.payload,
            "group_name": task.group.as_deref().map(bytea),
        })
    };
    let write = |(position, write): (u32, &ScheduleWrite)| {
        let new = write.new.as_ref();
        json!({
            "position": position,
            "name": bytea(&write.name),
            "expected": write.expected,
            "revision": new.map(|new| new.revision),
            "next_ms": new.map(|new| new.next_ms),
            "last_ms": new.and_then(|new| new.last_ms),
            "definition": new.map(|new| &*new.definition),
            "as_of_ms": write.as_of_ms,
            "tasks": Value::from_iter(write.tasks.iter().map(task)),
        })
    };
    let arguments = vec![
        queue.key_argument(),
        queue.name_argument(),
        argument(
            Value::from_iter((1..).zip(&writes).map(write)).to_string(),
            Type::TEXT,
        ),
        argument(retention_ms(policy.remember_ms), Type::INT8),
    ];
    let sql = "select duewheel.write_schedules($1, $2, $3, $4)";
    column(
        &Statement::new(sql, arguments)
            .row(&queue.client, Lane::Work)
            .await?,
        0,
    )
}
