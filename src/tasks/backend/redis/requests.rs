//! Builds the rows of arguments that the scripts take.

use redis::{Cmd, ToRedisArgs};

use super::packed;
use super::script_run::{MAX_RUN_TASKS, Request, Route};
use super::scripts::{self, Script};
use crate::tasks::backend::{Caller, LeaseId, MAX_PAGE_SCHEDULES, ScheduleQuery, ScheduleWrite};
use crate::tasks::model::{NewTask, Policy, Record};

/// Enough for most rows, so that their buffers need not grow.
const ROW_BYTES: usize = 96;
pub(super) const NO_ARGUMENTS: Option<u8> = None;

/// A request of one row, about one task.
pub(super) fn row(script: &'static Script, row: impl ToRedisArgs) -> Request {
    let mut arguments = Cmd::with_capacity(6, ROW_BYTES);
    arguments.arg(row);
    Request {
        script,
        arguments,
        rows: 1,
        tasks: 1,
        bytes: 0,
        route: Route::Normal,
    }
}

/// A request about one lease, whose row starts with its id and token.
pub(super) fn lease_row(
    script: &'static Script,
    lease: &LeaseId,
    rest: impl ToRedisArgs,
) -> Request {
    Request {
        route: Route::Urgent,
        ..row(script, (&*lease.task, &lease.token.to_be_bytes()[..], rest))
    }
}

pub(super) fn add_rows(tasks: &[NewTask], policy: Policy) -> Request {
    let bytes = tasks
        .iter()
        .map(|task| task.payload.len() + task.headers.bytes())
        .sum();
    let mut arguments = Cmd::with_capacity(3 * tasks.len(), bytes + ROW_BYTES * tasks.len());
    for task in tasks {
        put_task(&mut arguments, task, policy);
    }
    Request {
        script: &scripts::ADD,
        arguments,
        rows: tasks.len(),
        tasks: tasks.len(),
        bytes,
        route: Route::Normal,
    }
}

/// As `lua/adding.lua` takes it.
fn put_task(arguments: &mut Cmd, task: &NewTask, policy: Policy) {
    let end = packed::record_end(task.version, &task.headers, &task.payload);
    arguments
        .arg(&task.id)
        .arg(&packed::terms(task, policy)[..])
        .arg(end);
}

pub(super) fn schedule_query(query: &ScheduleQuery, caller: Caller) -> Request {
    let (script, most) = (&scripts::READ_SCHEDULES, MAX_PAGE_SCHEDULES);
    let request = match query {
        ScheduleQuery::Named(name) => row(script, (most, "named", name)),
        ScheduleQuery::After(name) => row(script, (most, "after", name)),
        ScheduleQuery::Due { after_ms, skip } => row(script, (most, "due", after_ms, skip)),
    };
    made_by(caller, alone(request))
}

pub(super) fn schedule_writes(writes: &[ScheduleWrite], policy: Policy, caller: Caller) -> Request {
    let script = match writes.iter().all(|write| write.is_allowed_when_full) {
        true => &scripts::CHANGE_SCHEDULES,
        false => &scripts::WRITE_SCHEDULES,
    };
    let mut request = alone(row(script, NO_ARGUMENTS));
    for write in writes {
        (request.arguments.arg(&write.name))
            .arg(write.expected.map(packed::revision).unwrap_or_default())
            .arg(write.new.as_ref().map(packed::schedule).unwrap_or_default())
            .arg((write.as_of_ms, write.tasks.len()));
        for task in &write.tasks {
            put_task(&mut request.arguments, task, policy);
        }
    }
    made_by(caller, request)
}

fn made_by(caller: Caller, request: Request) -> Request {
    match caller {
        Caller::User => request,
        Caller::Background => for_heartbeat(request),
    }
}

pub(super) fn import_rows(records: &[(String, Record)]) -> Request {
    let mut arguments = Cmd::new();
    for (id, record) in records {
        let error = record.job.error.as_deref().map(String::as_str);
        let earlier = record.earlier.as_deref().map(packed::plain_record);
        arguments
            .arg(id)
            .arg(packed::plain_record(record))
            .arg((
                record.job.fell_due,
                error.is_some(),
                error.unwrap_or_default(),
                record.job.expiries,
            ))
            .arg(earlier.unwrap_or_default());
    }
    Request {
        script: &scripts::IMPORT,
        arguments,
        rows: records.len(),
        tasks: records.len(),
        bytes: records.iter().map(|(_, record)| record.job.bytes()).sum(),
        route: Route::Normal,
    }
}

pub(super) fn for_heartbeat(request: Request) -> Request {
    Request {
        route: Route::Heartbeat,
        ..request
    }
}

/// A request that has a run of its script to itself.
pub(super) fn alone(request: Request) -> Request {
    Request {
        tasks: MAX_RUN_TASKS,
        ..request
    }
}
