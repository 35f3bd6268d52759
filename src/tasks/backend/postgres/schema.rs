//! The schema `duewheel`: checking its format, and installing or upgrading it.

use std::sync::Arc;

use tokio::time::sleep;

use super::connection::{Connection, column};
use super::failure::{Failure, Recovery};
use super::settings::Settings;
use crate::client::backoff::Backoff;
use crate::error::{Error, Kind};
use crate::tasks::backend::Opening;

/// Of the tables.
const FORMAT: i32 = 2;
/// `duewheel.functions_version`. Raise both whenever a released function changes.
const FUNCTIONS: i32 = 1;
/// An upgrade gives up soon if the tables are in use, and is tried this often.
const UPGRADE_TRIES: u32 = 10;

pub const SQL: &str = concat!(
    include_str!("sql/tables.sql"),
    include_str!("sql/upgrade.sql"),
    include_str!("sql/added_tables.sql"),
    include_str!("sql/triggers.sql"),
    include_str!("sql/rules.sql"),
    include_str!("sql/calls.sql"),
    include_str!("sql/batch.sql"),
    include_str!("sql/rate.sql"),
    include_str!("sql/groups.sql"),
    include_str!("sql/turns.sql"),
    include_str!("sql/claim.sql"),
    include_str!("sql/work.sql"),
    include_str!("sql/schedules.sql"),
    include_str!("sql/inspection.sql"),
    include_str!("sql/queues.sql"),
    include_str!("sql/workers.sql"),
    include_str!("sql/bulk.sql"),
    include_str!("sql/public.sql"),
);

/// Instances that start together take turns. The lock's key is "duewheel" in ASCII.
const BEGIN_INSTALL: &str = "begin isolation level read committed;
    set local search_path = pg_catalog; select pg_advisory_xact_lock(x'647565776865656c'::bigint)";

/// What a database has. The order is that of its age.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Installed {
    format: i32,
    /// 0 in a format that is not ours.
    functions: i32,
    /// False after a restore of the schema alone.
    has_id: bool,
}

const CURRENT: Installed = Installed {
    format: FORMAT,
    functions: FUNCTIONS,
    has_id: true,
};

/// Gives the store's id.
pub(super) async fn check_or_install(
    settings: &Arc<Settings>,
    opening: Opening,
) -> Result<String, Error> {
    let connection = Connection::open(settings, None).await?;
    let checked = async {
        match installed(&connection).await? {
            None if opening == Opening::Existing => {
                let server = &connection.server;
                return Err(Kind::InvalidInput.error(format!(
                    "there is no store here: this database of PostgreSQL at {server} has no schema duewheel"
                )));
            }
            found if opening == Opening::CreateOrUpgrade && found < Some(CURRENT) => {
                install(&connection, found).await?;
            }
            _ => {}
        }
        check(&connection).await
    };
    let checked = checked.await;
    connection.close().await;
    checked
}

async fn install(connection: &Connection, found: Option<Installed>) -> Result<(), Error> {
    let lacks_only_id =
        found.is_some_and(|found| (found.format, found.functions) == (FORMAT, FUNCTIONS));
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
            // The database's name alone will do as an id.
            Err(Failure { error, .. }) if error.is_denied() && lacks_only_id => {
                return Ok(connection.execute("rollback").await?);
            }
            Err(Failure { error, .. }) if error.is_denied() => {
                let (state, remedy) = found.map_or(("missing", "create"), |_| ("old", "upgrade"));
                let context = format_args!(
                    "the schema duewheel is {state}, and this role may not {remedy} it: have its owner run \
                     duewheel::postgres::SCHEMA_SQL"
                );
                return Err(Kind::Denied.because(context, error));
            }
            Err(failure) => return Err(failure.error),
        }
    }
    if found.is_some_and(|found| found.format < FORMAT) {
        tracing::warn!(format = FORMAT, "schema upgraded");
    }
    Ok(())
}

async fn try_install(connection: &Connection) -> Result<(), Failure> {
    connection.execute(BEGIN_INSTALL).await?;
    if installed(connection).await? < Some(CURRENT) {
        connection.execute(SQL).await?;
    }
    connection.execute("commit").await
}

/// `None` if the schema is missing or empty.
async fn installed(connection: &Connection) -> Result<Option<Installed>, Failure> {
    match is_installed(connection).await? {
        true => read_versions(connection).await.map(Some),
        false => Ok(None),
    }
}

async fn read_versions(connection: &Connection) -> Result<Installed, Failure> {
    // If the table is empty, the columns show the format: `earlier_forget_ms` is in both, and `store_id` in format 2.
    let sql = "select (select max(version) from duewheel.format), count(*)::int from pg_catalog.pg_attribute
        where attrelid = pg_catalog.to_regclass('duewheel.tasks') and attname = 'earlier_forget_ms'
            or attrelid = pg_catalog.to_regclass('duewheel.format') and attname = 'store_id'";
    let row = connection.query_in_open_transaction(sql).await?;
    let stored: Option<i32> = column(&row, 0)?;
    let format = stored.unwrap_or(column(&row, 1)?);
    let functions = match format {
        ..=0 => return Err(incompatible(connection, "has no known format").into()),
        FORMAT => {
            let sql = "select duewheel.functions_version()";
            column(&connection.query_in_open_transaction(sql).await?, 0)?
        }
        _ => 0,
    };
    let has_id = stored.is_some();
    Ok(Installed {
        format,
        functions,
        has_id,
    })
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

/// For each new connection, since it may lead to a database that was upgraded or restored. Gives the store's id.
pub(super) async fn check(connection: &Connection) -> Result<String, Error> {
    let why = match read_versions(connection).await? {
        Installed {
            format: FORMAT,
            functions: FUNCTIONS..,
            ..
        } => {
            let sql = "select duewheel.store_id(), duewheel.catch_up_arrivals()";
            return column(&connection.query_one(sql, &[]).await?, 0);
        }
        Installed { format, .. } if format > FORMAT => {
            format!("is in format {format}, newer than format {FORMAT}, which this duewheel reads")
        }
        Installed {
            format, functions, ..
        } => format!(
            "is in format {format} with functions of version {functions}, and looking at a store never upgrades it: \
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
