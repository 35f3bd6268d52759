//! `sqlite:`: tasks as rows of an ordinary database, which the application and other processes may share.
//!
//! A call starts in `calls`, and goes as a `message` to the `writer` thread. That runs it in a `group`, which is one
//! transaction. There the `queue` loads `rows`, applies a rule of the model, and stores the `change`. The `_in` calls do
//! the same on the `user`'s connection.

mod backlog;
mod backup;
mod calls;
mod change;
mod checkpoints;
mod details;
mod failure;
mod file;
mod group;
mod lock;
mod message;
mod paths;
mod presence;
mod queue;
mod queue_row;
mod rows;
mod sql;
mod upgrade;
mod upkeep;
pub mod user;
mod wakers;
mod workers;
mod writer;

use std::fmt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rusqlite::Connection;
use tokio::runtime::{self, Runtime};
use tokio::sync::oneshot;

use super::{
    Answer, Backend, BackupScope, Observer, Opening, QueueNames, QueueStore, WorkerReport,
    system_now,
};
use crate::client::closing::Closing;
use crate::client::mailbox::{self, Mailbox};
use crate::error::{Error, Kind};
use crate::tasks::model::time::NEVER;
use calls::SqliteQueue;
use checkpoints::Checkpoints;
use failure::{failure, io_failure};
use message::{Access, Message};
use presence::Presence;
use upkeep::Upkeep;
use writer::Writer;

pub struct Sqlite {
    database: Arc<Database>,
    mailbox: Mailbox<Message>,
    /// The writer owns it, so that it closes with the store.
    reader: Weak<backup::Reader>,
    /// How closing the file went, for the first caller of `close`.
    closed: Mutex<oneshot::Receiver<Result<(), Error>>>,
}

/// What every thread knows of the open file.
pub struct Database {
    /// As the user gave it, for messages.
    path: PathBuf,
    presence: Presence,
    time_limit: Duration,
    closing: Closing,
    /// See [`lock::LeaseTimes::held_up_ms`].
    held_up_ms: AtomicU64,
}

impl Sqlite {
    /// `location` is what follows `sqlite:`.
    pub async fn open(location: &str, opening: Opening) -> Result<Self, Error> {
        let (path, time_limit) = paths::read_url(location)?;
        let closing = Closing::default();
        // The writer limits the wait for a lock. A slow disk answers in the end, unlike a lost connection.
        let (mailbox, mut inbox) = mailbox::open(&closing, None);
        let (report_opened, opened) = oneshot::channel();
        let (report_closed, closed) = oneshot::channel();
        // The thread drops its inbox last, so `close` waits until the file is closed.
        spawn("duewheel-sqlite", move || {
            let (database, [connection, reader], runtime) =
                match connect(path, opening, time_limit, closing) {
                    Ok(opened) => opened,
                    Err(error) => return drop(report_opened.send(Err(error))),
                };
            let reader = Arc::new(Mutex::new(reader));
            let _ = report_opened.send(Ok((database.clone(), Arc::downgrade(&reader))));
            let (checkpoints, upkeep) = (Checkpoints::new(reader), Upkeep::new(opening));
            Writer::new(&database, &connection, &mut inbox, checkpoints, upkeep).serve(&runtime);
            let closed = (connection.close()).map_err(|(_, error)| failure(&database.path, error));
            let _ = report_closed.send(closed.and_then(|()| database.presence.check_file()));
        })?;
        let panicked = |_| Kind::Unavailable.error("the SQLite writer thread panicked");
        let (database, reader) = opened.await.map_err(panicked)??;
        Ok(Self {
            database,
            mailbox,
            reader,
            closed: Mutex::new(closed),
        })
    }

    /// For a call that concerns no one queue.
    fn run<R: Send + 'static>(
        &self,
        access: Access,
        work: impl Fn(&mut sql::Sql<'_>) -> sql::Result<R> + Send + 'static,
    ) -> Answer<'_, R> {
        let work = move |group: &mut group::Group<'_>| Ok((work(&mut group.sql)?, Vec::new()));
        Box::pin((self.mailbox).call(move |responder| Message::call(access, None, work, responder)))
    }
}

fn connect(
    path: PathBuf,
    opening: Opening,
    time_limit: Duration,
    closing: Closing,
) -> Result<(Arc<Database>, [Connection; 2], Runtime), Error> {
    let connections = file::open(&path, opening, time_limit)?;
    let runtime = runtime::Builder::new_current_thread().enable_time().build();
    let runtime = runtime.map_err(|error| Kind::Unavailable.because(path.display(), error))?;
    let database = Database {
        presence: Presence::watch(&path).map_err(|error| io_failure(&path, error))?,
        path,
        time_limit,
        closing,
        held_up_ms: NEVER.into(),
    };
    Ok((Arc::new(database), connections, runtime))
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let spawned = std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(work);
    spawned.map_err(|error| Kind::Unavailable.because("could not start a thread", error))?;
    Ok(())
}

pub fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

impl Backend for Sqlite {
    fn queue(self: Arc<Self>, name: &str, observer: Observer) -> Answer<'_, Arc<dyn QueueStore>> {
        Box::pin(SqliteQueue::open(self, name, observer))
    }

    fn queues(&self) -> Answer<'_, QueueNames> {
        self.run(Access::Reads, |sql| {
            let names = sql.rows("SELECT name FROM duewheel_queues", [], |row| row.get(0))?;
            Ok(names.into())
        })
    }

    fn report_workers(&self, reporter: u64, json: Option<String>) -> Answer<'_, ()> {
        self.run(Access::Writes, move |sql| {
            workers::report(sql, reporter, json.as_deref())
        })
    }

    fn worker_reports(&self) -> Answer<'_, Vec<WorkerReport>> {
        self.run(Access::Reads, workers::reports)
    }

    fn now(&self) -> Answer<'_, Duration> {
        Box::pin(async {
            match self.database.closing.is_set() {
                true => Err(Error::closed()),
                false => Ok(system_now()),
            }
        })
    }

    fn identity(&self) -> String {
        format!("sqlite:{}", self.database.presence.real_path().display())
    }

    fn close(&self) -> Answer<'_, ()> {
        Box::pin(async {
            self.database.closing.close().await;
            let mut closed = self.closed.lock().unwrap_or_else(PoisonError::into_inner);
            closed.try_recv().unwrap_or(Ok(()))
        })
    }

    fn backup<'a>(&'a self, to: &'a Path, scope: BackupScope) -> Answer<'a, ()> {
        Box::pin(async move {
            let to = paths::absolute(to)?;
            let reader = self
                .reader
                .upgrade()
                .filter(|_| !self.database.closing.is_set());
            backup::back_up(
                self.database.clone(),
                reader.ok_or_else(Error::closed)?,
                to,
                scope,
            )
            .await
        })
    }
}

impl fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sqlite:{}", self.database.path.display())
    }
}
