//! The calls that go through the user's own connection. Every argument is sent as text, and names
//! and ids in hex, since text cannot hold a NUL.

use super::answers;
use super::batch::{at_and_after, rule_name};
use super::failure::explain;
use super::records::{read_status, retention_ms};
use crate::error::{Error, Kind};
use crate::postgres::Executor;
use crate::tasks::backend::transaction::{Calls, ELSEWHERE, Target};
use crate::tasks::backend::{Decodable, LeaseId};
use crate::tasks::model::time::When;
use crate::tasks::model::{Cancelling, Edit, Edited, NewTask, Policy};
use crate::tasks::{Added, Status};

const ADD: &str = "select duewheel.add_checked(pg_catalog.decode($2::text, 'hex'), \
    pg_catalog.decode($3::text, 'hex'), $4::text, nullif($5::text, '')::bigint, \
    nullif($6::text, '')::bigint, $7::text::smallint, $8::text::numeric, $9::text, $10::text::bigint, \
    nullif($11::text, ''), $1::text, pg_catalog.decode(nullif($12::text, ''), 'hex'))";
const CHANGE: &str = "select duewheel.change($1::text, $4::text, pg_catalog.decode($2::text, 'hex'), \
    pg_catalog.decode($3::text, 'hex'), $5::text::bigint, $6::text)";
const REMOVE_GROUP: &str = "select duewheel.remove_group($1::text, \
    pg_catalog.decode($2::text, 'hex'), pg_catalog.decode($3::text, 'hex'))";
const ACK: &str = "select duewheel.ack(pg_catalog.decode($2::text, 'hex'), \
    pg_catalog.decode($3::text, 'hex'), $4::text::bigint, $1::text)";

/// `$1` is the store, `$2` the queue, `$3` the id or the group, and `rest` follows.
async fn query(
    executor: &mut impl Executor,
    sql: &'static str,
    target: Target<'_>,
    id: &str,
    rest: &[&str],
) -> Result<String, Error> {
    let (queue, id) = (hex::encode(target.queue), hex::encode(id));
    let store_id = target.store.postgres_store_id();
    let mut store_id = store_id.ok_or_else(|| Kind::InvalidInput.error(ELSEWHERE))?;
    loop {
        let arguments = [&[&*store_id, &*queue, &*id], rest].concat();
        let refusal = match executor.query_text(sql, &arguments).await {
            Ok(answer) if answer != "other_store" => {
                return answers::refuse_if_copying(&answer).map(|()| answer);
            }
            Ok(_) => None,
            // From `duewheel.ack`, or from a database with no schema duewheel, or another release's.
            Err(cause) if matches!(cause.sqlstate(), Some("DW002" | "3F000" | "42883")) => {
                Some(cause)
            }
            Err(cause) => return Err(explain("PostgreSQL", cause)),
        };
        // The store's own database may have been renamed or restored since it last connected.
        match (refusal, target.store.read_postgres_store_id().await?) {
            (Some(cause), _) => return Err(Kind::InvalidInput.because(ELSEWHERE, cause)),
            (None, current) if current == store_id => {
                return Err(Kind::InvalidInput.error(ELSEWHERE));
            }
            (None, current) => store_id = current,
        }
    }
}

impl<E: Executor> Calls for E {
    async fn add(
        &mut self,
        target: Target<'_>,
        task: &NewTask,
        policy: Policy,
    ) -> Result<Added, Error> {
        let text =
            |micros: Option<i64>| micros.map_or_else(String::new, |micros| micros.to_string());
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
            &hex::encode(task.group.as_deref().unwrap_or_default()),
        ];
        answers::read_added(&query(self, ADD, target, &task.id, &rest).await?)
    }

    async fn cancel(
        &mut self,
        target: Target<'_>,
        id: &str,
        decodable: Decodable,
    ) -> Result<Cancelling, Error> {
        let payload = decodable.known.unwrap_or_default();
        let answer = query(self, CHANGE, target, id, &["cancel", "0", &payload]).await?;
        answers::read_cancel(&answer, payload)
    }

    async fn edit(&mut self, target: Target<'_>, id: &str, edit: Edit) -> Result<Edited, Error> {
        let length_us = match edit {
            Edit::Postpone { by_ms } => u128::from(by_ms) * 1_000,
            Edit::Reschedule(When::After(delay)) => delay.as_nanos().div_ceil(1_000),
            _ => unreachable!("there is no {}_in", edit.name()),
        };
        let rest = [edit.name(), &length_us.to_string(), ""];
        answers::read_edited(&query(self, CHANGE, target, id, &rest).await?)
    }

    async fn remove(&mut self, target: Target<'_>, id: &str) -> Result<Option<Status>, Error> {
        read_status(
            id,
            &query(self, CHANGE, target, id, &["remove", "0", ""]).await?,
        )
    }

    async fn remove_group(&mut self, target: Target<'_>, group: &str) -> Result<u64, Error> {
        answers::read_count(&query(self, REMOVE_GROUP, target, group, &[]).await?)
    }

    async fn ack(&mut self, target: Target<'_>, lease: &LeaseId) -> Result<(), Error> {
        let token = lease.token.to_string();
        query(self, ACK, target, &lease.task, &[&token])
            .await
            .map(drop)
    }
}
