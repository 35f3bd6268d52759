//! `sqlite:`: the queues on a thread of their own, which commits their changes to a file.

mod file;
mod message;
mod rows;
mod writer;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio::sync::oneshot;

use super::calls::{Executor, LocalQueue, QueueId, Urgency};
use super::queue::{Context, Queue};
use crate::client::closing::Closing;
use crate::client::mailbox::{self, Mailbox};
use crate::error::{Error, Kind};
use crate::tasks::backend::{Answer, Backend, Observer, QueueStore, system_now};
use message::Message;
use writer::Writer;

pub struct Sqlite {
    path: PathBuf,
    mailbox: Mailbox<Message>,
    closing: Closing,
    /// How closing the file went, for the first caller of `close`.
    closed: Mutex<oneshot::Receiver<Result<(), Error>>>,
}

impl Sqlite {
    /// `location` is what follows `sqlite:`.
    pub async fn open(location: &str) -> Result<Self, Error> {
        let path = parse(location)?;
        let closing = Closing::default();
        // Calls have no time limit: a slow disk answers in the end, unlike a lost connection.
        let (mailbox, mut inbox) = mailbox::open(&closing, None);
        let (report_opened, opened) = oneshot::channel();
        let (report_closed, closed) = oneshot::channel();
        let file = path.clone();
        // The thread drops its inbox last, so `close` waits until the file is free.
        let serve = move || match Writer::open(&file) {
            Ok(writer) => {
                let _ = report_opened.send(Ok(()));
                let _ = report_closed.send(writer.serve(&mut inbox));
            }
            Err(error) => drop(report_opened.send(Err(error))),
        };
        let thread = std::thread::Builder::new().name("duewheel-sqlite".to_owned());
        (thread.spawn(serve))
            .map_err(|error| Kind::Unavailable.because("could not start a thread", error))?;
        let panicked = |_| Kind::Unavailable.error("the SQLite writer thread panicked");
        opened.await.map_err(panicked)??;
        Ok(Self {
            path,
            mailbox,
            closing,
            closed: Mutex::new(closed),
        })
    }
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
    fn queue(self: Arc<Self>, name: &str, observer: Observer) -> Answer<'_, Arc<dyn QueueStore>> {
        Box::pin(LocalQueue::open(self, name, observer))
    }

    fn close(&self) -> Answer<'_, ()> {
        Box::pin(async {
            self.closing.close().await;
            let mut closed = self.closed.lock().unwrap_or_else(PoisonError::into_inner);
            closed.try_recv().unwrap_or(Ok(()))
        })
    }

    fn backup<'a>(&'a self, to: &'a Path) -> Answer<'a, ()> {
        Box::pin(async move {
            let to = absolute(to)?;
            let backup = |responder| Message::Backup(to, responder);
            self.mailbox.call(backup).await
        })
    }
}

impl Executor for Sqlite {
    /// A sleep does not notice the system clock being stepped, so consumers look this often.
    /// Looking touches only memory.
    const LONGEST_WAIT: Duration = Duration::from_secs(1);

    fn run<R: Send + 'static>(
        &self,
        queue: &Arc<QueueId>,
        urgency: Urgency,
        work: impl FnOnce(&mut Queue, &mut Context<'_>) -> R + Send + 'static,
    ) -> impl Future<Output = Result<R, Error>> + Send {
        (self.mailbox).call(move |responder| Message::call(queue.clone(), urgency, work, responder))
    }

    fn now(&self) -> Duration {
        system_now()
    }
}

impl fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sqlite:{}", self.path.display())
    }
}
