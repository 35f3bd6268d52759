//! A row of `duewheel_queues`: what a queue keeps beside its tasks, and how many of those it has.
//!
//! Falling due changes no row. So the counts are true as of `counted_ms`, and a look corrects them by the
//! rows whose time has come since.

use std::time::Duration;

use rusqlite::types::ValueRef::{self, Integer, Null};

use super::rows::{DEAD, DONE, LEASED};
use super::sql::{text, time};
use crate::tasks::backend::Listing;

pub(super) const QUEUE_COLUMNS: usize = 12;
macro_rules! queue_columns {
    () => {
        "q.number, q.paused, q.copy_marker, q.scheduled_ms, q.revision, q.counted_ms,
        q.waiting, q.due, q.leased, q.done, q.lapsed, q.dead"
    };
}
pub(super) use queue_columns;

/// Its parameter is the name. It gives the queue's number.
pub(super) const CREATE_QUEUE: &str =
    "INSERT INTO duewheel_queues (name, revision) VALUES (?1, 0) RETURNING number";
/// Its parameters are [`QueueRow::values`].
pub(super) const SAVE_QUEUE: &str = "UPDATE OR FAIL duewheel_queues SET paused = ?2, copy_marker = ?3, scheduled_ms = ?4,
    revision = ?5, counted_ms = ?6, waiting = ?7, due = ?8, leased = ?9, done = ?10, lapsed = ?11, dead = ?12 WHERE number = ?1";
pub(super) const COUNT_AFRESH: &str = "UPDATE duewheel_queues SET (waiting, due, leased, done, lapsed, dead) = (
    SELECT count(*) FILTER (WHERE lane < 256 AND at_ms > counted_ms), count(*) FILTER (WHERE lane < 256 AND at_ms <= counted_ms),
      count(*) FILTER (WHERE lane = 256), count(*) FILTER (WHERE lane = 257 AND at_ms > counted_ms),
      count(*) FILTER (WHERE lane = 257 AND at_ms <= counted_ms), count(*) FILTER (WHERE lane >= 258)
    FROM duewheel_tasks WHERE queue = number)";

#[derive(Clone, PartialEq, Eq)]
pub(super) struct QueueRow {
    /// 0 while it has no row, and so no task.
    pub number: i64,
    pub listing: Listing,
    pub revision: i64,
    pub counted_ms: i64,
    pub waiting: i64,
    pub due: i64,
    pub leased: i64,
    pub done: i64,
    /// Done, past its retention, and not yet deleted.
    pub lapsed: i64,
    pub dead: i64,
}

impl QueueRow {
    /// `columns` are those of `queue_columns!`, or nulls if the queue has no row.
    pub fn read(columns: &[ValueRef<'_>], now: Duration) -> Self {
        let number = |column: usize| columns[column].as_i64().unwrap_or_default();
        let marker = columns[2].as_bytes().ok().map(String::from_utf8_lossy);
        Self {
            number: number(0),
            listing: Listing {
                is_paused: number(1) != 0,
                copy_marker: marker.map(String::from),
                scheduled_ms: number(3).cast_unsigned(),
            },
            // From the clock, so that a queue which was deleted does not give the same arrivals again.
            revision: columns[4].as_i64().unwrap_or(now.as_micros() as i64),
            counted_ms: number(5),
            waiting: number(6),
            due: number(7),
            leased: number(8),
            done: number(9),
            lapsed: number(10),
            dead: number(11),
        }
    }

    pub fn unlisted(now: Duration) -> Self {
        Self::read(&[Null; QUEUE_COLUMNS], now)
    }

    pub fn values(&self) -> [ValueRef<'_>; QUEUE_COLUMNS] {
        [
            Integer(self.number),
            Integer(self.listing.is_paused.into()),
            self.listing.copy_marker.as_deref().map_or(Null, text),
            Integer(time(self.listing.scheduled_ms)),
            Integer(self.revision),
            Integer(self.counted_ms),
            Integer(self.waiting),
            Integer(self.due),
            Integer(self.leased),
            Integer(self.done),
            Integer(self.lapsed),
            Integer(self.dead),
        ]
    }

    pub fn is_listed(&self) -> bool {
        self.number != 0
    }

    /// The arrival of a task that the next change adds.
    pub fn next_arrival(&self) -> u64 {
        self.revision.cast_unsigned() + 1
    }

    /// Adds `rows` to the count that a row in this lane, with this time, belongs to.
    pub fn count(&mut self, lane: i64, at_ms: i64, rows: i64) {
        *match (lane, at_ms <= self.counted_ms) {
            (..LEASED, false) => &mut self.waiting,
            (..LEASED, true) => &mut self.due,
            (LEASED, _) => &mut self.leased,
            (DONE, false) => &mut self.done,
            (DONE, true) => &mut self.lapsed,
            (DEAD.., _) => &mut self.dead,
        } += rows;
    }
}
