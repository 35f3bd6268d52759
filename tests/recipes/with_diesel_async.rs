use diesel::{result::Error, sql_types::Text};
use diesel_async::{AsyncPgConnection, RunQueryDsl};
use duewheel::postgres::{Executor, ExecutorError};

pub struct InTransaction<'a>(pub &'a mut AsyncPgConnection);

#[derive(diesel::QueryableByName)]
struct Row(#[diesel(sql_type = Text, column_name = answer)] String);

impl Executor for InTransaction<'_> {
    async fn query_text(&mut self, sql: &str, args: &[&str]) -> Result<String, ExecutorError> {
        // Diesel reads a raw query's columns by name, so this gives the one column a name.
        let query = diesel::sql_query(format!("select ({sql}) as answer")).into_boxed();
        let query = (args.iter()).fold(query, |query, arg| query.bind::<Text, _>(*arg));
        match query.get_result(self.0).await {
            Ok(Row(answer)) => Ok(answer),
            Err(Error::DatabaseError(_, error)) => {
                let code = error.sqlstate().map(|code| code.to_string());
                Err(ExecutorError::new(code.as_deref(), error.message()))
            }
            Err(error) => Err(ExecutorError::new(None, error)),
        }
    }
}
