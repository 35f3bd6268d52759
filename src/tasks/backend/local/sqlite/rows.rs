//! The table `tasks`: records as rows. `docs/reference/formats.md` describes the columns.
//!
//! The table has no index, because the store keeps its indexes in memory. Its key counts up, so
//! adds are appends, which is the one thing that SQLite does quickly.

use std::ops::Range;
use std::sync::Arc;

use rusqlite::types::{Type, Value};
use rusqlite::{Connection, Error, Result, Row, Statement, params, params_from_iter};

use super::super::context::TaskChange;
use super::super::state::StoreState;
use crate::tasks::model::time::NEVER;
use crate::tasks::model::{ActiveLease, Ended, Headers, Job, Phase, Record};

pub(super) const SCHEMA: &str = "CREATE TABLE tasks (
    row INTEGER PRIMARY KEY,
    queue TEXT NOT NULL,
    id TEXT NOT NULL,
    state TEXT NOT NULL,
    version INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    due_ms INTEGER NOT NULL,
    arrival INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    fell_due INTEGER NOT NULL,
    payload TEXT,
    error TEXT,
    until_ms INTEGER,
    max_attempts INTEGER,
    remember_ms INTEGER,
    keep_dead_ms INTEGER,
    ended_ms INTEGER,
    headers TEXT,
    expiries INTEGER NOT NULL DEFAULT 0,
    leased_ms INTEGER DEFAULT 0
);";

/// An id's rows are `number * ROWS_PER_ID` plus 0 for its own job, 1 for an earlier done version
/// and 2 for a successor.
const ROWS_PER_ID: u64 = 4;

/// No `Lease` outlives its store, so a lease that was loaded has a token that nobody holds.
const NO_TOKEN: u64 = 0;

pub(super) struct Statements<'a> {
    put: Statement<'a>,
    delete: Statement<'a>,
}

impl<'a> Statements<'a> {
    pub fn new(connection: &'a Connection) -> Result<Self> {
        let put = "REPLACE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        Ok(Self {
            put: connection.prepare(put)?,
            delete: connection.prepare("DELETE FROM tasks WHERE row = ?")?,
        })
    }

    pub fn write(&mut self, queue: &str, change: &TaskChange) -> Result<()> {
        let pairs = parts(&change.before).into_iter().zip(parts(&change.after));
        for (row, (before, after)) in ((change.number * ROWS_PER_ID) as i64..).zip(pairs) {
            match after {
                _ if before == after => {}
                Some((job, phase)) => self.put(row, queue, &change.id, job, phase)?,
                None => drop(self.delete.execute([row])?),
            }
        }
        Ok(())
    }

    /// Copies from `source` the rows of the ids in `numbers`, or of as many as make `max_bytes`.
    /// Gives the number to go on from.
    pub fn copy(
        &mut self,
        source: &Connection,
        numbers: Range<u64>,
        max_bytes: usize,
    ) -> Result<u64> {
        let mut select =
            source.prepare("SELECT * FROM tasks WHERE row >= ? AND row < ? ORDER BY row")?;
        let columns = select.column_count();
        let keys = [numbers.start, numbers.end].map(|number| (number * ROWS_PER_ID).cast_signed());
        let mut rows = select.query(keys)?;
        let mut bytes = 0;
        while let Some(row) = rows.next()? {
            let key = unsigned(row, 0)?;
            if bytes >= max_bytes && key.is_multiple_of(ROWS_PER_ID) {
                return Ok(key / ROWS_PER_ID);
            }
            let values = (0..columns).map(|column| row.get(column));
            let values: Vec<Value> = values.collect::<Result<_>>()?;
            let size = |value: &Value| match value {
                Value::Text(text) => text.len(),
                _ => size_of::<i64>(),
            };
            bytes += values.iter().map(size).sum::<usize>();
            self.put.execute(params_from_iter(values))?;
        }
        Ok(numbers.end)
    }

    /// SQLite's integers are signed, so a `u64` is stored as the `i64` with the same bits.
    fn put(&mut self, row: i64, queue: &str, id: &str, job: &Job, phase: &Phase) -> Result<()> {
        let (state, lease, ended) = match phase {
            Phase::Waiting => ("waiting", None, None),
            Phase::Leased(lease) => ("leased", Some(lease), None),
            Phase::Done(ended) => ("done", None, Some(ended)),
            Phase::Dead(ended) => ("dead", None, Some(ended)),
        };
        let until_ms = (lease.map(|lease| lease.until_ms)).or(ended.map(|ended| ended.forget_ms));
        self.put.execute(params![
            row,
            queue,
            id,
            state,
            job.version.cast_signed(),
            job.priority,
            job.due_ms.cast_signed(),
            job.arrival.cast_signed(),
            job.attempts,
            job.fell_due,
            job.payload.as_deref(),
            job.error.as_deref(),
            until_ms.map(u64::cast_signed),
            lease.map(|lease| lease.max_attempts),
            lease.map(|lease| lease.remember_ms.cast_signed()),
            lease.map(|lease| lease.keep_dead_ms.cast_signed()),
            ended.map(|ended| ended.at_ms.cast_signed()),
            job.headers.to_json(),
            job.expiries,
            lease.map(|lease| lease.since_ms.cast_signed()),
        ])?;
        Ok(())
    }
}

