//! Connections with the store's own settings, so that every contender is as durable and has as
//! much cache.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rusqlite::Connection;
use sqlx::sqlite::SqliteConnectOptions;

const PRAGMAS: [(&str, &str); 6] = [
    ("journal_mode", "WAL"),
    ("synchronous", "FULL"),
    ("fullfsync", "ON"),
    ("cache_size", "-32768"),
    ("wal_autocheckpoint", "8000"),
    ("temp_store", "MEMORY"),
];
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

pub fn open(file: &Path) -> Result<Connection> {
    let connection = Connection::open(file)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    for (name, value) in PRAGMAS {
        connection.execute_batch(&format!("PRAGMA {name} = {value}"))?;
    }
    Ok(connection)
}

/// For work that is not timed. Its cache holds a whole file.
pub fn open_to_fill(file: &Path) -> Result<Connection> {
    let connection = open(file)?;
    connection.execute_batch("PRAGMA cache_size = -1048576")?;
    Ok(connection)
}

pub fn sqlx_options(file: &Path) -> SqliteConnectOptions {
    let options = SqliteConnectOptions::new().filename(file);
    let options = options.create_if_missing(true).busy_timeout(BUSY_TIMEOUT);
    (PRAGMAS.into_iter()).fold(options, |options, (name, value)| {
        options.pragma(name, value)
    })
}

pub fn commit<T>(connection: &Connection, work: impl FnOnce() -> Result<T>) -> Result<T> {
    connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
    let outcome = work()?;
    connection.prepare_cached("COMMIT")?.execute([])?;
    Ok(outcome)
}

pub fn count(connection: &Connection, sql: &str) -> Result<u64> {
    let count: i64 = connection.query_row(sql, [], |row| row.get(0))?;
    Ok(count.try_into()?)
}
