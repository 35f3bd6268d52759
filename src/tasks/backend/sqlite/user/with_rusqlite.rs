//! Running a call on a rusqlite connection.

use std::task::Poll;

use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, Statement};

use super::super::poll_once;
use super::super::sql::bind;
use super::{Driver, Work, explain};
use crate::error::Error;
use crate::tasks::backend::transaction::Target;

/// rusqlite's own method of this name is chosen if the program has its `cache` feature, as it does by default. We cannot
/// ask for that feature, since the versions that always cache do not have it.
#[allow(dead_code)]
trait Uncached {
    fn prepare_cached(&self, sql: &str) -> rusqlite::Result<Statement<'_>>;
}

impl Uncached for Connection {
    fn prepare_cached(&self, sql: &str) -> rusqlite::Result<Statement<'_>> {
        self.prepare(sql)
    }
}

impl Driver for &Connection {
    async fn query(
        &mut self,
        sql: &'static str,
        values: &[ValueRef<'_>],
    ) -> Result<Vec<Vec<Value>>, Error> {
        let mut statement = self.prepare_cached(sql).map_err(failure)?;
        let columns = statement.column_count();
        let rows = statement.query_map(bind(values), |row| {
            let own = |column| match row.get_ref_unwrap(column) {
                ValueRef::Integer(number) => Value::Integer(number),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Value::Blob(bytes.to_vec()),
                ValueRef::Null | ValueRef::Real(_) => Value::Null,
            };
            Ok((0..columns).map(own).collect())
        });
        rows.and_then(Iterator::collect).map_err(failure)
    }
}

/// Outside a transaction, it commits by itself.
pub(crate) fn run_blocking<W: Work>(
    work: W,
    mut connection: &Connection,
    target: Target<'_>,
) -> Result<W::Output, Error> {
    let is_alone = connection.is_autocommit();
    let [begin, keep, undo] = match is_alone {
        true => ["BEGIN", "COMMIT", "ROLLBACK"],
        false => [
            "SAVEPOINT duewheel",
            "RELEASE duewheel",
            "ROLLBACK TO duewheel; RELEASE duewheel",
        ],
    };
    let run = move |sql| connection.prepare_cached(sql)?.execute([]);
    run(begin).map_err(failure)?;
    let Poll::Ready(result) = poll_once(work.run(&mut connection, target)) else {
        unreachable!("rusqlite's calls block");
    };
    let kept = result.and_then(|result| run(keep).map(|_| result).map_err(failure));
    kept.inspect_err(|error| {
        // A refused acknowledgement has left what forbids the commit. SQLite may have rolled back already.
        let _ = connection.execute_batch(if error.is_lease_lost() && !is_alone {
            keep
        } else {
            undo
        });
    })
}

fn failure(error: rusqlite::Error) -> Error {
    let code = match &error {
        rusqlite::Error::SqlInputError { error, .. } => Some(error),
        other => other.sqlite_error(),
    };
    #[allow(
        clippy::useless_conversion,
        reason = "it is `NonZero` from rusqlite 0.44 on"
    )]
    explain(code.map(|code| code.extended_code.into()), error)
}