fn parts(record: &Option<Record>) -> [Option<(&Job, &Phase)>; 3] {
    let Some(record) = record else {
        return [None; 3];
    };
    [
        Some((&record.job, &record.phase)),
        record.earlier.as_ref().map(|done| (&done.job, &done.phase)),
        record.successor().map(|job| (job, &Phase::Waiting)),
    ]
}

/// An id whose rows are being read.
struct Loading {
    queue: String,
    id: Arc<str>,
    number: u64,
    record: Record,
}

pub(super) fn load(connection: &Connection) -> Result<StoreState> {
    let mut state = StoreState::default();
    let mut select = connection.prepare("SELECT * FROM tasks ORDER BY row")?;
    let mut rows = select.query([])?;
    let mut loading: Option<Loading> = None;
    let keep = |state: &mut StoreState, loaded: Option<Loading>| {
        if let Some(loaded) = loaded {
            state
                .queue(&loaded.queue)
                .restore(loaded.id, loaded.number, Some(loaded.record));
        }
    };
    while let Some(row) = rows.next()? {
        let key = unsigned(row, 0)?;
        let (number, part) = (key / ROWS_PER_ID, key % ROWS_PER_ID);
        let record = read(row)?;
        state.last_number = state.last_number.max(number).max(record.job.arrival);
        let owner = loading.as_mut().filter(|owner| owner.number == number);
        match (part, owner.map(|owner| &mut owner.record)) {
            (0, _) => {
                let next = Loading {
                    queue: row.get(1)?,
                    id: row.get_ref(2)?.as_str()?.into(),
                    number,
                    record,
                };
                keep(&mut state, loading.replace(next));
            }
            (1, Some(owner)) => owner.earlier = Some(Box::new(record)),
            (2, Some(owner)) => match &mut owner.phase {
                Phase::Leased(lease) => lease.successor = Some(record.job),
                _ => return Err(Error::IntegralValueOutOfRange(0, key.cast_signed())),
            },
            _ => return Err(Error::IntegralValueOutOfRange(0, key.cast_signed())),
        }
    }
    keep(&mut state, loading);
    Ok(state)
}

fn read(row: &Row<'_>) -> Result<Record> {
    let job = Job {
        version: unsigned(row, 4)?,
        priority: row.get(5)?,
        due_ms: unsigned(row, 6)?,
        arrival: unsigned(row, 7)?,
        attempts: row.get(8)?,
        expiries: row.get(18)?,
        fell_due: row.get(9)?,
        payload: row.get(10)?,
        headers: read_headers(row)?,
        error: row.get::<_, Option<String>>(11)?.map(Arc::new),
    };
    let phase = match row.get_ref(3)?.as_str()? {
        "waiting" => Phase::Waiting,
        "leased" => Phase::Leased(Box::new(ActiveLease {
            token: NO_TOKEN,
            since_ms: unsigned(row, 19)?,
            until_ms: unsigned(row, 12)?,
            max_attempts: row.get(13)?,
            remember_ms: unsigned(row, 14)?,
            keep_dead_ms: unsigned(row, 15)?,
            successor: None,
        })),
        "done" => Phase::Done(Ended {
            at_ms: unsigned(row, 16)?,
            forget_ms: unsigned(row, 12)?,
        }),
        "dead" => Phase::Dead(Ended {
            at_ms: unsigned(row, 16)?,
            // Format 1 left it null.
            forget_ms: (row.get::<_, Option<i64>>(12)?).map_or(NEVER, i64::cast_unsigned),
        }),
        other => {
            let cause = format!("unknown state {other:?}").into();
            return Err(Error::FromSqlConversionFailure(3, Type::Text, cause));
        }
    };
    Ok(Record::new(job, phase))
}

fn read_headers(row: &Row<'_>) -> Result<Headers> {
    let Some(json) = row.get_ref(17)?.as_bytes_or_null()? else {
        return Ok(Headers::default());
    };
    Headers::from_json(json)
        .map_err(|error| Error::FromSqlConversionFailure(17, Type::Text, error.into()))
}

fn unsigned(row: &Row<'_>, column: usize) -> Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}
