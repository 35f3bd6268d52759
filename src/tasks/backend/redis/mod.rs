//! `redis://`: the model's rules as Lua scripts on the server, so that any number of processes can
//! share a queue.
//!
//! `calls` turns each call into `requests` for one of the `scripts`, and the `queue` puts those in a lane of its
//! node's [`server`](super::server) client (`nodes`). The lane's `session` joins them in a `script_run`, and sends
//! that over a `connection` which `discovery` found. `replies` reads the results, and the `subscriber` hears
//! the scripts' announcements. `vetting` decides whether a server may be used at all.

mod address;
mod calls;
mod connection;
mod discovery;
mod failure;
mod keys;
mod listing;
mod nodes;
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

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::timeout;

use super::password::Passwords;
use super::server::{Lane, Registry};
use super::{
    Answer, Backend, CLOSE_LIMIT, Observer, Opening, QueueNames, QueueStore, REPORT_LIFE_MS,
    WorkerReport,
};
use crate::error::Error;
use connection::Connection;
use discovery::Discovery;
use keys::Keys;
use nodes::Nodes;
use pool::Pool;
use queue::{Queue, RedisQueue};
use requests::{alone, row};
use settings::Settings;

pub struct Redis {
    settings: Arc<Settings>,
    opening: Opening,
    nodes: Arc<Nodes>,
    queues: Registry<Queue>,
    /// The workers' reports. As a queue of its own, it follows their keys through a Cluster.
    workers: RedisQueue,
    pool: Pool,
}

impl Redis {
    pub async fn open(
        url: &str,
        opening: Opening,
        passwords: Option<Passwords>,
        runtime: Handle,
    ) -> Result<Self, Error> {
        let mut discovery = Discovery::new(Settings::parse(url, passwords).await?);
        let (settings, mut connection) = (discovery.settings.clone(), discovery.connect().await?);
        let is_cluster = connection.hello().await?.is_cluster;
        vetting::vet(connection, &settings, opening).await?;
        let nodes = Arc::new(Nodes::start(discovery, is_cluster, runtime));
        let keys = Keys::of_workers(&settings.prefix);
        let queue = Arc::new(Queue::new(&nodes, &settings, "", keys, Arc::new(|_| ())));
        Ok(Self {
            settings,
            opening,
            nodes,
            workers: RedisQueue { queue, opening },
            queues: Registry::new(),
            pool: Pool::default(),
        })
    }

    fn handle(&self, name: &str, observer: Observer, opening: Opening) -> Arc<dyn QueueStore> {
        let open = || {
            Queue::new(
                &self.nodes,
                &self.settings,
                name,
                Keys::of(&self.settings.prefix, name),
                observer,
            )
        };
        let queue = self.queues.find_or_open(name, open);
        Arc::new(RedisQueue { queue, opening })
    }

    /// Asks something that concerns no one queue. It only reads, so a failure is not retried.
    async fn ask_server<T, Fut>(&self, ask: impl FnOnce(Connection) -> Fut) -> Result<T, Error>
    where
        Fut: Future<Output = Result<T, Error>>,
    {
        if self.nodes.closing.is_set() {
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
                        self.nodes.discovery().try_first(shared.address.clone());
                    }
                    return Ok(shared);
                }
                Ok(Err(_)) | Err(_) => self.pool.remove(&shared.address),
            }
        }
        let mut discovery = self.nodes.discovery().clone();
        let connection = discovery.connect().await?;
        self.nodes.discovery().candidates = discovery.candidates;
        self.pool.put(&connection);
        Ok(connection)
    }
}

impl Backend for Redis {
    fn queue(self: Arc<Self>, name: &str, observer: Observer) -> Answer<'_, Arc<dyn QueueStore>> {
        Box::pin(async move {
            let queue = self.handle(name, observer, self.opening);
            // Every script checks the keys, and an old format is upgraded. No task has the empty id.
            queue.status(String::new()).await?;
            Ok(queue)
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
        Box::pin(async move { Ok(self.handle(name, observer, opening)) })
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

    fn report_workers(&self, reporter: u64, json: Option<String>) -> Answer<'_, ()> {
        let request = row(
            &scripts::REPORT_WORKERS,
            (reporter, REPORT_LIFE_MS, json.unwrap_or_default()),
        );
        self.workers.run_row(alone(Lane::Work, request), |_| Ok(()))
    }

    fn worker_reports(&self) -> Answer<'_, Vec<WorkerReport>> {
        let request = row(&scripts::WORKER_REPORTS, REPORT_LIFE_MS);
        (self.workers).run_row(alone(Lane::Slow, request), replies::read_worker_reports)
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
            login.info.db()
        )
    }

    fn close(&self) -> Answer<'_, ()> {
        Box::pin(async {
            let _ = timeout(CLOSE_LIMIT, self.nodes.closing.close()).await;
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
