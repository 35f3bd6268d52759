//! A handle's end of a PostgreSQL queue: sends rows and statements, and waits out locked rows.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::types::Type;

use super::Postgres;
use super::answers::{self, BUSY};
use super::batch::{Batches, Row, Rows};
use super::claims::Bookmark;
use super::connection::column;
use super::driver::CallTo;
use super::failure::wrong_shape;
use super::statement::{self, OwnedArgument, argument};
use crate::client::backoff::Backoff;
use crate::client::batcher::ServerCall;
use crate::client::mailbox::Mailbox;
use crate::error::{Error, Kind};
use crate::tasks::backend::{Answer, LeaseId, Observer};
use crate::tasks::model::time::When;

/// Between tries on a locked row. Most locks are a rival claim's, and last a millisecond.
const LOCKED: Backoff = Backoff {
    first: Duration::from_millis(1),
    longest: Duration::from_millis(200),
};

pub(super) struct PostgresQueue {
    pub store: Arc<Postgres>,
    pub queue: Arc<Queue>,
}

/// What the drivers need to know of a queue.
pub(super) struct Queue {
    pub name: String,
    /// The result of `duewheel.queue_key`.
    pub key: i64,
    pub observer: Observer,
    pub bookmark: Mutex<Option<Bookmark>>,
}

impl Queue {
    /// Reports the leases that a claim or a catch-up ended.
    pub fn report_expiries(&self, row: &tokio_postgres::Row) -> Result<(), Error> {
        let ids = column::<Option<Vec<Vec<u8>>>>(row, "expired_ids")?.unwrap_or_default();
        let transitions = column::<Option<Vec<&str>>>(row, "transitions")?.unwrap_or_default();
        for (id, transitions) in ids.into_iter().zip(&transitions) {
            let id = answers::read_text(id)?.into();
            (self.observer)(&answers::read_events(&id, transitions)?);
        }
        Ok(())
    }
}

pub(super) fn row(action: &'static str, id: impl Into<Arc<str>>) -> Row {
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
        let row = statement::query_one(&store.statements, sql, arguments).await?;
        let queue = Arc::new(Queue {
            name: name.to_owned(),
            key: column(&row, 0)?,
            observer,
            bookmark: Mutex::new(None),
        });
        Ok(Self { store, queue })
    }

    /// Gives an answer for each row. Rows that are locked are tried again, within the time limit.
    pub async fn run(
        &self,
        mailbox: &Mailbox<CallTo<Batches>>,
        rows: Vec<Arc<Row>>,
    ) -> Result<Vec<String>, Error> {
        let send = |rows| {
            let queue = self.queue.clone();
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
        (answers.iter()).try_for_each(|answer| answers::refuse_if_copying(answer))?;
        Ok(answers)
    }

    pub fn run_row<T>(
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

    pub fn run_on_lease(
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

    /// Runs a statement that gives one row.
    pub async fn query(
        &self,
        sql: &'static str,
        arguments: Vec<OwnedArgument>,
    ) -> Result<tokio_postgres::Row, Error> {
        statement::query_one(&self.store.statements, sql, arguments).await
    }

    pub fn key(&self) -> OwnedArgument {
        argument(self.queue.key, Type::INT8)
    }

    pub fn name(&self) -> OwnedArgument {
        argument(self.queue.name.as_bytes().to_vec(), Type::BYTEA)
    }

    /// Ends the expired leases and forgets the lapsed dead tasks, a few in each statement.
    pub async fn catch_up(&self) -> Result<(), Error> {
        loop {
            let row = self
                .query("select * from duewheel.catch_up($1)", vec![self.key()])
                .await?;
            self.queue.report_expiries(&row)?;
            if !column(&row, "has_more")? {
                return Ok(());
            }
        }
    }
}
