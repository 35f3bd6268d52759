//! Reads the scripts' results. The head of each script's file describes them.

use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, ParsingError, Value};

use super::packed;
use crate::Cancel;
use crate::error::{Error, Kind};
use crate::tasks::backend::server::unpack_failures;
use crate::tasks::backend::{
    BulkStep, Claimed, Event, Exported, LeaseId, Listed, QueueInfo, Removed, SchedulePage,
    WorkerReport,
};
use crate::tasks::model::time::{floor_millis, system_time};
use crate::tasks::model::{
    ActiveLease, Cancelling, Edited, Ended, Headers, Holder, Job, Phase, Record, Transition,
};
use crate::tasks::{Added, Backlog, Counts, Page, Stats, Status};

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

/// `payload` is the one that the task had to have.
pub(super) fn read_cancel(value: Value, payload: Arc<str>) -> Parsed<Cancelling> {
    Ok(match value {
        Value::Int(0) => Cancelling::Answered(Cancel::TooLate),
        Value::Int(1) => Cancelling::Answered(Cancel::NotFound),
        Value::Int(_) => Cancelling::Answered(Cancel::Cancelled(payload)),
        body => Cancelling::Kept(read_body(&parse::<Vec<u8>>(body)?)?.1),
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
    let Some([wait_micros, stopped_for, suspects, tasks @ ..]) = value.as_sequence() else {
        return Err("not a claim".into());
    };
    match (tasks, u8::from_redis_value_ref(stopped_for)?) {
        ([], 1) => return Ok(Claimed::SuspectIsNext),
        ([], 2) => return Ok(Claimed::ScheduleIsDue),
        _ => {}
    }
    if tasks.is_empty() {
        let wait =
            Option::from_redis_value_ref(wait_micros)?.map_or(Duration::MAX, Duration::from_micros);
        return Ok(Claimed::Nothing { wait });
    }
    let suspects = Vec::<usize>::from_redis_value_ref(suspects)?;
    let read_task = |(place, pair): (usize, &[Value])| {
        let [id, Value::BulkString(record)] = pair else {
            return None;
        };
        let (task, group) = match id.as_sequence() {
            Some([id, group]) => (read_text(id)?, Some(read_text(group)?)),
            _ => (read_text(id)?, None),
        };
        packed::claimed(
            LeaseId {
                task,
                token,
                place: None,
            },
            group,
            record,
            suspects.contains(&place),
        )
    };
    let tasks: Option<_> = tasks.chunks(2).enumerate().map(read_task).collect();
    Ok(Claimed::Tasks(tasks.ok_or("not a task")?))
}

fn read_text(value: &Value) -> Option<Arc<str>> {
    match value {
        Value::BulkString(text) => Some(str::from_utf8(text).ok()?.into()),
        _ => None,
    }
}

pub(super) fn read_removed(value: Value) -> Parsed<Removed> {
    let (count, has_more) = parse(value)?;
    Ok(Removed { count, has_more })
}

pub(super) fn read_stats(value: Value) -> Parsed<Stats> {
    let (counts, paused, copying, lag_ms, next_due_ms): (Value, _, _, _, Option<u64>) =
        parse(value)?;
    Ok(Stats {
        counts: Counts::from_array(parse(counts)?),
        estimated: false,
        paused,
        copying,
        lag: Duration::from_millis(lag_ms),
        next_due: next_due_ms.map(system_time),
    })
}

pub(super) fn read_info(value: Value) -> Parsed<QueueInfo> {
    let (is_listed, is_paused, copy_marker, last_arrival) = parse(value)?;
    Ok(QueueInfo {
        is_listed,
        is_paused,
        copy_marker,
        last_arrival,
    })
}

/// `None` for a malformed cursor.
pub(super) fn read_bulk_step(value: Value) -> Parsed<Option<BulkStep>> {
    if value == Value::Int(0) {
        return Ok(None);
    }
    let (count, next, scanned, restart) = parse(value)?;
    Ok(Some(BulkStep {
        count,
        scanned,
        next,
        restart,
    }))
}

pub(super) fn read_backlogs(value: Value) -> Parsed<Vec<Backlog>> {
    let read = |pair| parse(pair).map(|(group, due)| Backlog { group, due });
    parse::<Vec<Value>>(value)?.into_iter().map(read).collect()
}

pub(super) fn read_worker_reports(value: Value) -> Parsed<Vec<WorkerReport>> {
    let read = |row| {
        parse(row).map(|(reporter, seen_ms, json)| WorkerReport {
            reporter,
            seen_ms,
            json,
        })
    };
    parse::<Vec<Value>>(value)?.into_iter().map(read).collect()
}

/// Also gives the names whose records are lost.
pub(super) fn read_schedules(value: Value) -> Parsed<(SchedulePage, Vec<String>)> {
    let (now_us, written_ms, has_more, Value::Array(pairs)) = parse(value)? else {
        return Err("not schedules".into());
    };
    let now = Duration::from_micros(now_us);
    let (mut page, mut lost) = (
        SchedulePage {
            schedules: Vec::new(),
            has_more,
            now,
            written_ms,
        },
        Vec::new(),
    );
    for pair in pairs {
        match parse::<(String, Option<Vec<u8>>)>(pair)? {
            (name, Some(record)) => page
                .schedules
                .push(packed::read_schedule(name, &record).ok_or("not a schedule")?),
            (name, None) => lost.push(name),
        }
    }
    Ok((page, lost))
}

pub(super) fn read_exported(value: Value) -> Parsed<Exported> {
    let [cursor, described] = parse(value)?;
    let next = parse(cursor)?;
    Ok(Exported {
        next,
        ..read_described(described)?
    })
}

pub(super) fn read_page(value: Value) -> Parsed<Listed> {
    let [cursor, described, scanned] = parse(value)?;
    let page = Page {
        tasks: statuses(&read_described(described)?).collect(),
        next: parse(cursor)?,
    };
    Ok(Listed {
        page,
        scanned: parse(scanned)?,
    })
}

pub(super) fn read_status(value: Value) -> Parsed<Option<Status>> {
    Ok(statuses(&read_described(value)?).next())
}

fn statuses(described: &Exported) -> impl Iterator<Item = Status> {
    let now_ms = floor_millis(described.now);
    (described.records.iter()).map(move |(id, record)| record.status(id, now_ms))
}

/// Reads what `describe_all` in `lua/views.lua` gives.
fn read_described(value: Value) -> Parsed<Exported> {
    let [now_us, Value::Array(pairs)] = parse::<[Value; 2]>(value)? else {
        return Err("not descriptions".into());
    };
    let read_pair = |pair| {
        let [id, record] = parse(pair)?;
        Ok((parse(id)?, read_record(record)?))
    };
    Ok(Exported {
        records: pairs.into_iter().map(read_pair).collect::<Parsed<_>>()?,
        now: Duration::from_micros(parse(now_us)?),
        next: None,
    })
}

fn read_record(value: Value) -> Parsed<Record> {
    let [state, job, phase, successor, earlier, instance, failures] = parse(value)?;
    let optional = |value| parse::<Option<Value>>(value)?.map(read_record).transpose();
    let ended = |at_ms, forget_ms| Ended {
        at_ms,
        forget_ms: packed::read_retention(forget_ms),
    };
    let phase = match (parse(state)?, &parse::<Vec<u64>>(phase)?[..]) {
        (packed::IS_WAITING, []) => Phase::Waiting,
        (
            packed::IS_LEASED,
            &[
                until_ms,
                max_attempts,
                remember_ms,
                keep_dead_ms,
                claimed_ms,
            ],
        ) => {
            Phase::Leased(Box::new(ActiveLease {
                // Only its holder is told a lease's token, and only the server needs its start.
                token: 0,
                since_ms: 0,
                holder: parse::<Option<String>>(instance)?.map(|instance| Holder {
                    instance: instance.into(),
                    claimed_ms,
                }),
                until_ms,
                max_attempts: max_attempts as u32,
                remember_ms: packed::read_retention(remember_ms),
                keep_dead_ms: packed::read_retention(keep_dead_ms),
                successor: optional(successor)?.map(|record| record.job),
            }))
        }
        (packed::IS_DONE, &[at_ms, forget_ms]) => Phase::Done(ended(at_ms, forget_ms)),
        (packed::IS_DEAD, &[at_ms, forget_ms]) => Phase::Dead(ended(at_ms, forget_ms)),
        _ => return Err("unknown state".into()),
    };
    Ok(Record {
        job: read_job(job)?,
        phase,
        earlier: optional(earlier)?.map(Box::new),
        failures: unpack_failures(parse::<Option<Vec<u8>>>(failures)?.as_deref())
            .ok_or("not failures")?,
    })
}

fn read_job(value: Value) -> Parsed<Job> {
    let (
        arrival,
        priority,
        due_ms,
        version,
        attempts,
        fell_due,
        body,
        error,
        expiries,
        group,
        keeps_turn,
    ) = parse::<(
        _,
        _,
        _,
        Vec<u8>,
        _,
        _,
        Option<Vec<u8>>,
        Option<String>,
        _,
        Option<String>,
        _,
    )>(value)?;
    let (headers, payload) = body.as_deref().map(read_body).transpose()?.unzip();
    Ok(Job {
        group: group.map(Arc::from),
        keeps_turn,
        payload,
        headers: headers.unwrap_or_default(),
        version: packed::number(&version),
        due_ms,
        arrival,
        attempts,
        expiries,
        priority,
        fell_due,
        error: error.map(Arc::new),
    })
}

fn read_body(body: &[u8]) -> Parsed<(Headers, Arc<str>)> {
    Ok(packed::read_body(body).ok_or("not a body")?)
}
