//! The calls of a PostgreSQL queue: for each, its mailbox, its arguments and how its answer is read.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_postgres::types::Type;

use super::Postgres;
use super::answers::{self, BUSY};
use super::batch::{Batches, Row, Rows};
use super::claims::{Bookmark, ClaimRequest};
use super::connection::column;
use super::driver::CallTo;
use super::failure::wrong_shape;
use super::statement::{self, OwnedArgument, argument};
use crate::Cancel;
use crate::client::backoff::Backoff;
use crate::client::batcher::ServerCall;
use crate::client::mailbox::Mailbox;
use crate::error::{Error, Kind};
use crate::tasks::backend::{Answer, Claim, Claimed, LeaseId, LostClaims, Observer, QueueStore};
use crate::tasks::model::time::When;
use crate::tasks::model::{Edit, Edited, Ending, NewTask, Policy};
use crate::tasks::{Added, Counts, Page, State, Status};

/// Between tries on a locked row. Most locks are a rival claim's, and last a millisecond.
const LOCKED: Backoff = Backoff {
    first: Duration::from_millis(1),
    longest: Duration::from_millis(200),
};
/// A claim whose reply was lost may still be running, so it is given back twice, this far apart.
const SECOND_RELEASE: Duration = Duration::from_millis(500);

pub(super) struct PostgresQueue {
    store: Arc<Postgres>,
    info: Arc<QueueInfo>,
}

/// What the drivers need to know of a queue.
pub(super) struct QueueInfo {
    pub name: String,
    /// The result of `duewheel.queue_key`.
    pub key: i64,
    pub observer: Observer,
    pub bookmark: Mutex<Option<Bookmark>>,
}

impl QueueInfo {
    /// Reports the leases that a claim or a catch-up ended. True if there were any.
    pub fn report_expiries(&self, row: &tokio_postgres::Row) -> Result<bool, Error> {
        let ids = column::<Option<Vec<Vec<u8>>>>(row, "expired_ids")?.unwrap_or_default();
        let transitions = column::<Option<Vec<&str>>>(row, "transitions")?.unwrap_or_default();
        for (id, transitions) in ids.into_iter().zip(&transitions) {
            let id = answers::read_text(id)?.into();
            (self.observer)(&answers::read_events(&id, transitions)?);
        }
        Ok(!transitions.is_empty())
    }
}

fn row(action: &'static str, id: impl Into<Arc<str>>) -> Row {
    Row {
        action,
        id: id.into(),
        ..Row::default()
    }
}

impl PostgresQueue {
    pub async fn open(store: Arc<Postgres>, name: &str, observer: Observer) -> Result<Self, Error> {
        let arguments = vec![argument(name.as_bytes().to_vec(), Type::BYTEA)];
        let sql = "select duewheel.queue_key($1)";
        let rows = statement::query(&store.statements, sql, arguments).await?;
        let info = Arc::new(QueueInfo {
            name: name.to_owned(),
            key: column(rows.first().ok_or_else(wrong_shape)?, 0)?,
            observer,
            bookmark: Mutex::new(None),
        });
        Ok(Self { store, info })
    }

    /// Gives an answer for each row. Rows that are locked are tried again, within the time limit.
    async fn run(
        &self,
        mailbox: &Mailbox<CallTo<Batches>>,
        rows: Vec<Arc<Row>>,
    ) -> Result<Vec<String>, Error> {
        let send = |rows| {
            let queue = self.info.clone();
            let request = Rows { queue, rows };
            mailbox.call(|responder| ServerCall { request, responder })
        };
        let (started, limit) = (Instant::now(), self.store.settings.timeout);
        let mut answers = send(rows.clone()).await?;
        for tries in 1.. {
            let busy: Vec<_> = (0..answers.len())
                .filter(|&index| answers[index] == BUSY)
                .collect();
            let Some(&first) = busy.first() else {
                break;
            };
            if started.elapsed() >= limit {
                let id = &rows[first].id;
                let message =
                    format!("another transaction has held the task {id:?} for over {limit:?}");
                return Err(Kind::Unavailable.error(message));
            }
            sleep(LOCKED.after(tries)).await;
            let again = send(busy.iter().map(|&index| rows[index].clone()).collect()).await?;
            for (index, answer) in busy.into_iter().zip(again) {
                answers[index] = answer;
            }
        }
        Ok(answers)
    }

    fn run_row<T>(
        &self,
        row: Row,
        read: impl FnOnce(&str) -> Result<T, Error> + Send + 'static,
    ) -> Answer<'_, T> {
        let mailbox = match row.token {
            Some(_) => &self.store.leases,
            None => &self.store.changes,
        };
        Box::pin(async move {
            let answers = self.run(mailbox, vec![Arc::new(row)]).await?;
            read(answers.first().ok_or_else(wrong_shape)?)
        })
    }

    fn run_on_lease(
        &self,
        action: &'static str,
        lease: LeaseId,
        when: Option<When>,
        error: Option<String>,
    ) -> Answer<'_, bool> {
        let row = Row {
            token: Some(lease.token),
            when,
            error,
            ..row(action, lease.task)
        };
        self.run_row(row, answers::read_accepted)
    }

    /// Runs a statement whose first argument is the queue's key.
    async fn query(
        &self,
        sql: &'static str,
        mut arguments: Vec<OwnedArgument>,
    ) -> Result<Vec<tokio_postgres::Row>, Error> {
        arguments.insert(0, argument(self.info.key, Type::INT8));
        statement::query(&self.store.statements, sql, arguments).await
    }

    /// Ends the expired leases, a few in each statement.
    async fn catch_up(&self) -> Result<(), Error> {
        loop {
            let rows = self
                .query("select * from duewheel.catch_up($1)", vec![])
                .await?;
            if !self
                .info
                .report_expiries(rows.first().ok_or_else(wrong_shape)?)?
            {
                return Ok(());
            }
        }
    }
}

