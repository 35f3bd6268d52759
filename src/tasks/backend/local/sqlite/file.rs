//! Opens a file: makes sure that it is ours before anything is written, then locks it.

use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::super::state::StoreState;
use super::failure::{failure, opening_failure};
use super::lock::{LOCK_WAIT, Lock};
use super::paths::{check_directory, with_suffix};
use super::{claim_log, listings, rows, schedules, upgrade};
use crate::error::{Error, Kind};
use crate::tasks::backend::{Opening, system_now};
use crate::tasks::model::time::floor_millis;

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"DUEW");
const FORMAT: i32 = 3;
/// Lets a file be shrunk in steps. It takes effect only on an empty file, or at a `VACUUM`.
pub(super) const ALLOW_SHRINKING: &str = "PRAGMA auto_vacuum = INCREMENTAL;";

/// What a file holds, if it is one that can be opened.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Empty,
    Older { format: i32 },
    Current,
}

/// An open file.
pub(super) struct Database {
    pub connection: Connection,
    /// Declared last, so that it is held until the connection has closed.
    pub lock: Lock,
}

impl Database {
    pub fn open(path: &Path, opening: Opening) -> Result<(Self, StoreState), Error> {
        check_directory(path)?;
        if opening == Opening::Existing && matches!(path.try_exists(), Ok(false)) {
            return Err(no_store(path));
        }
        let fail = |error| opening_failure(path, error);
        // The lock needs a descriptor, and closing that would drop the locks of any connection that
        // this process has to the file. So SQLite looks first whether the file is ours and free.
        drop(connect(path, opening)?);
        let mut lock = Lock::take(path)?;
        let (connection, found) = connect(path, opening)?;
        let (prepare, change) = match found {
            Found::Empty => (ALLOW_SHRINKING, create_sql()),
            Found::Older { format } => ("", upgrade_sql(format)),
            Found::Current => ("", String::new()),
        };
        // Before any write, so that a damaged file is left as it was.
        let loaded = (found == Found::Current).then(|| load(&connection));
        let loaded = loaded.transpose().map_err(fail)?;
        // The transaction takes SQLite's lock, which this locking mode then never gives up.
        let take = format!(
            "{prepare} PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA journal_size_limit = 16777216; PRAGMA temp_store = MEMORY;
             BEGIN EXCLUSIVE; {change}"
        );
        connection.execute_batch(&take).map_err(fail)?;
        // Before the commit, so that a damaged file is not upgraded.
        let state = loaded.map_or_else(|| load(&connection), Ok).map_err(fail)?;
        connection.execute_batch("COMMIT").map_err(fail)?;
        keep_log_on_close(&connection, false).map_err(fail)?;
        if let Found::Older { .. } = found {
            tracing::warn!(path = %path.display(), format = FORMAT, "file upgraded");
        }
        lock.watch_log()?;
        Ok((Self { connection, lock }, state))
    }

    pub fn failure(&self, error: rusqlite::Error) -> Error {
        failure(self.lock.path(), error)
    }

    pub fn close(self) -> Result<(), Error> {
        let closed = self.connection.close();
        closed.map_err(|(_, error)| failure(self.lock.path(), error))?;
        self.lock.check_file()
    }
}

/// Makes an empty database one of ours.
pub(super) fn create_sql() -> String {
    let tables = [
        rows::SCHEMA,
        listings::SCHEMA,
        schedules::SCHEMA,
        claim_log::SCHEMA,
    ]
    .concat();
    format!("{tables} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};")
}

fn upgrade_sql(from: i32) -> String {
    let upgrade = upgrade::from_format(from, floor_millis(system_now()));
    format!("{upgrade} PRAGMA user_version = {FORMAT};")
}

fn load(connection: &Connection) -> rusqlite::Result<StoreState> {
    let mut state = rows::load(connection)?;
    listings::load(connection, &mut state)?;
    schedules::load(connection, &mut state)?;
    claim_log::load(connection, &mut state)?;
    Ok(state)
}

fn no_store(path: &Path) -> Error {
    Kind::InvalidInput.error(format!("there is no store at {}", path.display()))
}

/// Connects without changing the file. Also says what it holds.
fn connect(path: &Path, opening: Opening) -> Result<(Connection, Found), Error> {
    let fail = |error| opening_failure(path, error);
    // If the file is another program's, a normal read would roll back its unfinished transaction.
    if has_side_file(path, "-journal") {
        identify(&open_immutable(path).map_err(fail)?, path)?;
    }
    // Likewise, closing would copy that program's write-ahead log into its database.
    let has_log = has_side_file(path, "-wal");
    let connection = Connection::open(path).map_err(fail)?;
    keep_log_on_close(&connection, has_log).map_err(fail)?;
    connection.busy_timeout(LOCK_WAIT).map_err(fail)?;
    (connection.pragma_update(None, "locking_mode", "EXCLUSIVE")).map_err(fail)?;
    match (identify(&connection, path)?, opening) {
        (Found::Empty, Opening::Existing) => Err(no_store(path)),
        (Found::Older { format }, Opening::Existing) => Err(Kind::Incompatible.error(format!(
            "{} is in format {format}, and looking at a store never upgrades it: \
             start your service on this release once, since `Store::open` upgrades the file",
            path.display()
        ))),
        (found, _) => Ok((connection, found)),
    }
}

fn keep_log_on_close(connection: &Connection, keep: bool) -> rusqlite::Result<bool> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keep)
}

/// SQLite keeps its logs beside the file itself, not beside a link to it.
fn has_side_file(path: &Path, suffix: &str) -> bool {
    (path.canonicalize()).is_ok_and(|file| with_suffix(&file, suffix).exists())
}

/// Reads the file without locking or recovering it. Reading its header through `std::fs` would be
/// simpler, but closing that descriptor would drop any lock that this process has on the file.
fn open_immutable(path: &Path) -> rusqlite::Result<Connection> {
    let name = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    Connection::open(format!("file:{name}?immutable=1"))
}

fn identify(connection: &Connection, path: &Path) -> Result<Found, Error> {
    let sql =
        "SELECT application_id, user_version, page_count, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version, pragma_page_count";
    let marks: (i32, i32, i64, i64) = connection
        .query_row(sql, [], |row| row.try_into())
        .map_err(|error| opening_failure(path, error))?;
    let refuse = |why: &str| Err(Kind::Incompatible.error(format!("{} {why}", path.display())));
    match marks {
        (APPLICATION_ID, FORMAT, ..) => Ok(Found::Current),
        (APPLICATION_ID, format @ 1..FORMAT, ..) => Ok(Found::Older { format }),
        (APPLICATION_ID, format, ..) if format > FORMAT => refuse(&format!(
            "is in format {format}, newer than format {FORMAT}, which this duewheel reads"
        )),
        // SQLite takes a file of one byte for an empty database.
        (_, _, 0, _) if path.metadata().is_ok_and(|file| file.len() > 0) => {
            refuse("is not a database")
        }
        (0, 0, _, 0) => Ok(Found::Empty),
        _ => refuse("is another application's SQLite database; give duewheel a file of its own"),
    }
}
