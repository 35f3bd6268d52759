//! `redis://`: the model's rules as Lua scripts on the server, so that any number of processes can
//! share a queue.
//!
//! `calls` turns each call into `requests` for one of the `scripts`. The `queue`'s `driver`
//! takes the waiting calls, and its `session` sends them, joined in a `script_run`, over a `connection` that
//! `discovery` found. `replies` reads the results. The `subscriber` sets the
//! `alarm`, which wakes consumers. `vetting` decides whether a server may be used at all.

mod address;
mod alarm;
mod calls;
mod connection;
mod discovery;
mod driver;
mod failure;
mod keys;
mod listing;
mod packed;
mod pool;
mod queue;
mod replies;
mod requests;
mod script_run;
mod scripts;
mod session;
mod settings;
mod shards;
mod subscriber;
mod vetting;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::{Answer, Backend, CLOSE_LIMIT, Observer, Opening, QueueNames, QueueStore};
use crate::client::closing::Closing;
use crate::client::mailbox;
use crate::error::Error;
use crate::tasks::background::Background;
use address::Address;
use alarm::Alarm;
use connection::Connection;
use discovery::Discovery;
use driver::Driver;
use keys::Keys;
use pool::Pool;
use queue::RedisQueue;
use session::Session;
use settings::Settings;
use subscriber::Subscriber;

pub struct Redis {
    settings: Arc<Settings>,
    /// Each queue starts from a copy, in which the node that last answered comes first.
    discovery: Mutex<Discovery>,
    /// Handles with one name share their connections.
    queues: Mutex<HashMap<String, Weak<RedisQueue>>>,
    opening: Opening,
    pool: Pool,
    /// Sentinel's latest answer, for the handles of tools. It is asked only while there are any.
    tools_primary: Mutex<watch::Sender<Option<Address>>>,
    closing: Closing,
    /// Runs each queue's second driver, which renews leases whatever the user's runtime is doing.
    /// The first stays on that runtime, since crossing threads would cost a fifth of its speed.
    background: Arc<Background>,
}

impl Redis {
    pub async fn open(
        url: &str,
        opening: Opening,
        background: Arc<Background>,
    ) -> Result<Self, Error> {
        let mut discovery = Discovery::new(Settings::parse(url).await?);
        let settings = discovery.settings.clone();
        vetting::vet(discovery.connect().await?, &settings, opening).await?;
        Ok(Self {
            settings,
            discovery: Mutex::new(discovery),
            queues: Mutex::default(),
            opening,
            pool: Pool::default(),
            tools_primary: Mutex::default(),
            closing: Closing::default(),
            background,
        })
    }

