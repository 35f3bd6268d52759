//! A whole row of `duewheel.tasks` as JSON, in both directions.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::answers::read_text;
use super::failure::wrong_shape;
use crate::error::Error;
use crate::tasks::Status;
use crate::tasks::backend::server::{pack_failures, unpack_failures};
use crate::tasks::model::time::NEVER;
use crate::tasks::model::{ActiveLease, Ended, Headers, Holder, Job, Phase, Record};

/// For ever, as a length that can be added to any time.
const FOR_EVER_MS: u64 = 1 << 52;

/// The array that `duewheel.status` gives.
#[derive(Deserialize)]
struct Row {
    now_ms: u64,
    state: String,
    job: JobColumns,
    at_ms: u64,
    ended_ms: Option<u64>,
    max_attempts: Option<u32>,
    remember_ms: Option<u64>,
    keep_dead_ms: Option<u64>,
    successor: Option<JobColumns>,
    earlier: Option<JobColumns>,
    earlier_ended_ms: Option<u64>,
    earlier_forget_ms: Option<u64>,
    expiries: u8,
    keeps_turn: bool,
    claimed_ms: Option<u64>,
    instance_in_hex: Option<String>,
    failures_in_hex: Option<String>,
}

/// The array that `duewheel.describe` gives.
#[derive(Deserialize)]
struct JobColumns {
    version: u64,
    priority: u8,
    due_ms: u64,
    arrival: u64,
    attempts: u32,
    fell_due: bool,
    payload: Option<String>,
    headers: Option<String>,
    error_in_hex: Option<String>,
    group_in_hex: Option<String>,
}

pub(super) fn retention_ms(length_ms: u64) -> i64 {
    length_ms.min(FOR_EVER_MS).cast_signed()
}

/// A retention or its end, as the model has it.
fn read_retention(ms: u64) -> u64 {
    if ms >= FOR_EVER_MS { NEVER } else { ms }
}

pub(super) fn read_status(id: &str, json: &str) -> Result<Option<Status>, Error> {
    Ok(read_record(json)?.map(|(record, now_ms)| record.status(id, now_ms)))
}

/// With the time at which it was read. `None` for a free id.
pub(super) fn read_record(json: &str) -> Result<Option<(Record, u64)>, Error> {
    let row: Option<Row> = serde_json::from_str(json).map_err(|_| wrong_shape())?;
    row.map(|row| row.into_record().ok_or_else(wrong_shape))
        .transpose()
}

pub(super) fn read_headers(json: Option<&str>) -> Option<Headers> {
    json.map_or(Some(Headers::default()), |json| {
        Headers::from_json(json.as_bytes()).ok()
    })
}

impl Row {
    fn into_record(self) -> Option<(Record, u64)> {
        let ended = |at_ms: Option<u64>, forget_ms| {
            Some(Ended {
                at_ms: at_ms?,
                forget_ms: read_retention(forget_ms),
            })
        };
        let phase = match &*self.state {
            "waiting" => Phase::Waiting,
            "leased" => Phase::Leased(Box::new(ActiveLease {
                // Only its holder is told a lease's token, and only the server needs its start.
                token: 0,
                since_ms: 0,
                holder: (read_hex(self.instance_in_hex)?.zip(self.claimed_ms)).map(
                    |(instance, claimed_ms)| Holder {
                        instance: instance.into(),
                        claimed_ms,
                    },
                ),
                until_ms: self.at_ms,
                max_attempts: self.max_attempts?,
                remember_ms: read_retention(self.remember_ms?),
                keep_dead_ms: read_retention(self.keep_dead_ms?),
                successor: match self.successor {
                    Some(successor) => Some(successor.into_job()?),
                    None => None,
                },
            })),
            "done" => Phase::Done(ended(self.ended_ms, self.at_ms)?),
            "dead" => Phase::Dead(ended(self.ended_ms, self.at_ms)?),
            _ => return None,
        };
        let mut record = Record::new(self.job.into_job()?, phase);
        record.job.expiries = self.expiries;
        record.job.keeps_turn = self.keeps_turn;
        let failures = self.failures_in_hex.map(hex::decode).transpose().ok()?;
        record.failures = unpack_failures(failures.as_deref())?;
        if let Some(earlier) = self.earlier {
            let done = Phase::Done(ended(self.earlier_ended_ms, self.earlier_forget_ms?)?);
            record.earlier = Some(Box::new(Record::new(earlier.into_job()?, done)));
        }
        Some((record, self.now_ms))
    }
}

/// `None` if it is damaged.
fn read_hex(in_hex: Option<String>) -> Option<Option<String>> {
    match in_hex {
        Some(in_hex) => read_text(hex::decode(in_hex).ok()?).ok().map(Some),
        None => Some(None),
    }
}

impl JobColumns {
    fn into_job(self) -> Option<Job> {
        Some(Job {
            group: read_hex(self.group_in_hex)?.map(Arc::from),
            keeps_turn: false,
            payload: self.payload.map(Arc::from),
            headers: read_headers(self.headers.as_deref())?,
            version: self.version,
            due_ms: self.due_ms,
            arrival: self.arrival,
            attempts: self.attempts,
            expiries: 0,
            priority: self.priority,
            fell_due: self.fell_due,
            error: read_hex(self.error_in_hex)?.map(Arc::new),
        })
    }
}

/// For `duewheel.import`, with the table's own column names. The record is not leased.
pub(super) fn to_json(id: &str, record: &Record) -> Value {
    let forget_ms = |ended: Ended| ended.forget_ms.min(ended.at_ms + FOR_EVER_MS);
    let mut row = job_to_json(&record.job);
    row["id"] = bytea(id).into();
    row["state"] = match record.phase {
        Phase::Done(_) => "done".into(),
        Phase::Dead(_) => "dead".into(),
        Phase::Waiting | Phase::Leased(_) => "waiting".into(),
    };
    row["at_ms"] = record.ended().map_or(record.job.due_ms, forget_ms).into();
    row["expiries"] = record.job.expiries.into();
    row["failures"] = pack_failures(&record.failures).map(bytea).into();
    row["keeps_turn"] = record.job.keeps_turn.into();
    row["ended_ms"] = record.ended().map(|ended| ended.at_ms).into();
    if let Some(earlier) = &record.earlier {
        row["earlier"] = job_to_json(&earlier.job);
        row["earlier_ended_ms"] = earlier.ended().map(|ended| ended.at_ms).into();
        row["earlier_forget_ms"] = earlier.ended().map(forget_ms).into();
    }
    row
}

fn job_to_json(job: &Job) -> Value {
    json!({
        "version": job.version,
        "priority": job.priority,
        "due_ms": job.due_ms,
        "arrival": job.arrival,
        "attempts": job.attempts.min(i32::MAX.cast_unsigned()),
        "fell_due": job.fell_due,
        "payload": job.payload.as_deref(),
        "headers": job.headers.to_json(),
        "error": job.error.as_deref().map(bytea),
        "group_name": job.group.as_deref().map(bytea),
    })
}

pub(super) fn bytea(bytes: impl AsRef<[u8]>) -> String {
    format!("\\x{}", hex::encode(bytes))
}
