//! The calls of a PostgreSQL queue: for each, its arguments and how its answer is read.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_postgres::types::Type;

use super::batch::Row;
use super::connection::column;
use super::failure::wrong_shape;
use super::inspection::{self, read_counts};
use super::queue::{Queue, row};
use super::statement::{OwnedArgument, Statement, argument};
use super::{answers, records, schedules};
use crate::tasks::backend::server::{self, Lane};
use crate::tasks::backend::{
    Answer, Bulk, BulkStep, Claim, Claimed, Decodable, Exported, LeaseId, Listed, MAX_CALL_BYTES,
    MAX_CALL_TASKS, QueueChange, QueueInfo, QueueStore, Removed, SchedulePage, ScheduleQuery,
    ScheduleWrite, read_cursor, write_cursor,
};
use crate::tasks::model::time::When;
use crate::tasks::model::{Cancelling, Edit, Edited, Ending, NewTask, Policy, Record};
use crate::tasks::{Added, Backlog, Counts, Filter, State, Stats, Status};

/// A claim whose reply was lost may still be running, so it is given back twice, this far apart.
const SECOND_RELEASE: Duration = Duration::from_millis(500);

impl QueueStore for Arc<Queue> {
    fn add(&self, tasks: Vec<NewTask>, policy: Policy) -> Answer<'_, Vec<Added>> {
        let add = |task: NewTask| Row {
            when: Some(task.when),
            payload: Some(task.payload),
            headers: task.headers.to_json(),
            detail: task.group,
            priority: Some(task.priority),
            version: Some(task.version),
            on_duplicate: Some(task.on_duplicate),
            policy: Some(policy),
            ..row("add", task.id)
        };
        let rows = tasks.into_iter().map(add).map(Arc::new).collect();
        Box::pin(async move {
            let answers = self.run(rows).await?;
            answers
                .iter()
                .map(|answer| answers::read_added(answer))
                .collect()
        })
    }

    fn claim(&self, claim: Claim) -> Answer<'_, Claimed> {
        let send = |claim, lane, receipt| self.send_claim(claim, lane, receipt);
        Box::pin(server::claim(self, &self.pace, claim, send))
    }

    fn release_claim(&self, token: u64) -> Answer<'_, ()> {
        let release = move || {
            let token = argument(token.cast_signed(), Type::INT8);
            Statement::new(
                "select duewheel.release_claim($1, $2)",
                vec![self.key_argument(), token],
            )
            .row(&self.client, Lane::Work)
        };
        Box::pin(async move {
            release().await?;
            sleep(SECOND_RELEASE).await;
            release().await.map(drop)
        })
    }

    fn holds(&self, lease: LeaseId) -> Answer<'_, bool> {
        self.run_on_lease("holds", lease, None, None)
    }

    fn renew(&self, lease: LeaseId, policy: Policy) -> Answer<'_, bool> {
        let until = When::After(Duration::from_millis(policy.lease_ms));
        self.run_on_lease("renew", lease, Some(until), None)
    }

    fn end_lease(&self, lease: LeaseId, ending: Ending) -> Answer<'_, bool> {
        match ending {
            Ending::Ack => self.run_on_lease("ack", lease, None, None),
            Ending::Retry { when, error } => self.run_on_lease("retry", lease, Some(when), error),
            Ending::Bury { reason } => self.run_on_lease("bury", lease, None, Some(reason)),
            Ending::Snooze { when } => self.run_on_lease("snooze", lease, Some(when), None),
            Ending::Release => self.run_on_lease("snooze", lease, None, None),
        }
    }

    fn cancel(&self, id: String, Decodable { known, .. }: Decodable) -> Answer<'_, Cancelling> {
        // No payload is empty.
        let payload = known.unwrap_or_default();
        let row = Row {
            payload: Some(payload.clone()),
            ..row("cancel", id)
        };
        self.run_row(row, |answer| answers::read_cancel(answer, payload))
    }

    fn remove(&self, id: String) -> Answer<'_, Option<Status>> {
        self.run_row(row("remove", &*id), move |answer| {
            records::read_status(&id, answer)
        })
    }

    fn remove_from_group(&self, group: String) -> Answer<'_, Removed> {
        let group = argument(group.into_bytes(), Type::BYTEA);
        Box::pin(async move {
            self.catch_up().await?;
            let sql = "select * from duewheel.remove_from_group($1, $2)";
            let row = self.query(sql, vec![self.name_argument(), group]).await?;
            let answer = column(&row, "answer")?;
            answers::refuse_if_copying(answer)?;
            Ok(Removed {
                count: answers::read_count(answer)?,
                has_more: column(&row, "has_more")?,
            })
        })
    }

    fn edit(&self, id: String, edit: Edit) -> Answer<'_, Edited> {
        let mut row = row(edit.name(), id);
        match edit {
            Edit::Reschedule(when) => row.when = Some(when),
            Edit::Postpone { by_ms } => row.when = Some(When::After(Duration::from_millis(by_ms))),
            Edit::SetPriority(priority) => row.priority = Some(priority),
            Edit::Revive | Edit::Withdraw => {}
        }
        self.run_row(row, answers::read_edited)
    }

    fn status(&self, id: String) -> Answer<'_, Option<Status>> {
        self.run_row(row("status", &*id), move |answer| {
            records::read_status(&id, answer)
        })
    }

    fn counts(&self) -> Answer<'_, Counts> {
        Box::pin(async {
            self.catch_up().await?;
            read_counts(
                &self
                    .query("select duewheel.counts($1)", vec![self.key_argument()])
                    .await?,
            )
        })
    }

    fn list(
        &self,
        state: State,
        filter: Filter,
        cursor: Option<String>,
        limit: usize,
    ) -> Answer<'_, Listed> {
        Box::pin(async move {
            let after = read_cursor::<3>(cursor.as_deref())?.map(Vec::from);
            let arguments = vec![
                self.key_argument(),
                argument(state.name(), Type::TEXT),
                filter_argument(&filter),
                argument(after, Type::INT8_ARRAY),
                argument(limit as i32, Type::INT4),
            ];
            self.catch_up().await?;
            let list = Statement::new("select * from duewheel.list($1, $2, $3, $4, $5)", arguments);
            let mut rows = list.rows(&self.client, Lane::Slow).await?;
            let (last, mut listed) = (rows.pop().ok_or_else(wrong_shape)?, Listed::default());
            listed.scanned = column::<i64>(&last, "scanned")?.cast_unsigned();
            listed.page.next = column::<Option<Vec<i64>>>(&last, "cursor")?.map(write_cursor);
            for row in rows {
                let id = answers::read_text(column(&row, "task_id")?)?;
                (listed.page.tasks).extend(records::read_status(&id, column(&row, "status")?)?);
            }
            Ok(listed)
        })
    }

    fn backlogs(&self) -> Answer<'_, Vec<Backlog>> {
        let read = |row: &tokio_postgres::Row| {
            Ok(Backlog {
                group: answers::read_text(column(row, "name")?)?,
                due: column::<i64>(row, "due")?.cast_unsigned(),
            })
        };
        Box::pin(async move {
            self.catch_up().await?;
            let ask = Statement::new(
                "select * from duewheel.backlogs($1)",
                vec![self.key_argument()],
            );
            ask.rows(&self.client, Lane::Slow)
                .await?
                .iter()
                .map(read)
                .collect()
        })
    }

    fn stats(&self) -> Answer<'_, Stats> {
        Box::pin(inspection::stats(self))
    }

    fn info(&self) -> Answer<'_, QueueInfo> {
        Box::pin(async {
            let row = self
                .query(
                    "select * from duewheel.queue_info($1)",
                    vec![self.key_argument()],
                )
                .await?;
            Ok(QueueInfo {
                is_listed: column(&row, "listed")?,
                is_paused: column(&row, "paused")?,
                copy_marker: column(&row, "marker")?,
                last_arrival: column::<i64>(&row, "last_arrival")?.cast_unsigned(),
            })
        })
    }

    fn change(&self, change: QueueChange) -> Answer<'_, ()> {
        let name = argument(change.name(), Type::TEXT);
        let (marker, last_arrival) = change.into_copy_mark().unzip();
        let last_arrival = argument(last_arrival.map(u64::cast_signed), Type::INT8);
        let arguments = vec![
            self.key_argument(),
            self.name_argument(),
            name,
            argument(marker, Type::TEXT),
            last_arrival,
        ];
        let sql = "select duewheel.change_queue($1, $2, $3, $4, $5)";
        Box::pin(async move { self.query(sql, arguments).await.map(drop) })
    }

    fn bulk(&self, bulk: Bulk, cursor: Option<String>) -> Answer<'_, BulkStep> {
        let (sql, mut arguments) = match (&bulk, bulk.selection()) {
            (Bulk::Clear { last_arrival }, _) => (
                "select *, 0::bigint as scanned, '' as restart from duewheel.clear($1, $2, $3)",
                vec![
                    self.name_argument(),
                    argument(last_arrival.cast_signed(), Type::INT8),
                ],
            ),
            (_, selection) => {
                let (state, filter) = selection.expect("only `Clear` has none");
                let [action, state] =
                    [bulk.name(), state.name()].map(|text| argument(text, Type::TEXT));
                let arguments = vec![
                    self.key_argument(),
                    self.name_argument(),
                    action,
                    state,
                    filter_argument(filter),
                ];
                (
                    "select * from duewheel.bulk($1, $2, $3, $4, $5, $6)",
                    arguments,
                )
            }
        };
        arguments.push(argument(cursor, Type::TEXT));
        Box::pin(async move {
            self.catch_up().await?;
            let row = self.query(sql, arguments).await?;
            Ok(BulkStep {
                count: column::<i64>(&row, "changed")?.cast_unsigned(),
                scanned: column::<i64>(&row, "scanned")?.cast_unsigned(),
                next: column(&row, "cursor")?,
                restart: column(&row, "restart")?,
            })
        })
    }

    /// A cursor is the last id of a page. The last page is empty.
    fn export(&self, cursor: Option<String>) -> Answer<'_, Exported> {
        let arguments = vec![
            self.name_argument(),
            argument(cursor.unwrap_or_default().into_bytes(), Type::BYTEA),
            argument(MAX_CALL_TASKS as i32, Type::INT4),
            argument(MAX_CALL_BYTES as i32, Type::INT4),
        ];
        Box::pin(async move {
            let sql = "select * from duewheel.export($1, $2, $3, $4)";
            let (mut records, mut now) = (Vec::new(), Duration::ZERO);
            for row in Statement::new(sql, arguments)
                .rows(&self.client, Lane::Slow)
                .await?
            {
                let (record, now_ms) =
                    records::read_record(column(&row, "status")?)?.ok_or_else(wrong_shape)?;
                records.push((answers::read_text(column(&row, "task_id")?)?, record));
                now = Duration::from_millis(now_ms);
            }
            let next = records.last().map(|(id, _)| id.clone());
            Ok(Exported { records, now, next })
        })
    }

    fn import(&self, records: Vec<(String, Record)>) -> Answer<'_, ()> {
        let rows = records
            .iter()
            .map(|(id, record)| records::to_json(id, record));
        let rows = argument(serde_json::Value::from_iter(rows).to_string(), Type::TEXT);
        let arguments = vec![self.key_argument(), self.name_argument(), rows];
        Box::pin(async {
            self.query("select duewheel.import($1, $2, $3)", arguments)
                .await
                .map(drop)
        })
    }

    fn read_schedules(&self, query: ScheduleQuery) -> Answer<'_, SchedulePage> {
        Box::pin(schedules::read(self, query))
    }

    fn write_schedules(&self, writes: Vec<ScheduleWrite>, policy: Policy) -> Answer<'_, Vec<bool>> {
        Box::pin(schedules::write(self, writes, policy))
    }

    fn wake_ups(&self) -> watch::Receiver<()> {
        self.client.lookout.watch(self)
    }

    fn keeps_watch(&self) -> bool {
        true
    }

    fn read_postgres_store_id(&self) -> Answer<'_, Arc<str>> {
        Box::pin(async {
            let ask = Statement::new("select duewheel.store_id()", vec![]);
            let id = Arc::<str>::from(column::<&str>(
                &ask.row(&self.client, Lane::Calls).await?,
                0,
            )?);
            self.store_id.send_replace(id.clone());
            Ok(id)
        })
    }

    fn postgres_store_id(&self) -> Option<Arc<str>> {
        Some(self.store_id.borrow().clone())
    }
}

fn filter_argument(filter: &Filter) -> OwnedArgument {
    let texts = filter
        .texts()
        .map(|text| text.map(|text| text.as_bytes().to_vec()));
    argument(Vec::from(texts), Type::BYTEA_ARRAY)
}
