//! `Executor` for tokio-postgres 0.7.

use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Transaction};

use super::{Executor, ExecutorError, from_tokio_postgres};

/// An unnamed statement takes one round trip, and works through PgBouncer.
async fn query_text(client: &Client, sql: &str, args: &[&str]) -> Result<String, ExecutorError> {
    let args = args
        .iter()
        .map(|arg| (arg as &(dyn ToSql + Sync), Type::TEXT));
    let row = client.query_typed_one(sql, &Vec::from_iter(args)).await;
    row.and_then(|row| row.try_get(0))
        .map_err(|error| from_tokio_postgres(&error))
}

impl Executor for Client {
    async fn query_text(
        &mut self,
        sql: &'static str,
        args: &[&str],
    ) -> Result<String, ExecutorError> {
        query_text(self, sql, args).await
    }
}

impl Executor for Transaction<'_> {
    async fn query_text(
        &mut self,
        sql: &'static str,
        args: &[&str],
    ) -> Result<String, ExecutorError> {
        query_text(self.client(), sql, args).await
    }
}