impl QueueStore for PostgresQueue {
    fn add(&self, tasks: Vec<NewTask>, policy: Policy) -> Answer<'_, Vec<Added>> {
        let add = |task: NewTask| Row {
            when: Some(task.when),
            payload: Some(task.payload),
            priority: Some(task.priority),
            version: Some(task.version),
            on_duplicate: Some(task.on_duplicate),
            policy: Some(policy),
            ..row("add", task.id)
        };
        let rows = tasks.into_iter().map(add).map(Arc::new).collect();
        Box::pin(async move {
            let answers = self.run(&self.store.changes, rows).await?;
            answers
                .iter()
                .map(|answer| answers::read_added(answer))
                .collect()
        })
    }

    fn claim(&self, claim: Claim) -> Answer<'_, Claimed> {
        Box::pin(async move {
            loop {
                let queue = self.info.clone();
                let request = ClaimRequest { queue, claim };
                let call = |responder| ServerCall { request, responder };
                if let Some(claimed) = self.store.claims.call(call).await? {
                    return Ok(claimed);
                }
            }
        })
    }

    fn lost_claims(&self) -> Option<&dyn LostClaims> {
        Some(self)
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

    fn cancel(&self, id: String) -> Answer<'_, Cancel<Arc<str>>> {
        self.run_row(row("cancel", id), answers::read_cancel)
    }

    fn remove(&self, id: String) -> Answer<'_, Option<Status>> {
        self.run_row(row("remove", &*id), move |answer| {
            answers::read_status(&id, answer)
        })
    }

    fn edit(&self, id: String, edit: Edit) -> Answer<'_, Edited> {
        let mut row = row(edit.name(), id);
        match edit {
            Edit::Reschedule(when) => row.when = Some(when),
            Edit::Postpone { by_ms } => row.when = Some(When::After(Duration::from_millis(by_ms))),
            Edit::SetPriority(priority) => row.priority = Some(priority),
            Edit::Revive => {}
        }
        self.run_row(row, answers::read_edited)
    }

    fn status(&self, id: String) -> Answer<'_, Option<Status>> {
        self.run_row(row("status", &*id), move |answer| {
            answers::read_status(&id, answer)
        })
    }

    fn counts(&self) -> Answer<'_, Counts> {
        Box::pin(async {
            self.catch_up().await?;
            let rows = self.query("select duewheel.counts($1)", vec![]).await?;
            let counts: Vec<i64> = column(rows.first().ok_or_else(wrong_shape)?, 0)?;
            let counts = <[i64; 5]>::try_from(counts).map_err(|_| wrong_shape())?;
            Ok(Counts::from_array(counts.map(i64::cast_unsigned)))
        })
    }

    fn list(&self, state: State, cursor: Option<String>, limit: usize) -> Answer<'_, Page> {
        Box::pin(async move {
            let arguments = vec![
                argument(state.name(), Type::TEXT),
                argument(
                    cursor.as_deref().map(read_cursor).transpose()?,
                    Type::INT8_ARRAY,
                ),
                argument(limit as i32, Type::INT4),
            ];
            self.catch_up().await?;
            let mut page = Page::default();
            for row in self
                .query("select * from duewheel.list($1, $2, $3, $4)", arguments)
                .await?
            {
                let id = answers::read_text(column(&row, "task_id")?)?;
                page.tasks
                    .extend(answers::read_status(&id, column(&row, "status")?)?);
                if column(&row, "ends_page")? {
                    let parts = column::<Vec<i64>>(&row, "cursor")?;
                    page.next = Some(Vec::from_iter(parts.iter().map(i64::to_string)).join("."));
                }
            }
            Ok(page)
        })
    }

    fn wake_ups(&self) -> watch::Receiver<()> {
        self.store.listener.subscribe(self.info.key)
    }

    fn is_postgres(&self) -> bool {
        true
    }
}

impl LostClaims for PostgresQueue {
    fn release(&self, token: u64) -> Answer<'_, ()> {
        let release = move || {
            let token = argument(token.cast_signed(), Type::INT8);
            self.query("select duewheel.release_claim($1, $2)", vec![token])
        };
        Box::pin(async move {
            release().await?;
            sleep(SECOND_RELEASE).await;
            release().await.map(drop)
        })
    }
}

/// A cursor is three numbers, joined by dots.
fn read_cursor(cursor: &str) -> Result<Vec<i64>, Error> {
    let parts: Option<Vec<_>> = cursor.split('.').map(|part| part.parse().ok()).collect();
    let parts = parts.filter(|parts| parts.len() == 3);
    parts.ok_or_else(|| Kind::InvalidInput.error("bad cursor"))
}
