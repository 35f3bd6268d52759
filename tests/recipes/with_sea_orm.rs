use duewheel::postgres::{Executor, ExecutorError};
use sea_orm::{ConnectionTrait, DatabaseTransaction, DbBackend, DbErr, RuntimeErr, Statement};

pub struct InTransaction<'a>(pub &'a DatabaseTransaction);

impl Executor for InTransaction<'_> {
    async fn query_text(&mut self, sql: &str, args: &[&str]) -> Result<String, ExecutorError> {
        let values = args.iter().map(|&arg| arg.into());
        let statement = Statement::from_sql_and_values(DbBackend::Postgres, sql, values);
        let row = self.0.query_one_raw(statement).await;
        let no_row = || DbErr::RecordNotFound(sql.to_owned());
        let answer = row.and_then(|row| row.ok_or_else(no_row)?.try_get_by_index(0));
        answer.map_err(|error| match &error {
            DbErr::Query(RuntimeErr::SqlxError(cause)) => match cause.as_database_error() {
                Some(cause) => ExecutorError::new(cause.code().as_deref(), cause.message()),
                None => ExecutorError::new(None, cause),
            },
            _ => ExecutorError::new(None, error),
        })
    }
}
