//! The thread that owns the queues and the file, and commits calls in groups.
//!
//! A call changes the queues at once and is answered after its group's commit. If that fails, the
//! group's changes are undone in reverse, so memory never differs from the file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::Connection;
use tokio::runtime::{self, Runtime};

use super::super::queue::Change;
use super::super::state::StoreState;
use super::file;
use super::message::{Message, QueueCall};
use super::rows::Statements;
use crate::client::mailbox::Inbox;
use crate::error::{Error, Kind};
use crate::tasks::backend::{Event, system_now};

/// A group closes at this many calls or changes, which bounds how long its first call waits.
const GROUP_LIMIT: usize = 1024;

pub(super) struct Writer {
    path: PathBuf,
    connection: Connection,
    state: StoreState,
    /// Only for waiting on the inbox.
    runtime: Runtime,
}

/// The calls of one transaction.
#[derive(Default)]
struct Group {
    calls: Vec<(Box<dyn QueueCall>, Vec<Event>)>,
    /// Each with the name of its queue.
    changes: Vec<(Arc<str>, Change)>,
    /// A message that was taken from the inbox and cannot be part of a transaction.
    next: Option<Message>,
}

impl Writer {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (connection, state) = file::open(path)?;
        let runtime = runtime::Builder::new_current_thread().build();
        Ok(Self {
            path: path.to_owned(),
            connection,
            state,
            runtime: runtime.map_err(|error| Kind::Unavailable.because(path.display(), error))?,
        })
    }

    /// Serves calls until the store is closed or dropped, then closes the file.
    pub fn serve(mut self, inbox: &mut Inbox<Message>) -> Result<(), Error> {
        self.serve_calls(inbox);
        let closed = self.connection.close();
        closed.map_err(|(_, error)| file::failure(&self.path, error))
    }

    fn serve_calls(&mut self, inbox: &mut Inbox<Message>) {
        let mut group = Group::default();
        let mut transaction = Transaction {
            connection: &self.connection,
            statements: None,
        };
        while let Some(message) =
            (group.next.take()).or_else(|| self.runtime.block_on(inbox.next()))
        {
            match message {
                Message::Queue(call) => {
                    let committed = group.run(call, inbox, &mut self.state, &mut transaction);
                    let committed = committed.map_err(|error| file::failure(&self.path, error));
                    if let Err(error) = &committed {
                        tracing::warn!(%error, "commit failed");
                        transaction.roll_back();
                        group.undo(&mut self.state);
                    }
                    group.answer(&committed);
                }
                Message::Backup(to, responder) => {
                    responder.answer(file::back_up(&self.connection, &to));
                }
            }
        }
    }
}

impl Group {
    /// Runs `first` and the calls behind it. Those that arrive while it writes join it too.
    fn run(
        &mut self,
        first: Box<dyn QueueCall>,
        inbox: &mut Inbox<Message>,
        state: &mut StoreState,
        transaction: &mut Transaction<'_>,
    ) -> rusqlite::Result<()> {
        let mut call = first;
        loop {
            let now = system_now();
            let (name, written) = (call.queue().name.clone(), self.changes.len());
            let mut on_change = |change| self.changes.push((name.clone(), change));
            let ((), events) = state.run(&name, now, &mut on_change, |queue, context| {
                call.run(queue, context);
            });
            self.calls.push((call, events));
            for (queue, change) in &self.changes[written..] {
                transaction.write(queue, change)?;
            }
            if self.calls.len().max(self.changes.len()) >= GROUP_LIMIT {
                return transaction.commit();
            }
            match inbox.try_next() {
                Some(Message::Queue(next)) => call = next,
                other => {
                    self.next = other;
                    return transaction.commit();
                }
            }
        }
    }

    fn undo(&mut self, state: &mut StoreState) {
        for (queue, change) in self.changes.drain(..).rev() {
            (state.queue(&queue)).restore(change.id, change.number, change.before);
        }
    }

    fn answer(&mut self, committed: &Result<(), Error>) {
        for (call, events) in self.calls.drain(..) {
            if committed.is_ok() {
                (call.queue().observer)(&events);
            }
            call.answer(committed.clone());
        }
        self.changes.clear();
    }
}

/// Begins at the first write, so a group that only reads never touches the file.
struct Transaction<'a> {
    connection: &'a Connection,
    statements: Option<Statements<'a>>,
}

impl Transaction<'_> {
    fn write(&mut self, queue: &str, change: &Change) -> rusqlite::Result<()> {
        if self.connection.is_autocommit() {
            self.connection.execute_batch("BEGIN")?;
        }
        let statements = match &mut self.statements {
            Some(statements) => statements,
            none => none.insert(Statements::new(self.connection)?),
        };
        statements.write(queue, change)
    }

    fn commit(&self) -> rusqlite::Result<()> {
        match self.connection.is_autocommit() {
            true => Ok(()),
            false => self.connection.execute_batch("COMMIT"),
        }
    }

    fn roll_back(&self) {
        if !self.connection.is_autocommit() {
            // Going on would let the next commit store half of this group.
            let rolled_back = self.connection.execute_batch("ROLLBACK");
            rolled_back.expect("SQLite can always roll back");
        }
    }
}
