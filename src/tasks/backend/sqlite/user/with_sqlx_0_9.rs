//! Running a call on a connection or a transaction of sqlx 0.9.

use rusqlite::ffi::SQLITE_ERROR;
use rusqlite::types::{Value, ValueRef};
use sqlx::sqlite::SqliteRow;
use sqlx::{Connection, Row, Sqlite, SqliteConnection, TypeInfo, ValueRef as _};

use super::{Driver, Work, explain};
use crate::error::Error;
use crate::tasks::backend::transaction::{Calls, Target};
use crate::tasks::backend::{Decodable, LeaseId};
use crate::tasks::model::{Cancelling, Edit, Edited, NewTask, Policy};
use crate::tasks::{Added, Status};

impl Driver for SqliteConnection {
    async fn query(
        &mut self,
        sql: &'static str,
        values: &[ValueRef<'_>],
    ) -> Result<Vec<Vec<Value>>, Error> {
        let query = values
            .iter()
            .fold(sqlx::query(sql), |query, &value| match value {
                ValueRef::Integer(number) => query.bind(number),
                ValueRef::Text(text) => query.bind(&*String::from_utf8_lossy(text)),
                ValueRef::Blob(bytes) => query.bind(bytes),
                ValueRef::Null | ValueRef::Real(_) => query.bind(None::<i64>),
            });
        let rows = query.fetch_all(self).await.map_err(failure)?;
        let read = |row: &SqliteRow| (0..row.len()).map(|column| own(row, column)).collect();
        rows.iter()
            .map(read)
            .collect::<Result<_, _>>()
            .map_err(failure)
    }
}

fn own(row: &SqliteRow, column: usize) -> sqlx::Result<Value> {
    let value = row.try_get_raw(column)?;
    match value.type_info().name() {
        _ if value.is_null() => Ok(Value::Null),
        "INTEGER" => row.try_get_unchecked(column).map(Value::Integer),
        _ => row.try_get_unchecked(column).map(Value::Blob),
    }
}

/// In a savepoint, so that a call which fails or is dropped leaves nothing. Outside a transaction, it commits by itself.
async fn run<W: Work>(
    connection: &mut SqliteConnection,
    target: Target<'_>,
    work: W,
) -> Result<W::Output, Error> {
    let is_nested = connection.is_in_transaction();
    match connection.begin().await {
        Ok(mut transaction) => {
            let result = work.run(&mut *transaction, target).await;
            // A refused acknowledgement has left what forbids the commit.
            if result.is_ok() || is_nested && result.as_ref().is_err_and(Error::is_lease_lost) {
                let committed = transaction.commit().await.map_err(failure);
                return result.and_then(|result| committed.map(|()| result));
            }
            return result;
        }
        // sqlx does not know of a transaction that a statement began.
        Err(error) if code_of(&error) == Some(SQLITE_ERROR) => {}
        Err(error) => return Err(failure(error)),
    }
    work.run(connection, target).await
}

fn code_of(error: &sqlx::Error) -> Option<i32> {
    error.as_database_error()?.code()?.parse().ok()
}

fn failure(error: sqlx::Error) -> Error {
    explain(code_of(&error), error)
}

macro_rules! make_calls_on {
    ($connection:ty) => {
        impl Calls for $connection {
            async fn add(
                &mut self,
                target: Target<'_>,
                task: &NewTask,
                policy: Policy,
            ) -> Result<Added, Error> {
                run(self, target, super::add(task, policy)).await
            }

            async fn cancel(
                &mut self,
                target: Target<'_>,
                id: &str,
                decodable: Decodable,
            ) -> Result<Cancelling, Error> {
                run(self, target, super::cancel(id, decodable)).await
            }

            async fn edit(
                &mut self,
                target: Target<'_>,
                id: &str,
                edit: Edit,
            ) -> Result<Edited, Error> {
                run(self, target, super::edit(id, edit)).await
            }

            async fn remove(
                &mut self,
                target: Target<'_>,
                id: &str,
            ) -> Result<Option<Status>, Error> {
                run(self, target, super::remove(id)).await
            }

            async fn remove_group(
                &mut self,
                target: Target<'_>,
                group: &str,
            ) -> Result<u64, Error> {
                run(self, target, super::RemoveGroup(group)).await
            }

            async fn ack(&mut self, target: Target<'_>, lease: &LeaseId) -> Result<(), Error> {
                run(self, target, super::ack(lease)).await
            }
        }
    };
}

make_calls_on!(SqliteConnection);
make_calls_on!(sqlx::Transaction<'_, Sqlite>);
