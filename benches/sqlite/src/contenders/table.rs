//! The bare table: an index on the id, one on the due time, and none of a queue's rules.
//!
//! It is called directly with full groups, so it pays for no channel or thread.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use duewheel_support::bench::work::{self, Day};
use rusqlite::{Connection, params};

use super::{Canceller, Job, Producer};
use crate::connection::{self, commit};

const SCHEMA: &str = "
    CREATE TABLE tasks (
        row INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        due_ms INTEGER NOT NULL,
        attempts INTEGER NOT NULL DEFAULT 0,
        payload TEXT NOT NULL
    );
    CREATE INDEX by_due ON tasks (due_ms);";
const ADD: &str = "INSERT OR IGNORE INTO tasks (id, due_ms, payload) VALUES (?, ?, ?)";
const CANCEL: &str = "DELETE FROM tasks WHERE id = ? AND due_ms > ? RETURNING payload";

pub struct Table(Connection);

impl Table {
    pub fn fill(file: &Path, numbers: Range<u64>, day: Day) -> Result<()> {
        let table = Self(connection::open_to_fill(file)?);
        table.0.execute_batch(SCHEMA)?;
        table.insert(numbers.map(|number| Job::on(day, number)))
    }

    fn insert(&self, jobs: impl IntoIterator<Item = Job>) -> Result<()> {
        let mut add = self.0.prepare_cached(ADD)?;
        commit(&self.0, || {
            jobs.into_iter().try_for_each(|job| {
                let json = format!("\"{}\"", job.payload);
                let added = add.execute(params![job.id, job.due_ms()?, json])?;
                ensure!(added == 1, "task {} was a duplicate", job.id);
                Ok(())
            })
        })
    }
}

impl Producer for Table {
    async fn open(file: &Path) -> Result<Self> {
        connection::open(file).map(Self)
    }

    async fn add(&self, jobs: Vec<Job>) -> Result<()> {
        self.insert(jobs)
    }

    async fn counts(&self) -> Result<[u64; 2]> {
        Ok([connection::count(&self.0, "SELECT count(*) FROM tasks")?, 0])
    }

    async fn close(self) -> Result<()> {
        Ok(self.0.close().map_err(|(_, error)| error)?)
    }
}

impl Canceller for Table {
    async fn cancel(&self, numbers: &[u64]) -> Result<()> {
        let mut cancel = self.0.prepare_cached(CANCEL)?;
        let now_ms = work::now_ms()?.cast_signed();
        commit(&self.0, || {
            numbers.iter().try_for_each(|&number| {
                let id = work::id(number);
                let json: String = cancel.query_row(params![id, now_ms], |row| row.get(0))?;
                work::number_of(&id, json.trim_matches('"')).map(drop)
            })
        })
    }
}