    fn discovery(&self) -> MutexGuard<'_, Discovery> {
        (self.discovery.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    fn find_or_start(&self, name: &str, observer: Observer) -> Arc<RedisQueue> {
        let mut queues = self.queues.lock().unwrap_or_else(PoisonError::into_inner);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let running = queues.get(name).and_then(Weak::upgrade);
        (running.filter(|queue| queue.mailbox.is_served())).unwrap_or_else(|| {
            let queue = Arc::new(self.start(name, observer));
            queues.insert(name.to_owned(), Arc::downgrade(&queue));
            queue
        })
    }

    fn start(&self, name: &str, observer: Observer) -> RedisQueue {
        let discovery = self.discovery().clone();
        let settings = self.settings.clone();
        let keys = Arc::new(Keys::of(&settings.prefix, name));
        let (name_primary, primary) = watch::channel(None);
        let open_session = || {
            let (mailbox, inbox) = mailbox::open(&self.closing, Some(settings.timeout));
            let (keys, observer) = (keys.clone(), observer.clone());
            let session = Session::new(
                name,
                inbox,
                keys,
                observer,
                discovery.clone(),
                primary.clone(),
            );
            (mailbox, session)
        };
        let (mailbox, session) = open_session();
        let (heartbeat_mailbox, heartbeat_session) = open_session();
        self.background.spawn(Driver::new(heartbeat_session).run());
        let (alarm, wake_up) = (Alarm::default(), watch::Sender::new(()));
        let subscriber = Subscriber {
            queue: name.to_owned(),
            keys,
            settings,
            server: session.server.subscribe(),
            wanted: Arc::default(),
            alarm: alarm.clone(),
            wake_up: wake_up.clone(),
        };
        let queue = RedisQueue {
            mailbox,
            heartbeat_mailbox: Some(heartbeat_mailbox),
            name: name.to_owned(),
            opening: self.opening,
            wake_ups: wake_up.subscribe(),
            alarm: alarm.clone(),
            subscribe: subscriber.wanted.clone(),
        };
        tokio::spawn(async move {
            tokio::select! {
                () = Driver::new(session).run() => {}
                never = subscriber.run() => match never {},
                never = alarm.run(wake_up) => match never {},
                never = discovery.follow_sentinels(name_primary) => match never {},
            }
        });
        queue
    }

    /// A queue with only a driver, on a shared connection.
    fn start_for_tool(&self, name: &str, observer: Observer, opening: Opening) -> RedisQueue {
        let primary = self.follow_sentinels_for_tools();
        let discovery = self.discovery().clone();
        let keys = Arc::new(Keys::of(&discovery.settings.prefix, name));
        let (mailbox, inbox) = mailbox::open(&self.closing, Some(discovery.settings.timeout));
        let mut session = Session::new(name, inbox, keys, observer, discovery, primary);
        session.pool = Some(self.pool.clone());
        tokio::spawn(Driver::new(session).run());
        RedisQueue {
            name: name.to_owned(),
            opening,
            heartbeat_mailbox: None,
            mailbox,
            wake_ups: watch::channel(()).1,
            alarm: Alarm::default(),
            subscribe: Arc::default(),
        }
    }

    fn follow_sentinels_for_tools(&self) -> watch::Receiver<Option<Address>> {
        let mut sender = self
            .tools_primary
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if !sender.is_closed() {
            return sender.subscribe();
        }
        let (name_primary, primary) = watch::channel(None);
        sender.clone_from(&name_primary);
        let following = self
            .discovery()
            .clone()
            .follow_sentinels(name_primary.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = name_primary.closed() => {}
                never = following => match never {},
            }
        });
        primary
    }

    /// Asks something that concerns no one queue. It only reads, so a failure is not retried.
    async fn ask_server<T, Fut>(&self, ask: impl FnOnce(Connection) -> Fut) -> Result<T, Error>
    where
        Fut: Future<Output = Result<T, Error>>,
    {
        if self.closing.is_set() {
            return Err(Error::closed());
        }
        let connection = self.connect_to_any().await?;
        ask(connection).await.inspect_err(|_| self.pool.clear())
    }

    /// A shared connection is tried first, and briefly, since its node may be the one that hangs.
    async fn connect_to_any(&self) -> Result<Connection, Error> {
        if let Some(mut shared) = self.pool.any() {
            match timeout(self.settings.timeout / 4, shared.hello()).await {
                Ok(Ok(hello)) => {
                    if hello.is_cluster {
                        self.discovery().try_first(shared.address.clone());
                    }
                    return Ok(shared);
                }
                Ok(Err(_)) | Err(_) => self.pool.remove(&shared.address),
            }
        }
        let mut discovery = self.discovery().clone();
        let connection = discovery.connect().await?;
        self.discovery().candidates = discovery.candidates;
        self.pool.put(&connection);
        Ok(connection)
    }
}

impl Backend for Redis {
    fn queue(self: Arc<Self>, name: &str, observer: Observer) -> Answer<'_, Arc<dyn QueueStore>> {
        Box::pin(async move {
            let queue = self.find_or_start(name, observer);
            // Every script checks the keys, and an old format is upgraded. No task has the empty id.
            queue.status(String::new()).await?;
            Ok(queue as _)
        })
    }

    fn inspect(
        self: Arc<Self>,
        name: &str,
        observer: Observer,
        opening: Opening,
    ) -> Answer<'_, Arc<dyn QueueStore>> {
        let opening = match self.opening {
            Opening::CreateOrUpgrade => opening,
            Opening::Existing => Opening::Existing,
        };
        Box::pin(async move { Ok(Arc::new(self.start_for_tool(name, observer, opening)) as _) })
    }

    fn queues(&self) -> Answer<'_, QueueNames> {
        let list = |connection| listing::queues(connection, &self.settings, &self.pool);
        Box::pin(self.ask_server(list))
    }

    fn now(&self) -> Answer<'_, Duration> {
        Box::pin(self.ask_server(|mut connection| async move {
            let (seconds, micros) = connection.ask(&redis::cmd("TIME")).await?;
            Ok(Duration::from_secs(seconds) + Duration::from_micros(micros))
        }))
    }

    fn identity(&self) -> String {
        let Settings {
            login,
            sentinel,
            prefix,
            ..
        } = &*self.settings;
        let service = sentinel
            .as_ref()
            .map(|sentinel| format!("/{}", sentinel.service));
        format!(
            "{self:?}{}/{}?prefix={prefix}",
            service.unwrap_or_default(),
            login.db()
        )
    }

    fn close(&self) -> Answer<'_, ()> {
        Box::pin(async {
            let _ = timeout(CLOSE_LIMIT, self.closing.close()).await;
            self.pool.clear();
            Ok(())
        })
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "redis://{}", self.settings.seeds[0])
    }
}
