//! Tasks that commit together with your own rows, on a `postgres://` store.
//!
//! [`TaskQueue::add_in`](crate::tasks::TaskQueue::add_in) and its kin, and
//! [`Lease::ack_in`](crate::tasks::Lease::ack_in), run in a transaction of yours, through your own
//! driver. All that they need of it is an [`Executor`].
//!
//! | Feature | Implements `Executor` for |
//! | --- | --- |
//! | `with-tokio-postgres-0_7` | `Client` and `Transaction` |
//! | `with-sqlx-0_9` | `PgConnection` and `Transaction` |
//!
//! `docs/postgres.md` has the whole guide, and `docs/postgres-drivers.md` has recipes for other
//! drivers.

#[cfg(feature = "with-sqlx-0_9")]
mod with_sqlx_0_9;
#[cfg(feature = "with-tokio-postgres-0_7")]
mod with_tokio_postgres_0_7;

use std::fmt;

/// The SQL that creates or upgrades the schema `duewheel`, for a migration tool. Run it in one
/// transaction.
///
/// [`Store::open`](crate::tasks::Store::open) runs it by itself if the schema is missing or old, and
/// the role may.
pub const SCHEMA_SQL: &str = crate::tasks::POSTGRES_SCHEMA;

/// A connection or a transaction of any driver, to the database that the store was opened on.
///
/// ```
/// use duewheel::postgres::{Executor, ExecutorError};
/// use tokio_postgres::types::ToSql;
///
/// struct InTransaction<'a>(&'a tokio_postgres::Transaction<'a>);
///
/// impl Executor for InTransaction<'_> {
///     async fn query_text(&mut self, sql: &'static str, args: &[&str]) -> Result<String, ExecutorError> {
///         let args: Vec<_> = args.iter().map(|arg| arg as &(dyn ToSql + Sync)).collect();
///         let row = self.0.query_one(sql, &args).await;
///         row.and_then(|row| row.try_get(0)).map_err(|error| match error.as_db_error() {
///             Some(error) => ExecutorError::new(Some(error.code().code()), error.message()),
///             None => ExecutorError::new(None, error),
///         })
///     }
/// }
/// ```
pub trait Executor: Send {
    /// Runs one statement, with `args` bound to `$1`, `$2` and so on as `text`. The statement gives
    /// one row of one `text` column, and neither that nor any argument is ever null.
    ///
    /// There are only a few different statements, so a driver may prepare and cache them.
    fn query_text(
        &mut self,
        sql: &'static str,
        args: &[&str],
    ) -> impl Future<Output = Result<String, ExecutorError>> + Send;
}

/// Why an [`Executor`] failed.
#[derive(Debug, Clone)]
pub struct ExecutorError {
    sqlstate: Option<String>,
    message: String,
}

impl ExecutorError {
    /// `sqlstate` is the server's five-character error code, or `None` if the server gave no
    /// answer. It decides which of [`Error`](crate::tasks::Error)'s predicates holds.
    ///
    /// Leave the error's `DETAIL` out of `message`, since it can quote a payload.
    pub fn new(sqlstate: Option<&str>, message: impl fmt::Display) -> Self {
        Self {
            sqlstate: sqlstate.map(str::to_owned),
            message: message.to_string(),
        }
    }

    /// The server's error code, if it gave one.
    #[must_use]
    pub fn sqlstate(&self) -> Option<&str> {
        self.sqlstate.as_deref()
    }
}

impl fmt::Display for ExecutorError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.sqlstate {
            Some(code) => write!(f, " (SQLSTATE {code})"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for ExecutorError {}

/// Not a `From`, which would put the version of our own driver into the public API.
pub(crate) fn from_tokio_postgres(error: &tokio_postgres::Error) -> ExecutorError {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(error), _) => ExecutorError::new(Some(error.code().code()), error.message()),
        (None, Some(cause)) => ExecutorError::new(None, format_args!("{error}: {cause}")),
        (None, None) => ExecutorError::new(None, error),
    }
}
