//! Calls on ids, from any of the store's queues, as one call of `duewheel.run_calls`.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::types::Type;

use super::answers::read_events;
use super::connection::{Connection, column};
use super::driver::Sender;
use super::failure::{Failure, wrong_shape};
use super::queue::Queue;
use super::records::retention_ms;
use crate::client::batcher::Request;
use crate::tasks::OnDuplicate;
use crate::tasks::backend::{MAX_CALL_BYTES, MAX_CALL_TASKS};
use crate::tasks::model::Policy;
use crate::tasks::model::time::When;

/// A batch holds about this many full calls, which take the server some 20 ms.
const FULL_CALLS_PER_BATCH: f32 = 4.0;

pub(super) struct Batches;

/// The fields of the type `duewheel.call`, in `sql/rules.sql`.
#[derive(Default)]
pub(super) struct Row {
    pub action: &'static str,
    pub id: Arc<str>,
    pub when: Option<When>,
    pub token: Option<u64>,
    pub error: Option<String>,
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

impl Request for Rows {
    fn load(&self) -> f32 {
        let texts = self
            .rows
            .iter()
            .flat_map(|row| [row.payload.as_deref(), row.headers.as_deref()]);
        let bytes: usize = texts.flatten().map(str::len).sum();
        let tasks = self.rows.len() as f32 / MAX_CALL_TASKS as f32;
        tasks.max(bytes as f32 / MAX_CALL_BYTES as f32) / FULL_CALLS_PER_BATCH
    }
}

impl Sender for Batches {
    type Request = Rows;
    /// One for each row.
    type Answer = Vec<String>;

    fn can_join(_: &Rows, _: &Rows) -> bool {
        true
    }

    async fn send(
        &self,
        connection: &Connection,
        requests: &[&Rows],
    ) -> Result<Vec<Vec<String>>, Failure> {
        let mut rows: Vec<(&Queue, &Row)> = Vec::new();
        for request in requests {
            rows.extend(request.rows.iter().map(|row| (&*request.queue, &**row)));
        }
        let queues: Vec<_> = rows
            .iter()
            .map(|(queue, _)| queue.name.as_bytes())
            .collect();
        let sql = "select * from duewheel.run_calls($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)";
        let arguments = [
            (&field(&rows, |row| row.action) as _, Type::TEXT_ARRAY),
            (&queues as _, Type::BYTEA_ARRAY),
            (
                &field(&rows, |row| row.id.as_bytes()) as _,
                Type::BYTEA_ARRAY,
            ),
            (
                &field(&rows, |row| at_and_after(row.when?).0) as _,
                Type::INT8_ARRAY,
            ),
            (
                &field(&rows, |row| at_and_after(row.when?).1) as _,
                Type::INT8_ARRAY,
            ),
            (
                &field(&rows, |row| row.token.map(u64::cast_signed)) as _,
                Type::INT8_ARRAY,
            ),
            (
                &field(&rows, |row| row.error.as_deref().map(str::as_bytes)) as _,
                Type::BYTEA_ARRAY,
            ),
            (
                &field(&rows, |row| row.payload.as_deref()) as _,
                Type::TEXT_ARRAY,
            ),
            (
                &field(&rows, |row| row.priority.map(i16::from)) as _,
                Type::INT2_ARRAY,
            ),
            (
                &field(&rows, |row| row.version.map(u64::cast_signed)) as _,
                Type::INT8_ARRAY,
            ),
            (
                &field(&rows, |row| row.on_duplicate.map(rule_name)) as _,
                Type::TEXT_ARRAY,
            ),
            (
                &field(&rows, |row| {
                    row.policy.map(|policy| retention_ms(policy.remember_ms))
                }) as _,
                Type::INT8_ARRAY,
            ),
            (
                &field(&rows, |row| row.headers.as_deref()) as _,
                Type::TEXT_ARRAY,
            ),
        ];
        let mut answers = vec![String::new(); rows.len()];
        for reply in connection.query(sql, &arguments).await? {
            let index = (column::<i32>(&reply, 0)? as usize).wrapping_sub(1);
            let (queue, row) = rows.get(index).ok_or_else(wrong_shape)?;
            answers[index] = column(&reply, 1)?;
            if let Some(transitions) = column(&reply, 2)? {
                (queue.observer)(&read_events(&row.id, transitions)?);
            }
        }
        let mut answers = answers.into_iter();
        let share = |request: &&Rows| answers.by_ref().take(request.rows.len()).collect();
        Ok(requests.iter().map(share).collect())
    }
}

/// One field of every row, to be sent as an array.
fn field<'a, T>(rows: &[(&Queue, &'a Row)], read: impl Fn(&'a Row) -> T) -> Vec<T> {
    rows.iter().map(|(_, row)| read(row)).collect()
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
    }
}
