//! Gives the file's free pages back to the file system, once they are most of it.

use rusqlite::{Connection, Result};

use super::file::ALLOW_SHRINKING;
use super::group::{Changes, of_tasks};
use crate::tasks::model::Record;

/// Less free space than this is kept for reuse.
const SMALLEST_GAIN: i64 = 4 << 20;
/// A file that holds no more than this is quickly rewritten whole.
const LARGEST_REWRITE: i64 = 2 << 20;
/// Otherwise one step gives back this many pages.
const STEP_PAGES: usize = 256;
/// The free pages are counted each time that about this much has been deleted.
const BYTES_BETWEEN_LOOKS: usize = 256 << 10;
/// Roughly a row, apart from its payload.
const ROW_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct Shrinker {
    deleted_bytes: usize,
    is_shrinking: bool,
}

impl Shrinker {
    /// A file from before shrinking in steps must be rewritten once. That would hold calls up, so
    /// it is done here, while there are none.
    pub fn at_opening(connection: &Connection) -> Self {
        let look = || {
            let space = Space::of(connection)?;
            if space.is_mostly_free() && !space.shrinks_in_steps {
                return rewrite_through_file(connection).map(|()| false);
            }
            Ok(space.is_mostly_free())
        };
        Self {
            deleted_bytes: 0,
            is_shrinking: look().unwrap_or_else(give_up),
        }
    }

    pub fn note(&mut self, committed: &Changes) {
        let bytes = |record: &Option<Record>| {
            (record.as_ref()).map_or(0, |record| ROW_BYTES + record.job.bytes())
        };
        for (_, change) in of_tasks(committed) {
            self.deleted_bytes += bytes(&change.before).saturating_sub(bytes(&change.after));
        }
    }

    pub fn needs_steps(&self) -> bool {
        self.is_shrinking || self.deleted_bytes >= BYTES_BETWEEN_LOOKS
    }

    pub fn step(&mut self, connection: &Connection) {
        self.deleted_bytes = 0;
        self.is_shrinking = self.try_step(connection).unwrap_or_else(give_up);
    }

    /// True if there is more to do.
    fn try_step(&self, connection: &Connection) -> Result<bool> {
        let space = Space::of(connection)?;
        if !self.is_shrinking && !space.is_mostly_free() {
            return Ok(false);
        }
        if space.used <= LARGEST_REWRITE {
            rewrite(connection)?;
        } else if space.free == 0 {
            cut_files(connection)?;
        } else if space.shrinks_in_steps {
            // It frees one page for each row that is read.
            let mut vacuum =
                connection.prepare(&format!("PRAGMA incremental_vacuum({STEP_PAGES})"))?;
            let mut rows = vacuum.query([])?;
            while rows.next()?.is_some() {}
            return Ok(true);
        }
        Ok(false)
    }
}

/// Nothing is lost, and the next deletions bring another try.
fn give_up(error: rusqlite::Error) -> bool {
    tracing::warn!(%error, "could not shrink the file");
    false
}

/// One transaction, so a crash leaves the file as it was.
fn rewrite(connection: &Connection) -> Result<()> {
    let rewritten = connection.execute_batch(&format!("{ALLOW_SHRINKING} VACUUM"));
    // Even after a failure, which may have filled the disk with log.
    rewritten.and(cut_files(connection))
}

/// Builds the new copy in a temporary file. In memory it would come on top of the loaded tasks,
/// and a process that is killed for that would be killed at every opening.
fn rewrite_through_file(connection: &Connection) -> Result<()> {
    connection.pragma_update(None, "temp_store", "FILE")?;
    let rewritten = rewrite(connection);
    rewritten.and(connection.pragma_update(None, "temp_store", "MEMORY"))
}

/// The file gets shorter only at a checkpoint.
fn cut_files(connection: &Connection) -> Result<()> {
    connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
}

/// In bytes.
struct Space {
    used: i64,
    free: i64,
    shrinks_in_steps: bool,
}

impl Space {
    fn of(connection: &Connection) -> Result<Self> {
        let read = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
        let (page_size, free_pages) = (read("page_size")?, read("freelist_count")?);
        Ok(Self {
            used: (read("page_count")? - free_pages) * page_size,
            free: free_pages * page_size,
            shrinks_in_steps: read("auto_vacuum")? != 0,
        })
    }

    fn is_mostly_free(&self) -> bool {
        self.free >= SMALLEST_GAIN.max(self.used)
    }
}
