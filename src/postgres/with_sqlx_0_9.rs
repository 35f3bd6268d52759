//! `Executor` for sqlx 0.9.

use sqlx::{PgConnection, Postgres, Transaction};

use super::{Executor, ExecutorError};

impl Executor for PgConnection {
    async fn query_text(
        &mut self,
        sql: &'static str,
        args: &[&str],
    ) -> Result<String, ExecutorError> {
        let query = (args.iter()).fold(sqlx::query_scalar(sql), |query, arg| query.bind(*arg));
        query
            .fetch_one(self)
            .await
            .map_err(|error| match error.as_database_error() {
                Some(error) => ExecutorError::new(error.code().as_deref(), error.message()),
                None => ExecutorError::new(None, error),
            })
    }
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
