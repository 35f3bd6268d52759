//! Copies the log into the file. Syncing thousands of scattered pages takes tens of milliseconds, so a thread does most of
//! that while the writer goes on. The writer copies the last few itself, since the log starts afresh only once all are copied.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::backup::Reader;
use super::sql::Sql;

const CHECKPOINT: &str = "PRAGMA wal_checkpoint(PASSIVE)";
/// Beyond one for each statement that writes.
const PAGES_PER_COMMIT: usize = 3;
/// Copying begins at about this many pages. A page that was written often is copied once, so more is quicker.
const FIRST_PAGES: usize = 6_000;
/// The writer takes over once no more than this many are left, or the log has the most that it should.
const LAST_PAGES: usize = 100;
const MOST_PAGES: usize = 12_000;

pub(super) struct Checkpoints {
    reader: Arc<Reader>,
    /// Roughly how many the log has.
    pages: usize,
    /// The thread, and how many there were when it began.
    copying: Option<(JoinHandle<()>, usize)>,
}

impl Checkpoints {
    pub fn new(reader: Arc<Reader>) -> Self {
        Self {
            reader,
            pages: 0,
            copying: None,
        }
    }

    /// A checkpoint that fails or is cut short loses nothing, and the next goes on from there.
    pub fn after_commit(&mut self, sql: &mut Sql<'_>) {
        self.pages += sql.writes + PAGES_PER_COMMIT;
        let is_full = self.pages >= MOST_PAGES;
        match &self.copying {
            _ if self.pages < FIRST_PAGES => {}
            Some((thread, _)) if !is_full && !thread.is_finished() => {}
            Some((_, copied)) if is_full || self.pages - copied <= LAST_PAGES => {
                self.finish(sql, CHECKPOINT)
            }
            _ => self.copy_in_background(),
        }
    }

    /// Also empties the log, if no other connection is using it.
    pub fn truncate(&mut self, sql: &mut Sql<'_>) {
        self.finish(sql, "PRAGMA wal_checkpoint(TRUNCATE)");
    }

    fn copy_in_background(&mut self) {
        let reader = self.reader.clone();
        let copy = move || {
            // A backup that has the connection also keeps the log from being copied.
            if let Ok(connection) = reader.try_lock() {
                let _ = connection.query_row(CHECKPOINT, [], |_| Ok(()));
            }
        };
        let thread = thread::Builder::new().name("duewheel-checkpoint".to_owned());
        self.copying = thread.spawn(copy).ok().map(|thread| (thread, self.pages));
    }

    fn finish(&mut self, sql: &mut Sql<'_>, pragma: &'static str) {
        self.join();
        let _ = sql.number(pragma, []);
        self.pages = 0;
    }

    fn join(&mut self) {
        if let Some((thread, _)) = self.copying.take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        self.join();
    }
}
