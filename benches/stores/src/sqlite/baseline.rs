//! The usual design: one table with SQL indexes on id and due time.
//!
//! It is at its best. It is called directly with full groups, so it pays for no channel or thread,
//! it holds the file's lock throughout, and the whole file fits in its page cache.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use duewheel_support::bench::flight::IN_FLIGHT;
use duewheel_support::bench::work::{self, Day};
use rusqlite::{Connection, params};

use super::rates::Contender;

const LEASE_MS: u64 = 30_000;
const SETUP: &str = "
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
    PRAGMA cache_size = -1048576; PRAGMA wal_autocheckpoint = 16000; PRAGMA temp_store = MEMORY;
    CREATE TABLE tasks (
        row INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        due_ms INTEGER,
        attempts INTEGER NOT NULL DEFAULT 0,
        payload TEXT
    );
    CREATE INDEX by_due ON tasks (due_ms) WHERE due_ms IS NOT NULL;";
const ADD: &str = "INSERT OR IGNORE INTO tasks (id, due_ms, payload) VALUES (?, ?, ?)";
const CANCEL: &str = "DELETE FROM tasks WHERE id = ? AND due_ms > ? RETURNING payload";
const CLAIM: &str = "UPDATE tasks SET due_ms = ?, attempts = attempts + 1
    WHERE row IN (SELECT row FROM tasks WHERE due_ms <= ? ORDER BY due_ms LIMIT ?)
    RETURNING row, id, payload";
/// Keeps the id, as duewheel does, which also spares it a write to the index of ids.
const ACK: &str = "UPDATE tasks SET due_ms = NULL, payload = NULL WHERE row = ?";

pub struct Table(Connection);

impl Table {
    pub fn preloaded(path: &Path, numbers: Range<u64>, day: Day) -> Result<Self> {
        let table = Self(Connection::open(path)?);
        table.0.execute_batch(SETUP)?;
        table.commit(|| table.insert(numbers, day))?;
        table.0.execute_batch("PRAGMA wal_checkpoint(RESTART)")?;
        Ok(table)
    }

    pub fn waiting(&self) -> Result<u64> {
        let sql = "SELECT count(*) FROM tasks WHERE due_ms IS NOT NULL";
        Ok(self
            .0
            .query_row(sql, [], |row| row.get::<_, u32>(0))?
            .into())
    }

    fn commit<T>(&self, group: impl FnOnce() -> Result<T>) -> Result<T> {
        self.0.prepare_cached("BEGIN")?.execute([])?;
        let outcome = group()?;
        self.0.prepare_cached("COMMIT")?.execute([])?;
        Ok(outcome)
    }

    fn insert(&self, numbers: Range<u64>, day: Day) -> Result<()> {
        let mut add = self.0.prepare_cached(ADD)?;
        for number in numbers {
            let json = format!("\"{}\"", work::payload(number));
            let due_ms = day.due_ms(number).cast_signed();
            let added = add.execute(params![work::id(number), due_ms, json])?;
            ensure!(added == 1, "task {number} was a duplicate");
        }
        Ok(())
    }

    /// Returns the row and number of each task.
    fn claim(&self, limit: usize) -> Result<Vec<(i64, u64)>> {
        let now_ms = work::now_ms()?;
        let terms = [now_ms + LEASE_MS, now_ms, limit as u64].map(u64::cast_signed);
        let mut claim = self.0.prepare_cached(CLAIM)?;
        let claims = claim.query_and_then(terms, |row| {
            let (id, json) = (row.get_ref(1)?.as_str()?, row.get_ref(2)?.as_str()?);
            Ok((row.get(0)?, work::number_of(id, json.trim_matches('"'))?))
        })?;
        claims.collect()
    }

    fn finish_group(&self, group: Range<u64>, seen: &mut Vec<u64>) -> Result<()> {
        let claims = self.commit(|| self.claim(group.count()))?;
        let mut ack = self.0.prepare_cached(ACK)?;
        self.commit(|| {
            for (row, number) in claims {
                ensure!(ack.execute([row])? == 1, "task {number} was gone");
                seen.push(number);
            }
            Ok(())
        })
    }
}

fn groups(numbers: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = numbers.end;
    (numbers.step_by(IN_FLIGHT)).map(move |first| first..end.min(first + IN_FLIGHT as u64))
}

impl Contender for Table {
    async fn add(&self, numbers: Range<u64>, day: Day) -> Result<()> {
        groups(numbers).try_for_each(|group| self.commit(|| self.insert(group, day)))
    }

    async fn cancel(&self, numbers: &[u64]) -> Result<()> {
        let mut cancel = self.0.prepare_cached(CANCEL)?;
        for group in numbers.chunks(IN_FLIGHT) {
            let now_ms = work::now_ms()?.cast_signed();
            self.commit(|| {
                group.iter().try_for_each(|&number| {
                    let id = work::id(number);
                    let json: String = cancel.query_row(params![id, now_ms], |row| row.get(0))?;
                    work::number_of(&id, json.trim_matches('"')).map(drop)
                })
            })?;
        }
        Ok(())
    }

    async fn finish(&self, numbers: Range<u64>) -> Result<Vec<u64>> {
        let mut seen = Vec::new();
        groups(numbers).try_for_each(|group| self.finish_group(group, &mut seen))?;
        Ok(seen)
    }

    async fn add_and_finish(&self, numbers: Range<u64>) -> Result<Vec<u64>> {
        let mut seen = Vec::new();
        for group in groups(numbers) {
            self.add(group.clone(), Day::PAST).await?;
            self.finish_group(group, &mut seen)?;
        }
        Ok(seen)
    }
}
