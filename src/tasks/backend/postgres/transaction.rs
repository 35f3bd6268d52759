//! The calls that go through the user's own connection. Every argument is sent as text, and names
//! and ids in hex, since text cannot hold a NUL.

use std::sync::Arc;
use std::time::Duration;

use super::answers;
use super::batch::{at_and_after, rule_name};
use super::failure::explain;
use super::records::{read_status, retention_ms};
use crate::error::{Error, Kind};
use crate::postgres::Executor;
use crate::tasks::backend::{Decodable, LeaseId};
use crate::tasks::model::{Cancelling, Edited, NewTask, Policy};
use crate::tasks::{Added, Status};

const ADD: &str = "select duewheel.add_checked(pg_catalog.decode($2::text, 'hex'), \
    pg_catalog.decode($3::text, 'hex'), $4::text, nullif($5::text, '')::bigint, \
    nullif($6::text, '')::bigint, $7::text::smallint, $8::text::numeric, $9::text, $10::text::bigint, \
    nullif($11::text, ''), $1::text)";
const CHANGE: &str = "select duewheel.change($1::text, $4::text, pg_catalog.decode($2::text, 'hex'), \
    pg_catalog.decode($3::text, 'hex'), $5::text::bigint, $6::text)";
const ACK: &str = "select duewheel.ack(pg_catalog.decode($2::text, 'hex'), \
    pg_catalog.decode($3::text, 'hex'), $4::text::bigint, $1::text)";

/// The queue that a call is for.
pub struct Target<'a> {
    pub store_id: Arc<str>,
    pub queue: &'a str,
}

/// `$1` is the store, `$2` the queue, `$3` the id, and `rest` follows.
async fn query(
    executor: &mut impl Executor,
    sql: &'static str,
    target: &Target<'_>,
    id: &str,
    rest: &[&str],
) -> Result<String, Error> {
    let (queue, id) = (hex::encode(target.queue), hex::encode(id));
    let arguments = [&[&*target.store_id, &*queue, &*id], rest].concat();
    let elsewhere = "the transaction is on another database than the store";
    match executor.query_text(sql, &arguments).await {
        Ok(answer) if answer == "other_store" => Err(Kind::InvalidInput.error(elsewhere)),
        Ok(answer) => answers::refuse_if_copying(&answer).map(|()| answer),
        // That database has no schema duewheel, or an older one.
        Err(cause) if matches!(cause.sqlstate(), Some("3F000" | "42883")) => {
            Err(Kind::InvalidInput.because(elsewhere, cause))
        }
        Err(cause) => Err(explain("PostgreSQL", cause)),
    }
}

pub async fn add(
    executor: &mut impl Executor,
    target: &Target<'_>,
    task: &NewTask,
    policy: Policy,
) -> Result<Added, Error> {
    let text = |micros: Option<i64>| micros.map_or_else(String::new, |micros| micros.to_string());
    let (at, after) = at_and_after(task.when);
    let rest = [
        &*task.payload,
        &text(at),
        &text(after),
        &task.priority.to_string(),
        &task.version.to_string(),
        rule_name(task.on_duplicate),
        &retention_ms(policy.remember_ms).to_string(),
        &task.headers.to_json().unwrap_or_default(),
    ];
    answers::read_added(&query(executor, ADD, target, &task.id, &rest).await?)
}

pub async fn cancel(
    executor: &mut impl Executor,
    target: &Target<'_>,
    id: &str,
    Decodable { known, .. }: Decodable,
) -> Result<Cancelling, Error> {
    let payload = known.unwrap_or_default();
    let answer = query(executor, CHANGE, target, id, &["cancel", "0", &payload]).await?;
    answers::read_cancel(&answer, payload)
}

pub async fn postpone(
    executor: &mut impl Executor,
    target: &Target<'_>,
    id: &str,
    by_ms: u64,
) -> Result<Edited, Error> {
    let by_us = (by_ms * 1_000).to_string();
    answers::read_edited(&query(executor, CHANGE, target, id, &["postpone", &by_us, ""]).await?)
}

pub async fn reschedule(
    executor: &mut impl Executor,
    target: &Target<'_>,
    id: &str,
    delay: Duration,
) -> Result<bool, Error> {
    let after_us = delay.as_nanos().div_ceil(1_000).to_string();
    let answer = query(executor, CHANGE, target, id, &["reschedule", &after_us, ""]).await?;
    answers::read_accepted(&answer)
}

pub async fn remove(
    executor: &mut impl Executor,
    target: &Target<'_>,
    id: &str,
) -> Result<Option<Status>, Error> {
    read_status(
        id,
        &query(executor, CHANGE, target, id, &["remove", "0", ""]).await?,
    )
}

pub async fn ack(
    executor: &mut impl Executor,
    target: &Target<'_>,
    lease: &LeaseId,
) -> Result<(), Error> {
    query(
        executor,
        ACK,
        target,
        &lease.task,
        &[&lease.token.to_string()],
    )
    .await?;
    Ok(())
}
