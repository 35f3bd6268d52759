//! `Executor` for sqlx 0.9.
//!
//! A named statement is the fastest, but fails behind a pooler that does not track them, and the failure
//! would abort the user's transaction. So we name ours only where the application has named its own.

use sqlx::{AssertSqlSafe, Connection, PgConnection, Postgres, Row, Transaction};

use super::{Executor, ExecutorError};

impl Executor for PgConnection {
    async fn query_text(
        &mut self,
        sql: &'static str,
        args: &[&str],
    ) -> Result<String, ExecutorError> {
        let may_name = self.cached_statements_size() > 0;
        let row = if may_name || self.is_in_transaction() {
            let query = (args.iter()).fold(sqlx::query(sql), |query, arg| query.bind(*arg));
            query.persistent(may_name).fetch_one(self).await
        } else {
            // sqlx prepares in one round trip and binds in the next. Outside a transaction, a pooler
            // can give the two to different server processes.
            let query = sqlx::raw_sql(AssertSqlSafe(with_arguments(sql, args)));
            query.fetch_one(self).await
        };
        row.and_then(|row| row.try_get(0))
            .map_err(|error| match error.as_database_error() {
                Some(error) => ExecutorError::new(error.code().as_deref(), error.message()),
                None => ExecutorError::new(None, error),
            })
    }
}

/// Writes each argument in place of its `$N`, in hex so that nothing needs escaping.
fn with_arguments(sql: &str, args: &[&str]) -> String {
    let mut parts = sql.split('$');
    let mut whole = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = part[..part.len() - rest.len()].parse::<usize>().ok();
        whole += &match number.and_then(|number| args.get(number.checked_sub(1)?)) {
            Some(arg) => {
                let hex = hex::encode(arg);
                format!("pg_catalog.convert_from(pg_catalog.decode('{hex}', 'hex'), 'UTF8'){rest}")
            }
            None => format!("${part}"),
        };
    }
    whole
}

impl Executor for Transaction<'_, Postgres> {
    async fn query_text(
        &mut self,
        sql: &'static str,
        args: &[&str],
    ) -> Result<String, ExecutorError> {
        PgConnection::query_text(self, sql, args).await
    }
}
