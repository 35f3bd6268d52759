//! Calls on ids, from any of the store's queues, as one call of `duewheel.run_calls`.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::types::{ToSql, Type};

use super::answers::read_events;
use super::connection::{Argument, Connection, column};
use super::failure::{Failure, wrong_shape};
use super::place::Place;
use super::queue::Queue;
use super::records::retention_ms;
use crate::error::Error;
use crate::tasks::OnDuplicate;
use crate::tasks::backend::{MAX_CALL_BYTES, MAX_CALL_TASKS};
use crate::tasks::model::Policy;
use crate::tasks::model::time::When;

/// A batch holds about this many full calls, which take the server some 20 ms.
const FULL_CALLS_PER_BATCH: f32 = 4.0;

/// One call of `duewheel.run_calls`, in `sql/batch.sql`.
#[derive(Default)]
pub(super) struct Row {
    pub action: &'static str,
    pub id: Arc<str>,
    pub when: Option<When>,
    pub token: Option<u64>,
    /// For an ack.
    pub place: Option<Place>,
    /// An ending's error, or an added task's group.
    pub detail: Option<Arc<str>>,
    pub payload: Option<Arc<str>>,
    /// As JSON.
    pub headers: Option<String>,
    pub priority: Option<u8>,
    pub version: Option<u64>,
    pub on_duplicate: Option<OnDuplicate>,
    pub policy: Option<Policy>,
}

pub(super) struct Rows {
    pub queue: Arc<Queue>,
    pub rows: Vec<Arc<Row>>,
}

impl Rows {
    pub fn is_on_lease(&self) -> bool {
        self.rows.first().is_some_and(|row| row.token.is_some())
    }

    pub fn load(&self) -> f32 {
        let texts = self
            .rows
            .iter()
            .flat_map(|row| [row.payload.as_deref(), row.headers.as_deref()]);
        let bytes: usize = texts.flatten().map(str::len).sum();
        let tasks = self.rows.len() as f32 / MAX_CALL_TASKS as f32;
        tasks.max(bytes as f32 / MAX_CALL_BYTES as f32) / FULL_CALLS_PER_BATCH
    }
}

/// Gives, for each request, an answer for each of its rows.
pub(super) async fn run(
    connection: &Connection,
    requests: &[&Rows],
) -> Result<Vec<Vec<String>>, Failure> {
    let sql = "select * from duewheel.run_calls($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";
    let reply = connection
        .query_one(sql, &as_arguments(&columns(requests)))
        .await?;
    Ok(read_answers(requests, &reply)?)
}

type Column<'a> = (Box<dyn ToSql + Send + Sync + 'a>, Type);

/// The arguments of `duewheel.run_calls`: an array for each field.
pub(super) fn columns<'a>(requests: &[&'a Rows]) -> Vec<Column<'a>> {
    fn array<'a, T: ToSql + Send + Sync + 'a>(
        requests: &[&'a Rows],
        kind: Type,
        read: impl Fn(&'a Queue, &'a Row) -> T,
    ) -> Column<'a> {
        let values = each_row(requests).map(|(queue, row)| read(queue, row));
        (Box::new(Vec::from_iter(values)), kind)
    }
    let retention = |policy: Policy| retention_ms(policy.remember_ms);
    vec![
        array(requests, Type::TEXT_ARRAY, |_, row| row.action),
        array(requests, Type::BYTEA_ARRAY, |queue, _| {
            queue.name.as_bytes()
        }),
        array(requests, Type::BYTEA_ARRAY, |_, row| row.id.as_bytes()),
        array(requests, Type::INT8_ARRAY, |_, row| {
            at_and_after(row.when?).0
        }),
        array(requests, Type::INT8_ARRAY, |_, row| {
            at_and_after(row.when?).1
        }),
        array(requests, Type::INT8_ARRAY, |_, row| {
            row.token.map(u64::cast_signed)
        }),
        array(requests, Type::BYTEA_ARRAY, |_, row| {
            row.detail.as_deref().map(str::as_bytes)
        }),
        array(requests, Type::TEXT_ARRAY, |_, row| row.payload.as_deref()),
        array(requests, Type::INT2_ARRAY, |_, row| {
            row.priority.map(i16::from)
        }),
        array(requests, Type::INT8_ARRAY, |_, row| {
            row.version.map(u64::cast_signed)
        }),
        array(requests, Type::TEXT_ARRAY, |_, row| {
            row.on_duplicate.map(rule_name)
        }),
        array(requests, Type::INT8_ARRAY, |_, row| {
            row.policy.map(retention)
        }),
        array(requests, Type::TEXT_ARRAY, |_, row| row.headers.as_deref()),
        array(requests, Type::TID_ARRAY, |_, row| row.place),
    ]
}

pub(super) fn as_arguments<'a>(columns: &'a [Column<'_>]) -> Vec<Argument<'a>> {
    (columns
        .iter()
        .map(|(value, kind)| (&**value as _, kind.clone())))
    .collect()
}

/// Reads the result of `duewheel.run_calls`, and reports its transitions.
pub(super) fn read_answers(
    requests: &[&Rows],
    reply: &tokio_postgres::Row,
) -> Result<Vec<Vec<String>>, Error> {
    let answers = column::<Option<Vec<String>>>(reply, "answers")?.unwrap_or_default();
    let transitions = column::<Option<Vec<Option<&str>>>>(reply, "answer_transitions")?;
    if answers.len() != each_row(requests).count() {
        return Err(wrong_shape());
    }
    for ((queue, row), transitions) in each_row(requests).zip(transitions.unwrap_or_default()) {
        if let Some(transitions) = transitions {
            (queue.observer)(&read_events(&row.id, transitions)?);
        }
    }
    let mut answers = answers.into_iter();
    let share = |request: &&Rows| answers.by_ref().take(request.rows.len()).collect();
    Ok(requests.iter().map(share).collect())
}

fn each_row<'a>(requests: &[&'a Rows]) -> impl Iterator<Item = (&'a Queue, &'a Row)> {
    let rows_of = |&request: &&'a Rows| request.rows.iter().map(|row| (&*request.queue, &**row));
    requests.iter().flat_map(rows_of)
}

/// A time or else a delay, in microseconds. They are rounded up, so that nothing is early.
pub(super) fn at_and_after(when: When) -> (Option<i64>, Option<i64>) {
    let micros = |time: Duration| Some(time.as_nanos().div_ceil(1_000) as i64);
    match when {
        When::At(time) => (micros(time), None),
        When::After(delay) => (None, micros(delay)),
    }
}

pub(super) fn rule_name(rule: OnDuplicate) -> &'static str {
    match rule {
        OnDuplicate::KeepFirst => "keep_first",
        OnDuplicate::Replace => "replace",
        OnDuplicate::KeepBest => "keep_best",
        OnDuplicate::Supersede => "supersede",
    }
}
