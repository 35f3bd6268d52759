//! `sqlite:`: the machine on a thread of its own, which commits its changes to a file.

mod file;
mod rows;
mod writer;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use percent_encoding::percent_decode_str;
use tokio::sync::{mpsc, oneshot, watch};

use crate::error::{Error, Kind};
use crate::post::post;
use crate::tasks::store::command::{Command, Reply};
use crate::tasks::store::{Answer, Backend, QueueStore};
use writer::{Call, Message, Responder, Writer};

/// Calls that may wait for the writer. Further callers wait to send theirs.
const INBOX: usize = 1024;

pub(in crate::tasks::store) struct Sqlite {
    path: PathBuf,
    inbox: mpsc::Sender<Message>,
    closing: AtomicBool,
}

struct Queue {
    sqlite: Arc<Sqlite>,
    queue: usize,
    bell: watch::Receiver<()>,
}

impl Sqlite {
    /// `location` is what follows `sqlite:`.
    pub async fn open(location: &str) -> Result<Self, Error> {
        let path = parse(location)?;
        let (inbox, messages) = mpsc::channel(INBOX);
        let (opened, opening) = oneshot::channel();
        let file = path.clone();
        std::thread::Builder::new()
            .name("duewheel-sqlite".to_owned())
            .spawn(move || match Writer::open(&file) {
                Ok(writer) => {
                    let _ = opened.send(Ok(()));
                    writer.serve(messages);
                }
                Err(error) => drop(opened.send(Err(error))),
            })
            .map_err(|error| Kind::Unavailable.because("could not start a thread", error))?;
        opening.await.unwrap_or_else(|_| Err(writer_died()))?;
        Ok(Self {
            path,
            inbox,
            closing: AtomicBool::new(false),
        })
    }

    async fn ask<T>(&self, message: impl FnOnce(Responder<T>) -> Message) -> Result<T, Error> {
        let (responder, answer) = oneshot::channel();
        // A message that cannot be sent drops its responder, which is handled below.
        post(&self.inbox, message(responder)).await;
        answer.await.unwrap_or_else(|_| {
            Err(match self.closing.load(Ordering::Acquire) {
                true => Error::closed(),
                false => writer_died(),
            })
        })
    }
}

fn writer_died() -> Error {
    Kind::Unavailable.error("the SQLite writer thread panicked; open the store again")
}

fn parse(location: &str) -> Result<PathBuf, Error> {
    let location = location.strip_prefix("//").unwrap_or(location);
    let (path, query) = location.split_once('?').unwrap_or((location, ""));
    // `mode=rwc` is what we do anyway, and sqlx users write it from habit.
    if !matches!(query, "" | "mode=rwc") {
        let message = "a sqlite: URL takes no parameters; write a `?` in a path as %3F";
        return Err(Kind::InvalidInput.error(message));
    }
    if matches!(path, "" | ":memory:") {
        let message = "sqlite: needs the path of a file; for a store in memory, open `memory:`";
        return Err(Kind::InvalidInput.error(message));
    }
    let path = percent_decode_str(path).decode_utf8();
    let path = path.map_err(|error| Kind::InvalidInput.because("bad path in the URL", error))?;
    absolute(Path::new(&*path))
}

/// This also keeps SQLite from reading a name such as `file:x` as a URI.
fn absolute(path: &Path) -> Result<PathBuf, Error> {
    std::path::absolute(path).map_err(|error| Kind::InvalidInput.because(path.display(), error))
}

impl Backend for Sqlite {
    fn queue(self: Arc<Self>, name: &str) -> Answer<'_, Arc<dyn QueueStore>> {
        Box::pin(async move {
            let message = |responder| Message::Queue(name.to_owned(), responder);
            let (queue, bell) = self.ask(message).await?;
            Ok(Arc::new(Queue {
                sqlite: self,
                queue,
                bell,
            }) as _)
        })
    }

    fn close(&self) -> Answer<'_, ()> {
        Box::pin(async {
            self.closing.store(true, Ordering::Release);
            let outcome = self.ask(Message::Close).await;
            // The writer closes its inbox last, so every caller waits until the file is free.
            self.inbox.closed().await;
            outcome.or_else(|error| error.is_closed().then_some(()).ok_or(error))
        })
    }

    fn backup<'a>(&'a self, to: &'a Path) -> Answer<'a, ()> {
        Box::pin(async move {
            let to = absolute(to)?;
            self.ask(|responder| Message::Backup(to, responder)).await
        })
    }
}

impl QueueStore for Queue {
    fn call(&self, command: Command) -> Answer<'_, Reply> {
        Box::pin(self.sqlite.ask(|responder| {
            Message::Call(Call {
                queue: self.queue,
                command,
                responder,
            })
        }))
    }

    fn bell(&self) -> watch::Receiver<()> {
        self.bell.clone()
    }
}

impl fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sqlite:{}", self.path.display())
    }
}
