//! What these tests share.

use std::time::Duration;

use duewheel::tasks::{Options, Store};
use duewheel_support::postgres_server::Database;
use tokio_postgres::{Client, NoTls};

pub use crate::postgres::support::{PATIENCE, Queue, state, task, until_within};

pub const HOUR: Duration = Duration::from_secs(3600);

/// A database with the queue `jobs`, and a table `work` that stands for the user's own rows.
pub struct Shop {
    pub database: Database,
    pub queue: Queue,
}

impl Shop {
    /// Its leases outlast the test.
    pub async fn open() -> Self {
        Self::with(Options::default().lease(HOUR)).await
    }

    pub async fn with(options: Options) -> Self {
        let database = Database::create();
        database.sql("create table work (id text)");
        let queue = open_queue(&format!("{}?timeout_ms=60000", database.url()), options).await;
        Self { database, queue }
    }

    /// A connection of the user's own.
    pub async fn connect(&self) -> Client {
        connect(&self.database).await
    }

    /// A connection on which `statement` has opened a transaction and taken its snapshot.
    pub async fn begin(&self, statement: &str) -> Client {
        let client = self.connect().await;
        run(&client, &format!("{statement}; select 1")).await;
        client
    }

    pub fn work(&self) -> String {
        self.database.sql("select id from work order by id")
    }

    pub async fn claimed_id(&self) -> Option<String> {
        let lease = self.queue.claim().await.unwrap();
        lease.map(|lease| lease.id().to_owned())
    }

    pub async fn until_past(&self, id: &str) {
        let sql = format!(
            "select at_ms < duewheel.now_us() / 1000 from duewheel.tasks where id = '{id}'"
        );
        until_within(PATIENCE, async || self.database.sql(&sql) == "t").await;
    }

    pub async fn until_a_session_waits_for_a_lock(&self) {
        let sql = "select count(*) from pg_stat_activity
            where datname = current_database() and wait_event_type = 'Lock'";
        until_within(PATIENCE, async || self.database.sql(sql) != "0").await;
    }
}

pub async fn connect(database: &Database) -> Client {
    let (client, connection) = tokio_postgres::connect(&database.url(), NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    client
}

pub async fn open_queue(url: &str, options: Options) -> Queue {
    let store = Store::open(url).await.unwrap();
    store.queue("jobs", options).await.unwrap()
}

pub async fn run(client: &Client, sql: &str) {
    client.batch_execute(sql).await.unwrap();
}
