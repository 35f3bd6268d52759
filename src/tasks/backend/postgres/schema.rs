//! The schema `duewheel`: checking its format, and installing it.

use std::sync::Arc;

use super::connection::{Connection, column};
use super::failure::Failure;
use super::settings::Settings;
use crate::error::{Error, Kind};
use crate::tasks::backend::Opening;

const FORMAT: i32 = 1;

pub const SQL: &str = concat!(
    include_str!("sql/tables.sql"),
    include_str!("sql/rules.sql"),
    include_str!("sql/calls.sql"),
    include_str!("sql/batch.sql"),
    include_str!("sql/rate.sql"),
    include_str!("sql/claim.sql"),
    include_str!("sql/schedules.sql"),
    include_str!("sql/inspection.sql"),
    include_str!("sql/queues.sql"),
    include_str!("sql/bulk.sql"),
    include_str!("sql/public.sql"),
);

/// Instances that start together take turns. The lock's key is "duewheel" in ASCII.
const BEGIN_INSTALL: &str = "begin isolation level read committed;
    set local search_path = pg_catalog; select pg_advisory_xact_lock(x'647565776865656c'::bigint)";

pub(super) async fn check_or_install(
    settings: &Arc<Settings>,
    opening: Opening,
) -> Result<(), Error> {
    let connection = Connection::open(settings, None).await?;
    let installed = install_on(&connection, opening)
        .await
        .map_err(|failure| failure.error);
    let checked = match installed {
        Ok(()) => check_format(&connection).await,
        Err(error) if error.is_denied() => Err(Kind::Denied.because(
            "the schema duewheel is missing, and this role may not create it: have its owner run \
             duewheel::postgres::SCHEMA_SQL",
            error,
        )),
        Err(error) => Err(error),
    };
    connection.close().await;
    checked
}

async fn install_on(connection: &Connection, opening: Opening) -> Result<(), Failure> {
    if is_installed(connection).await? {
        return Ok(());
    }
    if opening == Opening::Existing {
        let server = &connection.server;
        let message = format!(
            "there is no store here: this database of PostgreSQL at {server} has no schema duewheel"
        );
        return Err(Kind::InvalidInput.error(message).into());
    }
    connection.execute(BEGIN_INSTALL).await?;
    if !is_installed(connection).await? {
        connection.execute(SQL).await?;
    }
    connection.execute("commit").await
}

/// This reads the catalog's tables, since a look-up by name may use a cache that is out of date.
async fn is_installed(connection: &Connection) -> Result<bool, Failure> {
    let sql = "select count(*) > 0, count(*) filter (where relname = 'format') > 0 from (
            select relnamespace, relname from pg_catalog.pg_class
            union all select pronamespace, null from pg_catalog.pg_proc
        ) objects join pg_catalog.pg_namespace n on n.oid = relnamespace
        where nspname = 'duewheel'";
    let row = connection.query_in_open_transaction(sql).await?;
    match (column(&row, 0)?, column(&row, 1)?) {
        (true, false) => {
            let server = &connection.server;
            let message = format!("PostgreSQL at {server} has a schema duewheel that is not ours");
            Err(Kind::Incompatible.error(message).into())
        }
        (_, has_format) => Ok(has_format),
    }
}

pub(super) async fn check_format(connection: &Connection) -> Result<(), Error> {
    let row = connection.query_one("select max(version) from duewheel.format", &[]);
    let why = match column(&row.await.map_err(|failure| failure.error)?, 0)? {
        Some(FORMAT) => return Ok(()),
        Some(format) if format > FORMAT => {
            format!("is in format {format}, newer than format {FORMAT}, which this duewheel reads")
        }
        _ => "has no known format".to_owned(),
    };
    let server = &connection.server;
    Err(Kind::Incompatible.error(format!(
        "the schema duewheel of PostgreSQL at {server} {why}"
    )))
}
