//! The calls that go through the user's own connection. Every argument is sent as text, and names
//! and ids in hex, since text cannot hold a NUL.

use super::answers;
use super::batch::{at_and_after, rule_name};
use super::failure::explain;
use super::records::{read_status, retention_ms};
use crate::error::Error;
use crate::postgres::Executor;
use crate::tasks::backend::{Decodable, LeaseId};
use crate::tasks::model::{Cancelling, Edited, NewTask, Policy};
use crate::tasks::{Added, Status};

const ADD: &str = "select duewheel.add_checked(pg_catalog.decode($1::text, 'hex'), \
    pg_catalog.decode($2::text, 'hex'), $3::text, nullif($4::text, '')::bigint, \
    nullif($5::text, '')::bigint, $6::text::smallint, $7::text::numeric, $8::text, $9::text::bigint, \
    nullif($10::text, ''))";
const CHANGE: &str = "select duewheel.change($3::text, pg_catalog.decode($1::text, 'hex'), \
    pg_catalog.decode($2::text, 'hex'), $4::text::bigint, $5::text)";
const ACK: &str = "select duewheel.ack(pg_catalog.decode($1::text, 'hex'), \
    pg_catalog.decode($2::text, 'hex'), $3::text::bigint)";

/// `$1` is the queue, `$2` the id, and `rest` follows.
async fn query(
    executor: &mut impl Executor,
    sql: &'static str,
    queue: &str,
    id: &str,
    rest: &[&str],
) -> Result<String, Error> {
    let (queue, id) = (hex::encode(queue), hex::encode(id));
    let arguments = [&[&*queue, &*id], rest].concat();
    let answer = executor.query_text(sql, &arguments).await;
    let answer = answer.map_err(|cause| explain("PostgreSQL", cause))?;
    answers::refuse_if_copying(&answer).map(|()| answer)
}

pub async fn add(
    executor: &mut impl Executor,
    queue: &str,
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
    answers::read_added(&query(executor, ADD, queue, &task.id, &rest).await?)
}

pub async fn cancel(
    executor: &mut impl Executor,
    queue: &str,
    id: &str,
    Decodable { known, .. }: Decodable,
) -> Result<Cancelling, Error> {
    let payload = known.unwrap_or_default();
    let answer = query(executor, CHANGE, queue, id, &["cancel", "0", &payload]).await?;
    answers::read_cancel(&answer, payload)
}

pub async fn postpone(
    executor: &mut impl Executor,
    queue: &str,
    id: &str,
    by_ms: u64,
) -> Result<Edited, Error> {
    let by_us = (by_ms * 1_000).to_string();
    answers::read_edited(&query(executor, CHANGE, queue, id, &["postpone", &by_us, ""]).await?)
}

pub async fn remove(
    executor: &mut impl Executor,
    queue: &str,
    id: &str,
) -> Result<Option<Status>, Error> {
    read_status(
        id,
        &query(executor, CHANGE, queue, id, &["remove", "0", ""]).await?,
    )
}

pub async fn ack(executor: &mut impl Executor, queue: &str, lease: &LeaseId) -> Result<(), Error> {
    query(
        executor,
        ACK,
        queue,
        &lease.task,
        &[&lease.token.to_string()],
    )
    .await?;
    Ok(())
}
