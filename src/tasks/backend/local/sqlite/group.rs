//! Calls that share one transaction.
//!
//! A call changes the queues at once and is answered after its group's commit. If that fails, the
//! group's changes are undone in reverse, so memory never differs from the file.

use std::sync::Arc;

use super::super::context::{Change, TaskChange};
use super::super::state::StoreState;
use super::file::Database;
use super::message::QueueCall;
use super::rows::Statements;
use super::{claim_log, listings, schedules};
use crate::error::Error;
use crate::tasks::backend::{Event, system_now};

/// A group closes at this many calls or changes, which bounds how long its first call waits.
const GROUP_LIMIT: usize = 1024;

/// Each with the name of its queue.
pub(super) type Changes = [(Arc<str>, Change)];

pub(super) fn of_tasks(changes: &Changes) -> impl Iterator<Item = (&str, &TaskChange)> {
    changes.iter().filter_map(|(queue, change)| match change {
        Change::Task(change) => Some((&**queue, change)),
        _ => None,
    })
}

pub(super) struct Group<'a> {
    database: &'a Database,
    statements: Option<Statements<'a>>,
    calls: Vec<(Box<dyn QueueCall>, Vec<Event>)>,
    changes: Vec<(Arc<str>, Change)>,
}

impl<'a> Group<'a> {
    pub fn new(database: &'a Database) -> Self {
        Self {
            database,
            statements: None,
            calls: Vec::new(),
            changes: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.calls.len().max(self.changes.len()) >= GROUP_LIMIT
    }

    /// Runs a call, and writes its changes.
    pub fn run(
        &mut self,
        mut call: Box<dyn QueueCall>,
        state: &mut StoreState,
    ) -> rusqlite::Result<()> {
        let (name, written) = (call.queue().name.clone(), self.changes.len());
        let mut on_change = |change| self.changes.push((name.clone(), change));
        let ((), events) = state.run(&name, system_now(), &mut on_change, |queue, context| {
            call.run(queue, context);
        });
        self.calls.push((call, events));
        self.write_from(written)
    }

    /// Runs a step of the sweep, and writes its changes.
    pub fn sweep(&mut self, state: &mut StoreState) -> rusqlite::Result<()> {
        let written = self.changes.len();
        let mut on_change = |name: &Arc<str>, change| self.changes.push((name.clone(), change));
        state.sweep(system_now(), &mut on_change);
        self.write_from(written)
    }

    /// The transaction begins at the first write, so a group that only reads writes nothing.
    fn write_from(&mut self, first: usize) -> rusqlite::Result<()> {
        let connection = &self.database.connection;
        for (queue, change) in &self.changes[first..] {
            if connection.is_autocommit() {
                connection.execute_batch("BEGIN")?;
            }
            let statements = match &mut self.statements {
                Some(statements) => statements,
                none => none.insert(Statements::new(connection)?),
            };
            match change {
                Change::Task(change) => statements.write(queue, change)?,
                Change::Listing { after, .. } => {
                    listings::write(connection, queue, after.as_ref())?
                }
                Change::Schedule(change) => {
                    schedules::write(connection, queue, &change.name, change.after.as_ref())?
                }
                Change::ClaimLog { added, dropped } => {
                    claim_log::write(connection, queue, *added, dropped)?
                }
            }
        }
        Ok(())
    }

    /// Commits if all was `written`, and otherwise undoes the changes.
    pub fn commit(
        &mut self,
        written: rusqlite::Result<()>,
        state: &mut StoreState,
    ) -> Result<(), Error> {
        let committed = self.try_commit(written);
        if let Err(error) = &committed {
            tracing::warn!(%error, "commit failed");
            self.undo(state);
        }
        committed
    }

    fn try_commit(&self, written: rusqlite::Result<()>) -> Result<(), Error> {
        let Database { connection, lock } = self.database;
        // Even without a change: `Duplicate` too tells a caller that its task is stored.
        lock.check_file_and_log()?;
        let committed = written.and_then(|()| match connection.is_autocommit() {
            true => Ok(()),
            false => connection.execute_batch("COMMIT"),
        });
        committed.map_err(|error| self.database.failure(error))
    }

    fn undo(&mut self, state: &mut StoreState) {
        let connection = &self.database.connection;
        if !connection.is_autocommit() {
            // Going on would let the next commit store half of this group.
            let rolled_back = connection.execute_batch("ROLLBACK");
            rolled_back.expect("SQLite can always roll back");
        }
        for (queue, change) in self.changes.drain(..).rev() {
            state.queue(&queue).undo(change);
        }
    }

    /// None after a commit that failed.
    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    pub fn answer(&mut self, committed: &Result<(), Error>) {
        for (call, events) in self.calls.drain(..) {
            if committed.is_ok() {
                (call.queue().observer)(&events);
            }
            call.answer(committed.clone());
        }
    }

    /// Makes it ready to be the next group.
    pub fn clear(&mut self) {
        self.changes.clear();
    }
}
