//! All that differs between stores. A new store needs a `Kind`, and a line in
//! `tests/conformance/every_store.rs`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use duewheel::tasks::Store;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Memory,
    Sqlite,
    Redis,
    RedisCluster,
    Postgres,
}

impl Kind {
    const ALL: &[Self] = &[
        Self::Memory,
        Self::Sqlite,
        Self::Redis,
        Self::RedisCluster,
        Self::Postgres,
    ];

    /// Every source and target of a copy.
    pub fn pairs() -> impl Iterator<Item = (Self, Self)> {
        (Self::ALL.iter()).flat_map(|&from| Self::ALL.iter().map(move |&to| (from, to)))
    }
}

/// A cluster takes seconds to form, so cases share one. Each enters by the next node, and so is
/// often redirected.
fn place_in_shared_cluster() -> String {
    use crate::redis_server::{Redis, cluster};
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicUsize, Ordering};

    static NODES: LazyLock<[Redis; 3]> = LazyLock::new(|| cluster(""));
    static CASES: AtomicUsize = AtomicUsize::new(0);
    let case = CASES.fetch_add(1, Ordering::Relaxed);
    format!("{}?prefix=case-{case}", NODES[case % 3].url())
}

/// A new, empty store, and what keeps it alive.
pub struct Fixture {
    pub store: Store,
    kind: Kind,
    pub url: String,
    _backing: Box<dyn Send + Sync>,
}

impl Fixture {
    pub async fn open(kind: Kind) -> Self {
        let (url, backing): (_, Box<dyn Send + Sync>) = match kind {
            Kind::Memory => ("memory:".to_owned(), Box::new(())),
            Kind::Sqlite => {
                let directory = tempfile::tempdir().unwrap();
                let file = directory.path().join("tasks.db");
                (format!("sqlite:{}", file.display()), Box::new(directory))
            }
            Kind::Redis => {
                let server = crate::redis_server::Redis::start("");
                (server.url(), Box::new(server))
            }
            Kind::RedisCluster => (place_in_shared_cluster(), Box::new(())),
            Kind::Postgres => {
                let database = crate::postgres_server::Database::create();
                (database.url(), Box::new(database))
            }
        };
        Self::open_url(kind, url, backing).await
    }

    /// On a file or a server that the test has set up itself, and that `backing` keeps alive.
    pub async fn open_url(kind: Kind, url: String, backing: Box<dyn Send + Sync>) -> Self {
        Self {
            store: Store::open(&url).await.unwrap(),
            kind,
            url,
            _backing: backing,
        }
    }

    /// Whether time is paused, so that it moves only when the test waits.
    pub fn is_exact(&self) -> bool {
        self.kind == Kind::Memory
    }

    pub fn is_durable(&self) -> bool {
        self.kind != Kind::Memory
    }

    /// The queue `jobs` as another instance has it: in a `Store` of its own, if there can be several.
    pub async fn instance(
        &self,
        options: duewheel::tasks::Options,
    ) -> duewheel::tasks::TaskQueue<u32> {
        let store = match self.url.starts_with("memory:") {
            true => self.store.clone(),
            false => Store::open(&self.url).await.unwrap(),
        };
        store.queue("jobs", options).await.unwrap()
    }

    /// Closes the store and opens it again. Earlier queue handles are of no more use.
    pub async fn reopen(&mut self) {
        assert!(self.is_durable(), "{:?} forgets its tasks", self.kind);
        self.store.close().await.unwrap();
        self.store = Store::open(&self.url).await.unwrap();
    }

    /// Lets exactly `time` pass if time is exact, and otherwise at least that.
    pub async fn pass(&self, time: Duration) {
        // On a real clock, a deadline was rounded up to a whole millisecond.
        let rounding = Duration::from_millis(if self.is_exact() { 0 } else { 2 });
        tokio::time::sleep(time + rounding).await;
    }

    /// The store's time in whole milliseconds.
    pub async fn now(&self) -> SystemTime {
        let since_1970 = self.store.now().await.unwrap().duration_since(UNIX_EPOCH);
        UNIX_EPOCH + Duration::from_millis(since_1970.unwrap().as_millis() as u64)
    }
}
