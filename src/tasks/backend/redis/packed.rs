//! The parts of a record that the client packs and unpacks, which spares the server's one thread.
//! `lua/layout.lua` describes the layout. Numbers are big-endian.

use std::sync::Arc;

use crate::tasks::OnDuplicate;
use crate::tasks::backend::{ClaimedTask, LeaseId, StoredSchedule};
use crate::tasks::model::time::{NEVER, When};
use crate::tasks::model::{Ended, GroupPolicy, Headers, NewTask, Phase, Record};

/// For ever, as a length that still fits in six bytes once the time is added: 4,000 years.
const FOR_EVER_MS: u64 = 1 << 47;

/// An import spreads the ends of retentions that are for ever over this long. All the done tasks of an
/// upgraded SQLite file ended at one time, and a page of done tasks reads every id that shares its score.
const SPREAD_MS: u64 = 1 << 20;

/// The first byte of a record.
pub(super) const IS_WAITING: u8 = 1;
pub(super) const IS_LEASED: u8 = 2;
pub(super) const IS_DONE: u8 = 3;
pub(super) const IS_DEAD: u8 = 4;

/// Stands before and after the headers in a body. JSON never holds this byte.
const HEADERS_MARK: &str = "\0";

pub(super) fn retention(length_ms: u64) -> u64 {
    length_ms.min(FOR_EVER_MS)
}

/// A retention or its end, as the model has it.
pub(super) fn read_retention(ms: u64) -> u64 {
    if ms >= FOR_EVER_MS { NEVER } else { ms }
}

/// 1 for a delay or 0 for a time, and its microseconds, rounded up so that nothing is early.
pub(super) fn time(when: When) -> (u8, u64) {
    let (is_delay, time) = match when {
        When::After(delay) => (1, delay),
        When::At(time) => (0, time),
    };
    (is_delay, time.as_nanos().div_ceil(1_000) as u64)
}

/// `TERMS` in `lua/adding.lua`.
pub(super) fn terms(task: &NewTask, remember_ms: u64) -> [u8; 16] {
    let (is_delay, micros) = time(task.when);
    let rule: u64 = match task.on_duplicate {
        OnDuplicate::KeepFirst => 0,
        OnDuplicate::Replace => 1,
        OnDuplicate::KeepBest => 2,
        OnDuplicate::Supersede => 3,
    };
    let first = u64::from(is_delay) << 56 | micros;
    let second = u64::from(task.priority) << 56 | rule << 48 | retention(remember_ms);
    (u128::from(first) << 64 | u128::from(second)).to_be_bytes()
}

/// `POLICY` in `lua/groups.lua`.
pub(super) fn group_policy(policy: GroupPolicy) -> [u8; 16] {
    let (count, window_ms) = policy.rate_limit.unwrap_or_default();
    let first = u64::from(policy.concurrency) << 32 | u64::from(count);
    let second = u64::from(policy.is_ordered) << 56 | window_ms;
    (u128::from(first) << 64 | u128::from(second)).to_be_bytes()
}

/// The end of a waiting record: its version, no extras, and its body.
pub(super) fn record_end(version: u64, headers: &Headers, payload: &str) -> Vec<u8> {
    let headers = headers
        .to_json()
        .map(|json| [HEADERS_MARK, &json, HEADERS_MARK].concat());
    let headers = headers.as_deref().unwrap_or_default().as_bytes();
    [
        &version.to_be_bytes()[..],
        &[0; 4],
        headers,
        payload.as_bytes(),
    ]
    .concat()
}

pub(super) fn read_body(body: &[u8]) -> Option<(Headers, Arc<str>)> {
    let body = str::from_utf8(body).ok()?;
    let Some(rest) = body.strip_prefix(HEADERS_MARK) else {
        return Some((Headers::default(), body.into()));
    };
    let (headers, payload) = rest.split_once(HEADERS_MARK)?;
    Some((Headers::from_json(headers.as_bytes()).ok()?, payload.into()))
}

/// A record that is not leased, without its extras.
pub(super) fn plain_record(Record { job, phase, .. }: &Record) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut put = |fields: &[(usize, u64)]| {
        for (bytes, number) in fields {
            packed.extend(&number.to_be_bytes()[8 - bytes..]);
        }
    };
    let ending = |state: u8, Ended { at_ms, forget_ms }| {
        let spread_ms = if state == IS_DONE {
            job.arrival % SPREAD_MS
        } else {
            0
        };
        let forget_ms = forget_ms.min(at_ms + FOR_EVER_MS + spread_ms);
        [(1, state.into()), (6, forget_ms), (7, at_ms * 1_000)]
    };
    let order = [
        (1, job.priority.into()),
        (6, job.due_ms),
        (4, job.attempts.into()),
    ];
    match *phase {
        Phase::Done(ended) => {
            put(&ending(IS_DONE, ended));
            put(&[(5, 0)]);
            put(&order);
            put(&[(8, job.version)]);
            if let Some(group) = &job.group {
                put(&[(7, 0), (2, group.len() as u64)]);
                packed.extend(group.as_bytes());
            }
            return packed;
        }
        Phase::Dead(ended) => put(&ending(IS_DEAD, ended)),
        Phase::Waiting | Phase::Leased(_) => {}
    }
    put(&[(1, IS_WAITING.into()), (7, job.arrival)]);
    put(&order);
    let payload = job.payload.as_deref().unwrap_or_default();
    packed.extend(record_end(job.version, &job.headers, payload));
    packed
}

pub(super) fn number(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Reads the waiting record of a task that has just been claimed.
pub(super) fn claimed(
    lease: LeaseId,
    group: Option<Arc<str>>,
    mut record: &[u8],
    is_suspect: bool,
) -> Option<ClaimedTask> {
    let fields = [1, 7, 1, 6, 4, 8, 4].map(|bytes| record.split_off(..bytes).map(number));
    let [
        _state,
        _arrival,
        priority,
        due_ms,
        attempts,
        version,
        extras_length,
    ] = fields;
    let (headers, payload) = read_body(record.get(extras_length? as usize..)?)?;
    Some(ClaimedTask {
        lease,
        group,
        payload,
        headers,
        version: version?,
        priority: priority? as u8,
        attempt: (attempts? as u32).saturating_add(1),
        due_ms: due_ms?,
        is_suspect,
    })
}

pub(super) fn revision(revision: u64) -> Vec<u8> {
    revision.to_be_bytes()[1..].to_vec()
}

/// Its revision in 7 bytes, its next and last times in 6 each, and its definition. No last time is zero.
pub(super) fn schedule(stored: &StoredSchedule) -> Vec<u8> {
    let [next, last] = [stored.next_ms, stored.last_ms.unwrap_or(0)].map(u64::to_be_bytes);
    [
        &revision(stored.revision),
        &next[2..],
        &last[2..],
        stored.definition.as_bytes(),
    ]
    .concat()
}

pub(super) fn read_schedule(name: String, mut record: &[u8]) -> Option<StoredSchedule> {
    let [revision, next_ms, last_ms] = [7, 6, 6].map(|bytes| record.split_off(..bytes).map(number));
    Some(StoredSchedule {
        name,
        revision: revision?,
        next_ms: next_ms?,
        last_ms: last_ms.filter(|&ms| ms > 0),
        definition: str::from_utf8(record).ok()?.into(),
    })
}
