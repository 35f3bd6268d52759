//! The work that no call asks for: deleting the rows of queues that nobody consumes once their retention is over,
//! giving free pages back to the file system, and rebuilding a damaged index.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::group::Group;
use super::queue_row::COUNT_AFRESH;
use super::sql::{Result, Sql, time};
use crate::tasks::backend::{MAX_CALL_TASKS, Opening, system_now};
use crate::tasks::model::time::floor_millis;

/// Less free space than this is kept for reuse.
const SMALLEST_GAIN: i64 = 4 << 20;
/// `PRAGMA auto_vacuum` of a file that can be shrunk in steps.
const INCREMENTAL: i64 = 2;
/// After a look that found nothing to do, the next comes no sooner than this, and 20 times what it took.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A step is followed by a rest this many times as long.
const REST_FACTOR: u32 = 4;

pub(super) struct Upkeep {
    /// A tool changes only what it is asked to.
    is_wanted: bool,
    /// Only a call starts it, so a store that nobody calls writes nothing.
    is_started: bool,
    rest_until: Instant,
    is_shrinking: bool,
    /// Whether the last step gave back the last free page.
    pub has_shrunk: bool,
}

impl Upkeep {
    pub fn new(opening: Opening) -> Self {
        Self {
            is_wanted: opening == Opening::CreateOrUpgrade,
            is_started: false,
            rest_until: Instant::now(),
            is_shrinking: false,
            has_shrunk: false,
        }
    }

    pub fn note_call(&mut self) {
        self.is_started = self.is_wanted;
    }

    pub fn next_step(&self) -> Option<Instant> {
        self.is_started.then_some(self.rest_until)
    }

    pub fn note_step(&mut self, start: Instant, has_written: bool) {
        self.is_started = has_written;
        self.rest_until = Instant::now()
            + match has_written {
                true => REST_FACTOR * start.elapsed(),
                false => LOOK_INTERVAL + 20 * start.elapsed(),
            };
    }

    /// One bounded step. Without the lock it only finds out whether it needs that.
    pub fn step(&mut self, group: &mut Group<'_>) -> Result<()> {
        self.has_shrunk = false;
        match sweep(group)? {
            true => Ok(()),
            false => self.shrink(&mut group.sql),
        }
    }

    /// Begins once the file is mostly free.
    fn shrink(&mut self, sql: &mut Sql<'_>) -> Result<()> {
        const FREE_PAGES: &str = "PRAGMA freelist_count";
        let free = sql.number(FREE_PAGES, [])?;
        self.is_shrinking |= 2 * free >= sql.number("PRAGMA page_count", [])?
            && free * sql.number("PRAGMA page_size", [])? >= SMALLEST_GAIN
            && sql.number("PRAGMA auto_vacuum", [])? == INCREMENTAL;
        if self.is_shrinking {
            sql.need_lock()?;
            // It frees one page for each row that is read.
            sql.visit("PRAGMA incremental_vacuum(256)", [], |_| Ok(true))?;
            self.is_shrinking = (1..free).contains(&sql.number(FREE_PAGES, [])?);
            self.has_shrunk = !self.is_shrinking;
        }
        Ok(())
    }
}

/// Says whether there was anything to delete.
fn sweep(group: &mut Group<'_>) -> Result<bool> {
    const LAPSED: &str = "SELECT name FROM duewheel_queues WHERE done + lapsed + dead > 0 AND EXISTS (
        SELECT 1 FROM duewheel_tasks INDEXED BY duewheel_tasks_in_order WHERE queue = number AND lane IN (257, 258) AND at_ms <= ?
      ) LIMIT 64";
    let now_ms = time(floor_millis(system_now()));
    let names: Vec<Arc<str>> = group.sql.rows(LAPSED, [now_ms], |row| row.get(0))?;
    for name in &names {
        if group.sql.writes < MAX_CALL_TASKS {
            group.on_queue(name, |queue| queue.forget_some())?;
        }
    }
    Ok(!names.is_empty())
}

/// Makes the indexes and the counts agree with the rows again.
pub(super) fn repair(group: &mut Group<'_>) -> Result<()> {
    let connection = group.sql.connection;
    // The sort would otherwise be in memory.
    let rebuilt = connection.execute_batch("PRAGMA temp_store = FILE; REINDEX duewheel_tasks");
    rebuilt.and(connection.execute_batch("PRAGMA temp_store = MEMORY"))?;
    group.sql.write(COUNT_AFRESH, [])
}
