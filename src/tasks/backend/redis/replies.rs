//! Reads the scripts' results. The head of each script's file describes them.

use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, ParsingError, Value};

use crate::Cancel;
use crate::error::{Error, Kind};
use crate::tasks::backend::{Claimed, ClaimedTask, Event, LeaseId};
use crate::tasks::model::time::system_time;
use crate::tasks::model::{Edited, Transition};
use crate::tasks::{Added, Counts, Page, State, Status};

/// A consumer looks this often unprompted, in case a wake-up was lost. `NEAR_MS` in `records.lua`
/// must be longer.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub(super) type Parsed<T> = Result<T, ParsingError>;

/// Stands in for a `ParsingError`, whose message would quote the reply, payloads and all.
pub(super) fn wrong_shape() -> Error {
    Kind::Incompatible.error("Redis gave a reply of the wrong shape")
}

pub(super) fn parse<T: FromRedisValue>(value: Value) -> Parsed<T> {
    T::from_redis_value(value)
}

pub(super) fn read_event(value: Value) -> Parsed<Event> {
    let (transition, id): (String, String) = parse(value)?;
    let transition = Transition::from_name(&transition).ok_or("unknown transition")?;
    let id = id.into();
    Ok(Event { id, transition })
}

pub(super) fn read_added(value: Value) -> Parsed<Added> {
    Ok(match parse::<String>(value)?.as_str() {
        "new" => Added::New,
        "replaced" => Added::Replaced,
        "duplicate" => Added::Duplicate,
        "running" => Added::AlreadyRunning,
        "done" => Added::AlreadyDone,
        _ => return Err("unknown outcome".into()),
    })
}

pub(super) fn read_cancel(value: Value) -> Parsed<Cancel<Arc<str>>> {
    let (outcome, payload): (String, Option<String>) = parse(value)?;
    Ok(match (outcome.as_str(), payload) {
        ("cancelled", Some(payload)) => Cancel::Cancelled(payload.into()),
        ("late", _) => Cancel::TooLate,
        ("absent", _) => Cancel::NotFound,
        _ => return Err("unknown outcome".into()),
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
    let [wait_micros, tasks, suspect_is_next] = parse(value)?;
    let tasks = parse::<Vec<Value>>(tasks)?;
    if tasks.is_empty() && parse(suspect_is_next)? {
        return Ok(Claimed::SuspectIsNext);
    }
    if tasks.is_empty() {
        let wait = parse::<Option<u64>>(wait_micros)?.map(Duration::from_micros);
        let wait = wait.map_or(LONGEST_WAIT, |wait| wait.min(LONGEST_WAIT));
        return Ok(Claimed::Nothing { wait });
    }
    let tasks = tasks.into_iter().map(|task| read_task(task, token));
    Ok(Claimed::Tasks(tasks.collect::<Parsed<_>>()?))
}

fn read_task(value: Value, token: u64) -> Parsed<ClaimedTask> {
    let (id, payload, high, low, priority, attempt, due_ms, is_suspect) = parse(value)?;
    Ok(ClaimedTask {
        lease: LeaseId {
            task: String::into(id),
            token,
        },
        payload: String::into(payload),
        version: version(high, low),
        priority,
        attempt,
        due_ms,
        is_suspect,
    })
}

pub(super) fn read_counts(value: Value) -> Parsed<Counts> {
    let [waiting, due, leased, done, dead] = parse(value)?;
    Ok(Counts {
        waiting,
        due,
        leased,
        done,
        dead,
    })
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
    let (id, state, priority, due_ms, high, low, attempts, payload, last_error, until_ms) =
        parse::<(_, String, _, _, _, _, _, _, _, Option<u64>)>(value)?;
    Ok(Status {
        id,
        state: State::from_name(&state).ok_or("unknown state")?,
        version: version(high, low),
        priority,
        due: system_time(due_ms),
        attempts,
        payload,
        last_error,
        leased_until: until_ms.map(system_time),
        successor: None,
    })
}

fn version(high: u64, low: u64) -> u64 {
    high << 32 | low
}
