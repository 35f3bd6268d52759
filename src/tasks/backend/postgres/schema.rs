//! The schema `duewheel`: checking its format, and installing or upgrading it.

use std::sync::Arc;

use tokio::time::sleep;

use super::connection::{Connection, column};
use super::failure::{Failure, Recovery};
use super::settings::Settings;
use crate::client::backoff::Backoff;
use crate::error::{Error, Kind};
use crate::tasks::backend::Opening;

const FORMAT: i32 = 2;
/// An upgrade gives up soon if the tables are in use, and is tried this often.
const UPGRADE_TRIES: u32 = 10;

pub const SQL: &str = concat!(
    include_str!("sql/tables.sql"),
    include_str!("sql/upgrade.sql"),
    include_str!("sql/triggers.sql"),
    include_str!("sql/rules.sql"),
    include_str!("sql/calls.sql"),
    include_str!("sql/batch.sql"),
    include_str!("sql/rate.sql"),
    include_str!("sql/claim.sql"),
    include_str!("sql/work.sql"),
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
    let checked = async {
        match format_of(&connection).await? {
            Some(FORMAT..) => {}
            Some(_) if opening == Opening::Existing => {}
            None if opening == Opening::Existing => {
                let server = &connection.server;
                return Err(Kind::InvalidInput.error(format!(
                    "there is no store here: this database of PostgreSQL at {server} has no schema duewheel"
                )));
            }
            format => install(&connection, format).await?,
        }
        check_format(&connection).await
    };
    let checked = checked.await;
    connection.close().await;
    checked
}

async fn install(connection: &Connection, format: Option<i32>) -> Result<(), Error> {
    for tries in 1.. {
        match try_install(connection).await {
            Ok(()) => break,
            Err(Failure { recovery, .. })
                if matches!(recovery, Recovery::Retry | Recovery::ReconnectAndRetry)
                    && tries < UPGRADE_TRIES =>
            {
                connection.execute("rollback").await?;
                sleep(Backoff::OUTAGE.after(tries)).await;
            }
            Err(Failure { error, .. }) if error.is_denied() => {
                let (state, remedy) = format.map_or(("missing", "create"), |_| ("old", "upgrade"));
                let context = format_args!(
                    "the schema duewheel is {state}, and this role may not {remedy} it: have its owner run \
                     duewheel::postgres::SCHEMA_SQL"
                );
                return Err(Kind::Denied.because(context, error));
            }
            Err(failure) => return Err(failure.error),
        }
    }
    if format.is_some() {
        tracing::warn!(format = FORMAT, "schema upgraded");
    }
    Ok(())
}

async fn try_install(connection: &Connection) -> Result<(), Failure> {
    connection.execute(BEGIN_INSTALL).await?;
    if format_of(connection).await? < Some(FORMAT) {
        connection.execute(SQL).await?;
    }
    connection.execute("commit").await
}

/// `None` if the schema is missing or empty.
async fn format_of(connection: &Connection) -> Result<Option<i32>, Failure> {
    match is_installed(connection).await? {
        true => read_format(connection).await.map(Some),
        false => Ok(None),
    }
}

async fn read_format(connection: &Connection) -> Result<i32, Failure> {
    let sql = "select max(version) from duewheel.format";
    match column(&connection.query_in_open_transaction(sql).await?, 0)? {
        Some(format @ 1..) => Ok(format),
        _ => Err(incompatible(connection, "has no known format").into()),
    }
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
    let why = match read_format(connection).await? {
        FORMAT => return Ok(()),
        format @ FORMAT.. => {
            format!("is in format {format}, newer than format {FORMAT}, which this duewheel reads")
        }
        format => format!(
            "is in format {format}, and looking at a store never upgrades it: \
             start your service on this release once, since `Store::open` upgrades the schema"
        ),
    };
    Err(incompatible(connection, &why))
}

fn incompatible(connection: &Connection, why: &str) -> Error {
    let server = &connection.server;
    Kind::Incompatible.error(format!(
        "the schema duewheel of PostgreSQL at {server} {why}"
    ))
}
