//! Opens a database, and gives it our tables if it lacks them. It leaves all else in it alone.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Result as SqlResult};

use super::failure::{failure, newer_format, stopped};
use super::paths::{check_directory, with_suffix};
use super::upgrade;
use crate::error::{Error, Kind};
use crate::tasks::backend::Opening;

pub(super) const FORMAT: i64 = 3;

const DURABLE: &str = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON";
/// The store checkpoints by itself, between transactions. The automatic one is for large payloads.
const SETTINGS: &str = "PRAGMA cache_size = -32768; PRAGMA temp_store = MEMORY;
    PRAGMA wal_autocheckpoint = 16000; PRAGMA journal_size_limit = 67108864";

/// What a database holds of ours.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Nothing,
    Older { format: i64 },
    Current,
}

/// Gives the store's connection, which never waits for a lock, and a second one for backups and checkpoints.
pub(super) fn open(
    path: &Path,
    opening: Opening,
    time_limit: Duration,
) -> Result<[Connection; 2], Error> {
    check_directory(path)?;
    if opening == Opening::Existing && matches!(path.try_exists(), Ok(false)) {
        return Err(no_store(path));
    }
    let fail = |error| failure(path, error);
    // If we refuse the file, closing must not copy a log that a crash left into it.
    let has_log = (path.canonicalize()).is_ok_and(|file| with_suffix(&file, "-wal").exists());
    let connection = connect(path, time_limit).map_err(fail)?;
    keep_log_on_close(&connection, has_log).map_err(fail)?;
    check_writable(&connection, time_limit).map_err(fail)?;
    let found = match (identify(&connection, path)?, opening) {
        (Found::Nothing, Opening::Existing) => return Err(no_store(path)),
        (Found::Older { format }, Opening::Existing) => {
            return Err(Kind::Incompatible.error(format!(
                "{} is in format {format}, and looking at a store never upgrades it: \
                 start your service on this release once, since `Store::open` upgrades the file",
                path.display()
            )));
        }
        (found, _) => found,
    };
    (connection
        .execute_batch(DURABLE)
        .and_then(|()| connection.execute_batch(SETTINGS)))
    .map_err(fail)?;
    let mode = turn_log_on(&connection, time_limit).map_err(fail)?;
    if mode != "wal" {
        let message = format!(
            "{} cannot be put in WAL mode, which needs a local disk",
            path.display()
        );
        return Err(Kind::Incompatible.error(message));
    }
    if found != Found::Current {
        install(&connection, path)?;
    }
    connection.busy_timeout(Duration::ZERO).map_err(fail)?;
    keep_log_on_close(&connection, false).map_err(fail)?;
    let reader = connect(path, time_limit).map_err(fail)?;
    identify(&reader, path)?;
    reader.execute_batch(DURABLE).map_err(fail)?;
    Ok([connection, reader])
}

fn connect(path: &Path, time_limit: Duration) -> SqlResult<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(time_limit)?;
    // Otherwise a statement is prepared again whenever a limit or a range is bound.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(connection)
}

/// SQLite opens a file that may not be written for reading only. The first read would then create a log that is
/// not writable either, and that shuts out the file's owner. This statement fails before it reads.
fn check_writable(connection: &Connection, time_limit: Duration) -> SqlResult<()> {
    connection.busy_timeout(Duration::ZERO)?;
    let written = connection.execute_batch("BEGIN; PRAGMA user_version = 0");
    if !connection.is_autocommit() {
        connection.execute_batch("ROLLBACK")?;
    }
    match written {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::ReadOnly) => Err(error),
        _ => connection.busy_timeout(time_limit),
    }
}

/// Gives the journal mode that it ends up in.
fn turn_log_on(connection: &Connection, time_limit: Duration) -> SqlResult<String> {
    let turn_on = || {
        if connection.pragma_query_value(None, "page_count", |row| row.get::<_, i64>(0))? == 0 {
            // It lets a file be shrunk in steps, and can be chosen only while the file is empty.
            connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
        }
        connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))
    };
    let start = Instant::now();
    loop {
        match turn_on() {
            // This upgrades a read lock, for which SQLite does not wait.
            Err(error) if is_busy(&error) && start.elapsed() < time_limit => {
                std::thread::sleep(Duration::from_millis(5));
            }
            mode => return mode,
        }
    }
}

/// Creates or upgrades the tables in one transaction, unless another process has been first.
fn install(connection: &Connection, path: &Path) -> Result<(), Error> {
    let run = |sql| {
        connection
            .execute_batch(sql)
            .map_err(|error| failure(path, error))
    };
    run("BEGIN IMMEDIATE")?;
    let found = identify(connection, path)?;
    if found != Found::Current {
        run(include_str!("tables.sql"))?;
    }
    let Found::Older { format } = found else {
        return run("COMMIT");
    };
    upgrade::move_rows(connection, format).map_err(|stop| stopped(path, stop))?;
    run("COMMIT")?;
    tracing::warn!(path = %path.display(), format = FORMAT, "file upgraded");
    Ok(())
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

fn no_store(path: &Path) -> Error {
    Kind::InvalidInput.error(format!("there is no store at {}", path.display()))
}

fn keep_log_on_close(connection: &Connection, keep: bool) -> SqlResult<bool> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keep)
}

fn identify(connection: &Connection, path: &Path) -> Result<Found, Error> {
    let fail = |error| failure(path, error);
    // Before the pages are counted, since another process may be creating the file.
    let has_bytes = path.metadata().is_ok_and(|file| file.len() > 0);
    let sql = "SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = 'duewheel_format'), application_id, user_version, page_count
        FROM pragma_application_id, pragma_user_version, pragma_page_count";
    let marks: (bool, i32, i64, i64) =
        (connection.query_row(sql, [], |row| row.try_into())).map_err(fail)?;
    match marks {
        (true, ..) => {
            let sql = "SELECT version FROM duewheel_format";
            match connection
                .query_row(sql, [], |row| row.get(0))
                .map_err(fail)?
            {
                FORMAT => Ok(Found::Current),
                format => Err(newer_format(path, format)),
            }
        }
        (_, upgrade::APPLICATION_ID, format @ 1..FORMAT, _) => Ok(Found::Older { format }),
        (_, upgrade::APPLICATION_ID, ..) => Err(Kind::Incompatible.error(format!(
            "{} does not have the tables of its format",
            path.display()
        ))),
        // SQLite takes a file of one byte for an empty database.
        (.., 0) if has_bytes => {
            Err(Kind::Incompatible.error(format!("{} is not a database", path.display())))
        }
        _ => Ok(Found::Nothing),
    }
}
