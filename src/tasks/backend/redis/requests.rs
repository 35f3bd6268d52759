//! Builds the rows of arguments that the scripts take.

use redis::{Cmd, ToRedisArgs};

use super::packed::{self, retention};
use super::script_run::{MAX_RUN_TASKS, Request};
use super::scripts::{self, Script};
use crate::tasks::backend::server::{Lane, Receipt, pack_failures};
use crate::tasks::backend::{Claim, LeaseId, MAX_PAGE_SCHEDULES, ScheduleQuery, ScheduleWrite};
use crate::tasks::model::{NewTask, Record, Suspects};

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
        is_alone: false,
        lane: Lane::Calls,
        is_urgent: false,
        receipt: None,
    }
}

/// A request about one lease, whose row starts with its id and token.
pub(super) fn lease_row(
    script: &'static Script,
    lease: &LeaseId,
    rest: impl ToRedisArgs,
) -> Request {
    Request {
        lane: Lane::Work,
        is_urgent: true,
        ..row(script, (&*lease.task, &lease.token.to_be_bytes()[..], rest))
    }
}

pub(super) fn claim_row(claim: Claim, lane: Lane, receipt: Receipt) -> Request {
    let Claim {
        limit,
        token,
        instance,
        policy,
        groups,
        suspects,
        rate_limit,
        schedule_floor_ms,
        stops_for_schedules,
    } = claim;
    let schedules = (schedule_floor_ms, stops_for_schedules);
    let rate_limit = rate_limit.map_or((0, 0), |limit| (limit.count, limit.window_us));
    let limit = limit.min(MAX_RUN_TASKS);
    let lease = (
        &token.to_be_bytes()[..],
        policy.lease_ms,
        policy.max_attempts,
        retention(policy.remember_ms),
        retention(policy.keep_dead_ms),
    );
    let groups = &packed::group_policy(groups)[..];
    let arguments = (
        limit,
        lease,
        suspects.name(),
        schedules,
        rate_limit,
        groups,
        &*instance,
    );
    let request = Request {
        tasks: limit,
        lane,
        receipt: Some(receipt),
        ..row(&scripts::CLAIM, arguments)
    };
    match suspects {
        Suspects::PassOver => alone(lane, request),
        _ => request,
    }
}

pub(super) fn add_rows(tasks: &[NewTask], remember_ms: u64) -> Request {
    let bytes = tasks
        .iter()
        .map(|task| task.payload.len() + task.headers.bytes())
        .sum();
    let mut arguments = Cmd::with_capacity(3 * tasks.len(), bytes + ROW_BYTES * tasks.len());
    for task in tasks {
        put_task(&mut arguments, task, remember_ms);
    }
    Request {
        arguments,
        rows: tasks.len(),
        tasks: tasks.len(),
        bytes,
        ..row(&scripts::ADD, NO_ARGUMENTS)
    }
}

/// As `lua/adding.lua` takes it.
fn put_task(arguments: &mut Cmd, task: &NewTask, remember_ms: u64) {
    let end = packed::record_end(task.version, &task.headers, &task.payload);
    let terms = &packed::terms(task, remember_ms)[..];
    arguments.arg(&task.id);
    match &task.group {
        Some(group) => arguments.arg([terms, group.as_bytes()].concat()),
        None => arguments.arg(terms),
    };
    arguments.arg(end);
}

pub(super) fn schedule_query(query: &ScheduleQuery) -> Request {
    let (script, most) = (&scripts::READ_SCHEDULES, MAX_PAGE_SCHEDULES);
    let request = match query {
        ScheduleQuery::Named(name) => row(script, (most, "named", name)),
        ScheduleQuery::After(name) => row(script, (most, "after", name)),
        ScheduleQuery::Due { after_ms, skip } => row(script, (most, "due", after_ms, skip)),
    };
    alone(Lane::Work, request)
}

pub(super) fn schedule_writes(writes: &[ScheduleWrite], remember_ms: u64) -> Request {
    let script = match writes.iter().all(|write| write.is_allowed_when_full) {
        true => &scripts::CHANGE_SCHEDULES,
        false => &scripts::WRITE_SCHEDULES,
    };
    let mut request = alone(Lane::Work, row(script, NO_ARGUMENTS));
    for write in writes {
        (request.arguments.arg(&write.name))
            .arg(write.expected.map(packed::revision).unwrap_or_default())
            .arg(write.new.as_ref().map(packed::schedule).unwrap_or_default())
            .arg((write.as_of_ms, write.tasks.len()));
        for task in &write.tasks {
            put_task(&mut request.arguments, task, remember_ms);
        }
    }
    request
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
                record.job.group.as_deref().unwrap_or_default(),
                record.job.keeps_turn,
            ))
            .arg(earlier.unwrap_or_default())
            .arg(pack_failures(&record.failures).unwrap_or_default());
    }
    Request {
        arguments,
        rows: records.len(),
        tasks: records.len(),
        bytes: records.iter().map(|(_, record)| record.bytes()).sum(),
        ..whole_queue(row(&scripts::IMPORT, NO_ARGUMENTS))
    }
}

/// A request that has a run of its script to itself, and may do a run's whole share of work.
pub(super) fn alone(lane: Lane, request: Request) -> Request {
    Request {
        tasks: MAX_RUN_TASKS,
        is_alone: true,
        lane,
        ..request
    }
}

pub(super) fn whole_queue(request: Request) -> Request {
    alone(Lane::Slow, request)
}

/// A request with no arguments that is usually quick, so that one round can make it for many queues.
pub(super) fn glance(lane: Lane, script: &'static Script) -> Request {
    Request {
        tasks: 2,
        ..alone(lane, row(script, NO_ARGUMENTS))
    }
}
