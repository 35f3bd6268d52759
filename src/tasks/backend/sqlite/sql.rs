//! Runs statements on the store's own connection, and keeps them prepared.

use std::collections::HashSet;
use std::time::Duration;

use rusqlite::types::{Null, ToSql, ValueRef};
use rusqlite::{Connection, ErrorCode, Params, Row, Statement, params_from_iter};

/// Why a call did not reach its end.
#[derive(Debug)]
pub(super) enum Stop {
    /// It must write, and the transaction only reads.
    NeedsLock,
    /// It had to catch up with the clock first. What it did is kept, and it is to be made again after this long.
    Again(Duration),
    /// A later release has upgraded the file to this format.
    Upgraded(i64),
    Failed(rusqlite::Error),
}

pub(super) type Result<T> = std::result::Result<T, Stop>;

impl From<rusqlite::Error> for Stop {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(error)
    }
}

impl Stop {
    pub fn corrupt() -> Self {
        corrupt().into()
    }

    pub fn has_code(&self, code: ErrorCode) -> bool {
        matches!(self, Self::Failed(error) if error.sqlite_error_code() == Some(code))
    }
}

/// For an index that disagrees with its table.
pub(super) fn corrupt() -> rusqlite::Error {
    let code = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_CORRUPT);
    rusqlite::Error::SqliteFailure(code, None)
}

pub(super) struct Sql<'c> {
    pub connection: &'c Connection,
    /// By the address of their text. rusqlite's own cache is a feature that some of its versions lack.
    prepared: Vec<(&'static str, Statement<'c>)>,
    /// Whether the open transaction has SQLite's write lock.
    pub has_lock: bool,
    /// How many statements have written in it.
    pub writes: usize,
    /// The task that a claim is leasing, and those that SQLite could not read or write even after a repair. Claims pass over them.
    pub leasing_row: Option<i64>,
    pub unusable_rows: HashSet<i64>,
}

impl<'c> Sql<'c> {
    pub fn new(connection: &'c Connection) -> Self {
        Self {
            connection,
            prepared: Vec::new(),
            has_lock: false,
            writes: 0,
            leasing_row: None,
            unusable_rows: HashSet::new(),
        }
    }

    fn prepare(&mut self, sql: &'static str) -> Result<&mut Statement<'c>> {
        let known = (self.prepared.iter()).position(|(text, _)| std::ptr::eq(*text, sql));
        let position = known.unwrap_or(self.prepared.len());
        if known.is_none() {
            self.prepared.push((sql, self.connection.prepare(sql)?));
        }
        Ok(&mut self.prepared[position].1)
    }

    pub fn begin(&mut self, takes_lock: bool) -> Result<()> {
        let sql = match takes_lock {
            true => "BEGIN IMMEDIATE",
            false => "BEGIN",
        };
        self.prepare(sql)?.execute([])?;
        (self.has_lock, self.writes, self.leasing_row) = (takes_lock, 0, None);
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        self.prepare("COMMIT")?.execute([])?;
        Ok(())
    }

    pub fn roll_back(&mut self) {
        if !self.connection.is_autocommit() {
            // Going on would let the next commit store half of this transaction.
            let rolled_back = self.connection.execute_batch("ROLLBACK");
            rolled_back.expect("SQLite can always roll back");
        }
    }

    pub fn need_lock(&self) -> Result<()> {
        self.has_lock.then_some(()).ok_or(Stop::NeedsLock)
    }

    pub fn write(&mut self, sql: &'static str, params: impl Params) -> Result<()> {
        self.need_lock()?;
        self.writes += 1;
        self.prepare(sql)?.execute(params)?;
        Ok(())
    }

    pub fn rows<T>(
        &mut self,
        sql: &'static str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let rows = self.prepare(sql)?.query_map(params, read)?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    /// Reads rows for as long as `read` asks for more.
    pub fn visit(
        &mut self,
        sql: &'static str,
        params: impl Params,
        mut read: impl FnMut(&Row<'_>) -> rusqlite::Result<bool>,
    ) -> Result<()> {
        let mut rows = self.prepare(sql)?.query(params)?;
        while rows.next()?.map_or(Ok(false), &mut read)? {}
        Ok(())
    }

    /// The first row.
    pub fn row<T>(
        &mut self,
        sql: &'static str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        let mut rows = self.prepare(sql)?.query(params)?;
        Ok(rows.next()?.map(read).transpose()?)
    }

    /// The first column of the first row, or 0.
    pub fn number(&mut self, sql: &'static str, params: impl Params) -> Result<i64> {
        Ok(self.row(sql, params, |row| row.get(0))?.unwrap_or(0))
    }
}

/// For the statements that a user's driver runs too, whose parameters and columns are plain values.
pub(super) fn bind<'a>(values: &'a [ValueRef<'a>]) -> impl Params {
    // No other way to bind a `ValueRef` exists in all the versions of rusqlite that we allow.
    params_from_iter(values.iter().map(|&value| -> Box<dyn ToSql + 'a> {
        match value {
            ValueRef::Null => Box::new(Null),
            ValueRef::Integer(number) => Box::new(number),
            ValueRef::Real(number) => Box::new(number),
            ValueRef::Text(text) => Box::new(String::from_utf8_lossy(text)),
            ValueRef::Blob(bytes) => Box::new(bytes),
        }
    }))
}

pub(super) fn columns<'a, const N: usize>(row: &'a Row<'_>) -> [ValueRef<'a>; N] {
    std::array::from_fn(|column| row.get_ref_unwrap(column))
}

pub(super) fn text(text: &str) -> ValueRef<'_> {
    ValueRef::Text(text.as_bytes())
}

/// SQLite's integers are signed. The largest stands for any later time.
pub(super) fn time(ms: u64) -> i64 {
    ms.try_into().unwrap_or(i64::MAX)
}
