//! A server behind a proxy, with a user of its own.

use duewheel::tasks::{Error, Lease, Store, TaskQueue};
use duewheel_support::postgres_server::{Database, shared_server};
use duewheel_support::proxy::Proxy;
use duewheel_support::redis_server::Redis;
use duewheel_support::tasks::{eventually, lasting};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::redis::support::Observed;

pub struct Rig {
    pub proxy: Proxy,
    pub server: Server,
}

pub enum Server {
    Redis(Redis),
    /// Its user has the database's name.
    Postgres(Database),
}

impl Rig {
    pub fn redis() -> Self {
        let redis = Redis::start("user shop on >secret ~* &* +@all");
        Self {
            proxy: Proxy::start(redis.port),
            server: Server::Redis(redis),
        }
    }

    pub async fn postgres() -> Self {
        let database = Database::create();
        Store::open(&database.url()).await.unwrap();
        let user = &database.name;
        database.sql(&format!(
            "create role {user} login; grant usage on schema duewheel to {user};
             grant all on all tables in schema duewheel to {user};
             grant all on all sequences in schema duewheel to {user}"
        ));
        Self {
            proxy: Proxy::start(shared_server().port),
            server: Server::Postgres(database),
        }
    }

    /// Through the proxy, as the user.
    pub async fn store(&self, timeout_ms: u32) -> Store {
        let port = self.proxy.port;
        let url = match &self.server {
            Server::Redis(_) => format!("redis://shop:secret@127.0.0.1:{port}"),
            Server::Postgres(Database { name }) => {
                format!("postgres://{name}@127.0.0.1:{port}/{name}")
            }
        };
        Store::open(&format!("{url}?timeout_ms={timeout_ms}"))
            .await
            .unwrap()
    }

    /// Past the proxy, as the server's owner.
    pub async fn direct(&self) -> Store {
        let url = match &self.server {
            Server::Redis(redis) => redis.url(),
            Server::Postgres(database) => database.url(),
        };
        Store::open(&format!("{url}?timeout_ms=60000"))
            .await
            .unwrap()
    }

    /// How many claims the server has seen, or a number that grows with each.
    pub fn claims(&self) -> u64 {
        match &self.server {
            Server::Redis(redis) => redis.calls(&["type"]),
            Server::Postgres(Database { name }) => {
                let claim =
                    format!("] {name} LOG:  execute <unnamed>: select * from duewheel.work");
                shared_server().log().matches(&claim).count() as u64
            }
        }
    }
}

pub async fn queue<T>(store: &Store, name: &str) -> TaskQueue<T> {
    store.queue(name, lasting()).await.unwrap()
}

/// The id and the attempt of each task that some default workers have run.
pub struct Runs(UnboundedReceiver<(String, u32)>);

impl Runs {
    pub fn of<T: DeserializeOwned + Send + 'static>(queues: &[TaskQueue<T>]) -> Self {
        let (report, runs) = unbounded_channel();
        for queue in queues {
            let report = report.clone();
            tokio::spawn(queue.worker().run(move |lease: Lease<T>| {
                let _ = report.send((lease.id().to_owned(), lease.attempt()));
                async { Ok::<_, Error>(()) }
            }));
        }
        Self(runs)
    }

    /// The ids of the next runs, which must be first attempts.
    pub async fn next(&mut self, count: usize) -> Vec<String> {
        let mut ids = Vec::new();
        while ids.len() < count {
            let (id, attempt) = eventually(self.0.recv()).await.unwrap();
            assert_eq!(attempt, 1, "of {id}");
            ids.push(id);
        }
        ids
    }
}
