//! `sqlite:`: the queues on a thread of their own, which commits their changes to a file.

mod backup;
mod claim_log;
mod failure;
mod file;
mod group;
mod listings;
mod lock;
mod message;
mod paths;
mod rows;
mod schedules;
mod shrink;
mod upgrade;
mod writer;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use super::calls::{CLOCK_CHECK_INTERVAL, Executor, LocalQueue, QueueId, Urgency};
use super::context::Context;
use super::queue::Queue;
use crate::client::closing::Closing;
use crate::client::mailbox::{self, Mailbox};
use crate::error::{Error, Kind};
use crate::tasks::backend::{
    Answer, Backend, Observer, Opening, QueueNames, QueueStore, system_now,
};
use message::Message;

pub struct Sqlite {
    path: PathBuf,
    mailbox: Mailbox<Message>,
    closing: Closing,
    /// How closing the file went, for the first caller of `close`.
    closed: Mutex<oneshot::Receiver<Result<(), Error>>>,
}

impl Sqlite {
    /// `location` is what follows `sqlite:`.
    pub async fn open(location: &str, opening: Opening) -> Result<Self, Error> {
        let path = paths::from_url(location)?;
        let closing = Closing::default();
        // Calls have no time limit: a slow disk answers in the end, unlike a lost connection.
        let (mailbox, mut inbox) = mailbox::open(&closing, None);
        let (report_opened, opened) = oneshot::channel();
        let (report_closed, closed) = oneshot::channel();
        let file = path.clone();
        // The thread drops its inbox last, so `close` waits until the file is free.
        let serve = move || match writer::open(&file, opening) {
            Ok(opened) => {
                let _ = report_opened.send(Ok(()));
                let _ = report_closed.send(opened.serve(&mut inbox));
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

impl Backend for Sqlite {
    fn queue(self: Arc<Self>, name: &str, observer: Observer) -> Answer<'_, Arc<dyn QueueStore>> {
        Box::pin(LocalQueue::open(self, name, observer))
    }

    fn queues(&self) -> Answer<'_, QueueNames> {
        Box::pin(async { Ok(self.mailbox.call(Message::Names).await?.into()) })
    }

    fn now(&self) -> Answer<'_, Duration> {
        Box::pin(async {
            match self.closing.is_set() {
                true => Err(Error::closed()),
                false => Ok(system_now()),
            }
        })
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
            let to = paths::absolute(to)?;
            let backup = |responder| Message::Backup(to, responder);
            self.mailbox.call(backup).await
        })
    }
}

impl Executor for Sqlite {
    fn longest_wait(&self) -> Duration {
        CLOCK_CHECK_INTERVAL
    }

    async fn subscribe(&self, queue: &Arc<QueueId>) -> Result<watch::Receiver<()>, Error> {
        let subscribe = |responder| Message::Subscribe(queue.name.clone(), responder);
        self.mailbox.call(subscribe).await
    }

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
