//! The column `details`: all of a record that has no column of its own, as JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rows::{DEAD, DONE, LEASED};
use crate::tasks::Failure;
use crate::tasks::model::time::NEVER;
use crate::tasks::model::{ActiveLease, Ended, Headers, Holder, Job, Phase, Record};

/// Where a large payload is.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Parts {
    pub first: i64,
    pub last: i64,
    pub checksum: u32,
}

/// The token, since when, and the `max_attempts`, `remember_ms` and `keep_dead_ms` of its claim. Without names
/// it is short, so that a claim seldom makes a row outgrow its page.
type Lease = (u64, u64, u32, u64, Option<u64>);

/// A field that has its default is left out, so a new task's details are `{}`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Details {
    #[serde(skip_serializing_if = "is_default")]
    version: u64,
    #[serde(skip_serializing_if = "is_default")]
    priority: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    due_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    attempts: u32,
    #[serde(skip_serializing_if = "is_default")]
    expiries: u8,
    #[serde(skip_serializing_if = "is_default")]
    fell_due: bool,
    #[serde(skip_serializing_if = "is_default")]
    keeps_turn: bool,
    #[serde(skip_serializing_if = "is_default")]
    headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lease: Option<Lease>,
    /// The instance, and when it claimed.
    #[serde(skip_serializing_if = "Option::is_none")]
    holder: Option<(String, u64)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    failures: Vec<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ended_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts: Option<Parts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    successor: Option<Box<Version>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    earlier: Option<Box<Version>>,
}

/// Another version of the task, with what would be its columns.
#[derive(Serialize, Deserialize)]
struct Version {
    at_ms: u64,
    arrival: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
    details: Details,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Details {
    pub fn of(record: &Record) -> Self {
        let mut details = Self::of_job(&record.job, &record.phase);
        let version = |job: &Job, phase: &Phase| {
            Box::new(Version {
                at_ms: next_change_ms(job, phase),
                arrival: job.arrival,
                payload: job.payload.as_deref().map(str::to_owned),
                group: job.group.as_deref().map(str::to_owned),
                details: Self::of_job(job, phase),
            })
        };
        details.failures = record.failures.as_slice().to_vec();
        details.successor = record.successor().map(|job| version(job, &Phase::Waiting));
        details.earlier = (record.earlier.as_ref()).map(|done| version(&done.job, &done.phase));
        details
    }

    fn of_job(job: &Job, phase: &Phase) -> Self {
        let mut details = Self {
            version: job.version,
            priority: job.priority,
            due_ms: (*phase != Phase::Waiting).then_some(job.due_ms),
            attempts: job.attempts,
            expiries: job.expiries,
            fell_due: job.fell_due,
            keeps_turn: job.keeps_turn,
            headers: job.headers.to_map(),
            error: job.error.as_deref().cloned(),
            ..Self::default()
        };
        match phase {
            Phase::Waiting => {}
            Phase::Leased(lease) => {
                details.holder = (lease.holder.as_ref())
                    .map(|holder| (holder.instance.to_string(), holder.claimed_ms));
                details.lease = Some((
                    lease.token,
                    lease.since_ms,
                    lease.max_attempts,
                    lease.remember_ms,
                    Some(lease.keep_dead_ms).filter(|&ms| ms != u64::MAX),
                ));
            }
            Phase::Done(ended) | Phase::Dead(ended) => details.ended_ms = Some(ended.at_ms),
        }
        details
    }

    /// `None` if the details do not fit the lane.
    pub fn into_record(
        self,
        lane: i64,
        at_ms: u64,
        arrival: u64,
        [payload, group]: [Option<Arc<str>>; 2],
    ) -> Option<Record> {
        let read = |version: Box<Version>, lane| {
            let texts = [version.payload, version.group].map(|text| text.map(Arc::from));
            (version.details).into_record(lane, version.at_ms, version.arrival, texts)
        };
        let ended = self.ended_ms.map(|ended_ms| Ended {
            at_ms: ended_ms,
            forget_ms: if at_ms < Ended::FOR_EVER_MS {
                at_ms
            } else {
                NEVER
            },
        });
        let phase = match lane {
            LEASED => {
                let (token, since_ms, max_attempts, remember_ms, keep_dead_ms) = self.lease?;
                let successor = self.successor.and_then(|version| read(version, 0));
                Phase::Leased(Box::new(ActiveLease {
                    token,
                    holder: self.holder.map(|(instance, claimed_ms)| Holder {
                        instance: instance.into(),
                        claimed_ms,
                    }),
                    since_ms,
                    until_ms: at_ms,
                    max_attempts,
                    remember_ms,
                    keep_dead_ms: keep_dead_ms.unwrap_or(u64::MAX),
                    successor: successor.map(|record| record.job),
                }))
            }
            DONE => Phase::Done(ended?),
            DEAD => Phase::Dead(ended?),
            _ => Phase::Waiting,
        };
        let job = Job {
            payload,
            group,
            keeps_turn: self.keeps_turn,
            headers: Headers::new(self.headers),
            version: self.version,
            due_ms: self.due_ms.unwrap_or(at_ms),
            arrival,
            attempts: self.attempts,
            expiries: self.expiries,
            priority: self.priority,
            fell_due: self.fell_due,
            error: self.error.map(Arc::new),
        };
        let earlier = self.earlier.and_then(|version| read(version, DONE));
        Some(Record {
            job,
            phase,
            earlier: earlier.map(Box::new),
            failures: self.failures.into(),
        })
    }
}

/// When time alone next changes its state.
pub(super) fn next_change_ms(job: &Job, phase: &Phase) -> u64 {
    match phase {
        Phase::Waiting => job.due_ms,
        Phase::Leased(lease) => lease.until_ms,
        Phase::Done(ended) | Phase::Dead(ended) => ended.order_ms(),
    }
}
