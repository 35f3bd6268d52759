use duewheel::postgres::{Executor, ExecutorError};

pub struct InTransaction<'a>(pub &'a mut sqlx::PgConnection);

impl Executor for InTransaction<'_> {
    async fn query_text(&mut self, sql: &str, args: &[&str]) -> Result<String, ExecutorError> {
        let query = (args.iter()).fold(sqlx::query_scalar(sql), |query, arg| query.bind(*arg));
        let answer = query.fetch_one(&mut *self.0).await;
        answer.map_err(|error| match error.as_database_error() {
            Some(error) => ExecutorError::new(error.code().as_deref(), error.message()),
            None => ExecutorError::new(None, error),
        })
    }
}
