//! Opens a file: makes sure that it is ours before anything is written, then locks it.

use std::path::Path;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode};

use super::super::state::StoreState;
use super::rows::{self, SCHEMA};
use crate::error::{Error, Kind};

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"DUEW");
const FORMAT: i32 = 1;
/// Long enough for a store that was just dropped to let go of the file.
const LOCK_WAIT: Duration = Duration::from_secs(1);

pub(super) fn open(path: &Path) -> Result<(Connection, StoreState), Error> {
    check_directory(path)?;
    let fail = |error| failure(path, error);
    // If the file is another program's, a normal read would roll back its unfinished transaction.
    if path.exists() && has_side_file(path, "-journal") {
        identify(&open_immutable(path).map_err(fail)?, path)?;
    }
    // Likewise, closing would copy that program's write-ahead log into its database.
    let has_log = has_side_file(path, "-wal");
    let connection = Connection::open(path).map_err(fail)?;
    let keep_log =
        |keep| connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keep);
    keep_log(has_log).map_err(fail)?;
    connection.busy_timeout(LOCK_WAIT).map_err(fail)?;
    (connection.pragma_update(None, "locking_mode", "EXCLUSIVE")).map_err(fail)?;

    let is_new = identify(&connection, path)?;
    // Before any write, so that a damaged file is left as it was.
    let state = match is_new {
        true => StoreState::default(),
        false => rows::load(&connection).map_err(fail)?,
    };
    keep_log(false).map_err(fail)?;
    let create = if is_new {
        format!(
            "{SCHEMA} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
        )
    } else {
        String::new()
    };
    // The transaction takes the lock, which this locking mode then never gives up.
    let take = format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA journal_size_limit = 16777216;
         BEGIN EXCLUSIVE; {create} COMMIT;"
    );
    connection.execute_batch(&take).map_err(fail)?;
    Ok((connection, state))
}

/// SQLite keeps its logs beside the file itself, not beside a link to it.
fn has_side_file(path: &Path, suffix: &str) -> bool {
    path.canonicalize().is_ok_and(|mut side_file| {
        side_file.as_mut_os_string().push(suffix);
        side_file.exists()
    })
}

/// Reads the file without locking or recovering it. Reading its header through `std::fs` would be
/// simpler, but closing that descriptor would drop any lock that this process has on the file.
fn open_immutable(path: &Path) -> rusqlite::Result<Connection> {
    let name = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    Connection::open(format!("file:{name}?immutable=1"))
}

/// True if the database is empty, and false if it is ours.
fn identify(connection: &Connection, path: &Path) -> Result<bool, Error> {
    let sql =
        "SELECT application_id, user_version, page_count, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version, pragma_page_count";
    let marks: (i32, i32, i64, i64) = connection
        .query_row(sql, [], |row| row.try_into())
        .map_err(|error| failure(path, error))?;
    let refuse = |why: &str| Err(Kind::Incompatible.error(format!("{} {why}", path.display())));
    match marks {
        (APPLICATION_ID, FORMAT, ..) => Ok(false),
        (APPLICATION_ID, format, ..) if format > FORMAT => refuse(&format!(
            "is in format {format}, newer than format {FORMAT}, which this duewheel reads"
        )),
        // SQLite takes a file of one byte for an empty database.
        (_, _, 0, _) if path.metadata().is_ok_and(|file| file.len() > 0) => {
            refuse("is not a database")
        }
        (0, 0, _, 0) => Ok(true),
        _ => refuse("is another application's SQLite database; give duewheel a file of its own"),
    }
}

pub(super) fn back_up(connection: &Connection, to: &Path) -> Result<(), Error> {
    check_directory(to)?;
    let invalid = |why| Kind::InvalidInput.error(format!("{} {why}", to.display()));
    if to.exists() {
        return Err(invalid("already exists"));
    }
    let name = to.to_str().ok_or_else(|| invalid("is not UTF-8"))?;
    let copied = connection.execute("VACUUM INTO ?1", [name]);
    copied.map_err(|error| {
        // Half a copy must not pass for a backup.
        let _ = std::fs::remove_file(to);
        failure(to, error)
    })?;
    // SQLite does not sync the copy.
    let copy = std::fs::File::options().write(true).open(to);
    copy.and_then(|copy| copy.sync_all())
        .map_err(|error| Kind::Unavailable.because(to.display(), error))
}

fn check_directory(path: &Path) -> Result<(), Error> {
    let message = match path.parent() {
        Some(parent) if !parent.is_dir() => {
            format!("the directory {} does not exist", parent.display())
        }
        _ if path.is_dir() => format!("{} is a directory, not a file", path.display()),
        _ => return Ok(()),
    };
    Err(Kind::InvalidInput.error(message))
}

pub(super) fn failure(path: &Path, error: rusqlite::Error) -> Error {
    let (kind, what) = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => (
            Kind::Unavailable,
            "is in use by another process or another open store",
        ),
        Some(ErrorCode::DiskFull) => (Kind::Full, "has no room"),
        Some(ErrorCode::NotADatabase) => (Kind::Incompatible, "is not a database"),
        Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            (Kind::Denied, "may not be written")
        }
        // An error without an SQLite code comes from reading a row that has an unexpected value.
        Some(ErrorCode::DatabaseCorrupt) | None => (Kind::Incompatible, "is damaged"),
        Some(_) => (Kind::Unavailable, "could not be read or written"),
    };
    kind.because(format_args!("{} {what}", path.display()), error)
}
