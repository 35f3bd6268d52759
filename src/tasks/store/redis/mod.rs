//! `redis://`: the rules as Lua scripts on the server, so that any number of processes can share
//! a queue.
//!
//! Each queue has a `driver` that sends its calls in a `batch`, over a `link` that `locate` found,
//! and a `listener` for hints.

mod batch;
mod driver;
mod keys;
mod link;
mod listener;
mod locate;
mod scripts;
mod settings;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{Notify, watch};

use super::command::{Command, Edit, Reply};
use super::{Answer, Backend, QueueStore};
use crate::error::{Error, Kind};
use crate::mailbox::{self, Closing, Mailbox};
use driver::Driver;
use keys::Keys;
use listener::Listener;
use locate::Locator;
use settings::Settings;

pub(super) struct Redis {
    locator: Locator,
    /// Handles with one name share their connections.
    queues: Mutex<HashMap<String, Weak<Queue>>>,
    closing: Closing,
}

struct Queue {
    mailbox: Mailbox<Command, Reply>,
    bell: watch::Receiver<()>,
    bell_wanted: Arc<Notify>,
}

impl Redis {
    pub async fn open(url: &str) -> Result<Self, Error> {
        let mut locator = Locator::new(Settings::parse(url).await?);
        locate::warn_of_risks(&mut locator.connect().await?).await;
        Ok(Self {
            locator,
            queues: Mutex::default(),
            closing: Closing::default(),
        })
    }

    fn find_or_start(&self, name: &str) -> Arc<Queue> {
        let mut queues = self.queues.lock().unwrap_or_else(PoisonError::into_inner);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let running = queues.get(name).and_then(Weak::upgrade);
        (running.filter(|queue| queue.mailbox.is_served())).unwrap_or_else(|| {
            let queue = Arc::new(self.start(name));
            queues.insert(name.to_owned(), Arc::downgrade(&queue));
            queue
        })
    }

    fn start(&self, name: &str) -> Queue {
        let (mailbox, desk) = mailbox::open(name, &self.closing, self.locator.settings.timeout);
        let driver = Driver {
            desk,
            keys: Arc::new(Keys::of(&self.locator.settings.prefix, name)),
            locator: self.locator.clone(),
            server: watch::Sender::new(None),
            link: None,
            cached: Vec::new(),
            has_replicas: false,
        };
        let listener = Listener {
            queue: name.to_owned(),
            keys: driver.keys.clone(),
            settings: self.locator.settings.clone(),
            server: driver.server.subscribe(),
            wanted: Arc::default(),
            bell: watch::Sender::new(()),
        };
        let queue = Queue {
            mailbox,
            bell: listener.bell.subscribe(),
            bell_wanted: listener.wanted.clone(),
        };
        tokio::spawn(async move {
            tokio::select! {
                () = driver.run() => {}
                never = listener.run() => match never {},
            }
        });
        queue
    }
}

impl Backend for Redis {
    fn queue(self: Arc<Self>, name: &str) -> Answer<'_, Arc<dyn QueueStore>> {
        Box::pin(async move {
            let queue = self.find_or_start(name);
            // Every script checks the keys and their format. No task has the empty id.
            queue
                .call(Command::Edit(String::new(), Edit::Status))
                .await?;
            Ok(queue as _)
        })
    }

    fn close(&self) -> Answer<'_, ()> {
        Box::pin(async {
            self.closing.close(self.locator.settings.timeout).await;
            Ok(())
        })
    }
}

impl QueueStore for Queue {
    fn call(&self, command: Command) -> Answer<'_, Reply> {
        Box::pin(async move {
            if let Command::List {
                cursor: Some(cursor),
                ..
            } = &command
                && batch::split_cursor(cursor).is_none()
            {
                return Err(Kind::InvalidInput.error("bad cursor"));
            }
            self.mailbox.ask(command).await
        })
    }

    fn bell(&self) -> watch::Receiver<()> {
        self.bell_wanted.notify_one();
        self.bell.clone()
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "redis://{}", self.locator.settings.seeds[0])
    }
}
