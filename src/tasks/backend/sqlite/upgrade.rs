//! Moves the rows of a file in format 1 or 2 into today's tables, one id at a time.
//!
//! Those formats had a file to themselves. An id had up to three rows in `tasks`, whose key was 4 times its
//! number, plus 0 for its own job, 1 for an earlier done version and 2 for a successor.

use std::sync::Arc;

use rusqlite::types::Type;
use rusqlite::{Connection, Error, Row};

use super::file::FORMAT;
use super::group::Group;
use super::sql::{Result, Stop};
use crate::tasks::backend::{StoredSchedule, system_now};
use crate::tasks::model::time::{NEVER, floor_millis};
use crate::tasks::model::{ActiveLease, Ended, Headers, Job, Phase, Record};

/// With `user_version` as the format, it marked a file as ours.
pub(super) const APPLICATION_ID: i32 = i32::from_be_bytes(*b"DUEW");
const ROWS_PER_ID: i64 = 4;

/// The caller's transaction has the write lock, and has created today's tables.
pub(super) fn move_rows(connection: &Connection, format: i64) -> Result<()> {
    let mut group = Group::new(connection);
    group.sql.has_lock = true;
    if format == 1 {
        let now_ms = floor_millis(system_now());
        move_tasks(&mut group, &format!("-1, {now_ms}, NULL"))?;
    } else {
        move_tasks(&mut group, "keep_dead_ms, ended_ms, headers")?;
        move_the_rest(&mut group)?;
    }
    group.save_queues()?;
    // An older release then refuses the file by its number.
    Ok(connection.execute_batch(&format!(
        "DROP TABLE tasks; DROP TABLE IF EXISTS queues; DROP TABLE IF EXISTS schedules; DROP TABLE IF EXISTS claim_log;
         PRAGMA user_version = {FORMAT}"
    ))?)
}

/// `later_columns` stands for the three that format 2 added.
fn move_tasks(group: &mut Group<'_>, later_columns: &str) -> Result<()> {
    let mut select = group.sql.connection.prepare(&format!(
        "SELECT row, queue, id, state, version, priority, due_ms, arrival, attempts, fell_due, payload, error,
           until_ms, max_attempts, remember_ms, {later_columns} FROM tasks ORDER BY row"
    ))?;
    let mut rows = select.query([])?;
    let mut store = |(_, name, id, record): (i64, String, String, Record)| {
        group.on_queue(&name.into(), |queue| {
            queue.list()?;
            queue.row.revision = queue.row.revision.max(record.last_arrival().cast_signed());
            queue.save(&id, None, Some(&record))
        })
    };
    let mut reading = None;
    while let Some(row) = rows.next()? {
        let (key, record): (i64, _) = (row.get(0)?, read(row)?);
        let number = key / ROWS_PER_ID;
        if key % ROWS_PER_ID == 0 {
            let finished = reading.replace((number, row.get(1)?, row.get(2)?, record));
            finished.map(&mut store).transpose()?;
            continue;
        }
        let Some((.., owner)) = reading.as_mut().filter(|owner| owner.0 == number) else {
            return Err(Stop::corrupt());
        };
        match (key % ROWS_PER_ID, &mut owner.phase) {
            (1, _) => owner.earlier = Some(Box::new(record)),
            (2, Phase::Leased(lease)) => lease.successor = Some(record.job),
            _ => return Err(Stop::corrupt()),
        }
    }
    reading.map(store).transpose().map(drop)
}

fn move_the_rest(group: &mut Group<'_>) -> Result<()> {
    let connection = group.sql.connection;
    let mut select = connection.prepare("SELECT name, paused, copy_marker FROM queues")?;
    for row in select.query_map([], |row| row.try_into())? {
        let (name, is_paused, marker): (Arc<str>, _, _) = row?;
        group.on_queue(&name, |queue| {
            queue.list()?;
            (queue.row.listing.is_paused, queue.row.listing.copy_marker) = (is_paused, marker);
            Ok(())
        })?;
    }
    let mut select = connection
        .prepare("SELECT queue, name, revision, next_ms, last_ms, definition FROM schedules")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let stored = StoredSchedule {
            name: row.get(1)?,
            revision: unsigned(row, 2)?,
            next_ms: unsigned(row, 3)?,
            last_ms: row.get::<_, Option<i64>>(4)?.map(i64::cast_unsigned),
            definition: row.get(5)?,
        };
        group.on_queue(&row.get(0)?, |queue| {
            queue.list()?;
            queue.save_schedule(&stored)
        })?;
    }
    Ok(connection.execute_batch(
        "INSERT INTO duewheel_claim_log
         SELECT number, at_us, total, total_before, largest_count, longest_window_us,
           row_number() OVER (PARTITION BY queue ORDER BY total)
         FROM claim_log JOIN duewheel_queues ON name = queue",
    )?)
}

fn read(row: &Row<'_>) -> rusqlite::Result<Record> {
    let bad = |column, cause| Error::FromSqlConversionFailure(column, Type::Text, cause);
    let headers = row.get_ref(17)?.as_bytes_or_null()?.map(Headers::from_json);
    let job = Job {
        version: unsigned(row, 4)?,
        priority: row.get(5)?,
        due_ms: unsigned(row, 6)?,
        arrival: unsigned(row, 7)?,
        attempts: row.get(8)?,
        expiries: 0,
        group: None,
        keeps_turn: false,
        fell_due: row.get(9)?,
        payload: row.get(10)?,
        headers: (headers.transpose().map_err(|error| bad(17, error.into()))?).unwrap_or_default(),
        error: row.get::<_, Option<String>>(11)?.map(Arc::new),
    };
    // Format 1 left it null for a dead task.
    let until_ms = (row.get::<_, Option<i64>>(12)?).map_or(NEVER, i64::cast_unsigned);
    let ended = || {
        unsigned(row, 16).map(|at_ms| Ended {
            at_ms,
            forget_ms: until_ms,
        })
    };
    let phase = match row.get_ref(3)?.as_str()? {
        "waiting" => Phase::Waiting,
        "leased" => Phase::Leased(Box::new(ActiveLease {
            // No `Lease` outlived its store, and nobody holds this token.
            token: 0,
            holder: None,
            since_ms: 0,
            until_ms: unsigned(row, 12)?,
            max_attempts: row.get(13)?,
            remember_ms: unsigned(row, 14)?,
            keep_dead_ms: unsigned(row, 15)?,
            successor: None,
        })),
        "done" => Phase::Done(ended()?),
        "dead" => Phase::Dead(ended()?),
        other => return Err(bad(3, format!("unknown state {other:?}").into())),
    };
    Ok(Record::new(job, phase))
}

/// A `u64` was stored as the signed integer with the same bits.
fn unsigned(row: &Row<'_>, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}
