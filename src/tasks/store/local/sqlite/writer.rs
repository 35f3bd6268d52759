//! The thread that owns the machine and the file, and commits calls in groups.
//!
//! A call changes the machine at once and is answered after its group's commit. If that fails,
//! the group's changes are undone in reverse, so the machine never differs from the file.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot, watch};

use super::super::ledger::Change;
use super::super::machine::{Machine, Reading};
use super::file;
use super::rows::Statements;
use crate::error::Error;
use crate::tasks::store::command::{Command, Reply, system_now};

/// A group closes at this many calls or changes, which bounds how long its first call waits.
const GROUP_LIMIT: usize = 1024;
/// A sleep does not notice the system clock being stepped, so consumers look this often. Looking
/// touches only memory.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(super) type Responder<T> = oneshot::Sender<Result<T, Error>>;

pub(super) enum Message {
    Call(Call),
    Queue(String, Responder<(usize, watch::Receiver<()>)>),
    Backup(PathBuf, Responder<()>),
    Close(Responder<()>),
}

pub(super) struct Call {
    pub queue: usize,
    pub command: Command,
    pub responder: Responder<Reply>,
}

pub(super) struct Writer {
    path: PathBuf,
    connection: Connection,
    machine: Machine,
}

/// The calls of one transaction.
#[derive(Default)]
struct Group {
    answers: Vec<(Responder<Reply>, Result<Reply, Error>)>,
    /// With the queue of each.
    changes: Vec<(usize, Change)>,
    /// A message that was taken from the inbox and is not a call.
    next: Option<Message>,
}

impl Writer {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (connection, machine) = file::open(path)?;
        Ok(Self {
            path: path.to_owned(),
            connection,
            machine,
        })
    }

    /// Returns on `Close`, or once every handle is gone.
    pub fn serve(mut self, mut inbox: mpsc::Receiver<Message>) {
        let responder = self.serve_until_closed(&mut inbox);
        let closed = self.connection.close();
        let closed = closed.map_err(|(_, error)| file::failure(&self.path, error));
        // Merely dropping the inbox would strand a message that is being sent right now.
        inbox.close();
        while inbox.blocking_recv().is_some() {}
        if let Some(responder) = responder {
            let _ = responder.send(closed);
        }
    }

    fn serve_until_closed(&mut self, inbox: &mut mpsc::Receiver<Message>) -> Option<Responder<()>> {
        let mut group = Group::default();
        let mut transaction = Transaction {
            connection: &self.connection,
            statements: None,
        };
        loop {
            match group.next.take().or_else(|| inbox.blocking_recv())? {
                Message::Call(call) => {
                    let committed = group.run(call, inbox, &mut self.machine, &mut transaction);
                    let committed = committed.map_err(|error| file::failure(&self.path, error));
                    if let Err(error) = &committed {
                        tracing::warn!(%error, "commit failed");
                        transaction.roll_back();
                        group.undo(&mut self.machine);
                    }
                    group.answer(&committed);
                }
                Message::Queue(name, responder) => {
                    let queue = self.machine.queue(&name);
                    let _ =
                        responder.send(Ok((queue, self.machine.ledgers[queue].bell.subscribe())));
                }
                Message::Backup(to, responder) => {
                    let _ = responder.send(file::back_up(&self.connection, &to));
                }
                Message::Close(responder) => return Some(responder),
            }
        }
    }
}

impl Group {
    /// Runs `first` and the calls behind it. Those that arrive while it writes join it too.
    fn run(
        &mut self,
        first: Call,
        inbox: &mut mpsc::Receiver<Message>,
        machine: &mut Machine,
        transaction: &mut Transaction<'_>,
    ) -> rusqlite::Result<()> {
        let mut call = first;
        loop {
            let clock = Reading {
                now: system_now(),
                granted: Some(Instant::now()),
                longest_wait: LONGEST_WAIT,
            };
            let written = self.changes.len();
            let mut on_change = |change| self.changes.push((call.queue, change));
            let reply = machine.run(call.queue, call.command, &clock, &mut on_change);
            self.answers.push((call.responder, reply));
            for (queue, change) in &self.changes[written..] {
                transaction.write(&machine.ledgers[*queue].name, change)?;
            }
            if self.answers.len().max(self.changes.len()) >= GROUP_LIMIT {
                return transaction.commit();
            }
            match inbox.try_recv() {
                Ok(Message::Call(next)) => call = next,
                other => {
                    self.next = other.ok();
                    return transaction.commit();
                }
            }
        }
    }

    fn undo(&mut self, machine: &mut Machine) {
        for (queue, change) in self.changes.drain(..).rev() {
            machine.ledgers[queue].restore(change.id, change.number, change.before);
        }
    }

    fn answer(&mut self, committed: &Result<(), Error>) {
        for (responder, reply) in self.answers.drain(..) {
            let _ = responder.send(committed.clone().and(reply));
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
