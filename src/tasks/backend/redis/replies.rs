//! Reads the scripts' results. The head of each script's file describes them.

use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, ParsingError, Value};

use super::packed;
use crate::Cancel;
use crate::error::{Error, Kind};
use crate::tasks::backend::{Claimed, Event, LeaseId};
use crate::tasks::model::time::system_time;
use crate::tasks::model::{Edited, Transition};
use crate::tasks::{Added, Counts, Page, State, Status};

pub(super) type Parsed<T> = Result<T, ParsingError>;

/// Stands in for a `ParsingError`, whose message would quote the reply, payloads and all.
pub(super) fn wrong_shape() -> Error {
    Kind::Incompatible.error("Redis gave a reply of the wrong shape")
}

pub(super) fn parse<T: FromRedisValue>(value: Value) -> Parsed<T> {
    T::from_redis_value(value)
}

pub(super) enum Reported {
    Transition(Event),
    /// An index named this id, and its record was not there.
    Lost(String),
}

pub(super) fn read_event(value: Value) -> Parsed<Reported> {
    let (name, id): (String, String) = parse(value)?;
    if name == "lost" {
        return Ok(Reported::Lost(id));
    }
    let transition = Transition::from_name(&name).ok_or("unknown transition")?;
    let id = id.into();
    Ok(Reported::Transition(Event { id, transition }))
}

pub(super) fn read_added(value: Value) -> Parsed<Added> {
    Ok(match parse::<u8>(value)? {
        0 => Added::New,
        1 => Added::Replaced,
        2 => Added::Duplicate,
        3 => Added::AlreadyRunning,
        4 => Added::AlreadyDone,
        _ => return Err("unknown outcome".into()),
    })
}

pub(super) fn read_cancel(value: Value) -> Parsed<Cancel<Arc<str>>> {
    Ok(match value {
        Value::Int(0) => Cancel::TooLate,
        Value::Int(_) => Cancel::NotFound,
        payload => Cancel::Cancelled(parse::<String>(payload)?.into()),
    })
}

pub(super) fn read_edited(value: Value) -> Parsed<Edited> {
    Ok(match parse::<i8>(value)? {
        1 => Edited::Changed,
        0 => Edited::WrongState,
        _ => Edited::TooFar,
    })
}

pub(super) fn read_claimed(value: Value, token: u64) -> Parsed<Claimed> {
    let Some([wait_micros, suspect_is_next, suspects, tasks @ ..]) = value.as_sequence() else {
        return Err("not a claim".into());
    };
    if tasks.is_empty() && bool::from_redis_value_ref(suspect_is_next)? {
        return Ok(Claimed::SuspectIsNext);
    }
    if tasks.is_empty() {
        let wait =
            Option::from_redis_value_ref(wait_micros)?.map_or(Duration::MAX, Duration::from_micros);
        return Ok(Claimed::Nothing { wait });
    }
    let suspects = Vec::<usize>::from_redis_value_ref(suspects)?;
    let read_task = |(place, pair): (usize, &[Value])| {
        let [Value::BulkString(id), Value::BulkString(record)] = pair else {
            return None;
        };
        let task = str::from_utf8(id).ok()?.into();
        packed::claimed(LeaseId { task, token }, record, suspects.contains(&place))
    };
    let tasks: Option<_> = tasks.chunks(2).enumerate().map(read_task).collect();
    Ok(Claimed::Tasks(tasks.ok_or("not a task")?))
}

pub(super) fn read_counts(value: Value) -> Parsed<Counts> {
    parse(value).map(Counts::from_array)
}

pub(super) fn read_page(value: Value) -> Parsed<Page> {
    let [cursor, statuses] = parse(value)?;
    let statuses = parse::<Vec<Value>>(statuses)?.into_iter().map(read_status);
    Ok(Page {
        tasks: (statuses.filter_map(Result::transpose)).collect::<Parsed<_>>()?,
        next: parse(cursor)?,
    })
}

/// Reads the descriptions of a task and of its successor, each if it is there.
pub(super) fn read_status(value: Value) -> Parsed<Option<Status>> {
    let mut parts = parse::<Vec<Value>>(value)?
        .into_iter()
        .map(read_description);
    let (task, successor) = (parts.next().transpose()?, parts.next().transpose()?);
    let state = State::Waiting;
    let successor = successor.map(|successor| Box::new(Status { state, ..successor }));
    Ok(task.map(|task| Status { successor, ..task }))
}

fn read_description(value: Value) -> Parsed<Status> {
    let (id, state, priority, due_ms, version, attempts, payload, last_error, until_ms) =
        parse::<(_, String, _, _, Vec<u8>, _, _, _, Option<u64>)>(value)?;
    Ok(Status {
        headers: Default::default(), // SEAM
        remaining: Default::default(),
        ended: None,
        id,
        state: State::from_name(&state).ok_or("unknown state")?,
        version: packed::number(&version),
        priority,
        due: system_time(due_ms),
        attempts,
        payload,
        last_error,
        leased_until: until_ms.map(system_time),
        successor: None,
    })
}
