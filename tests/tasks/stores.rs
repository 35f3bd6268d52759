//! All that differs between stores. A new store needs a `Kind` and a test in `on_every_store!`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use duewheel::tasks::Store;

/// Makes a test for each store from each `async fn case(fixture: Fixture)`, named `case::store`.
macro_rules! on_every_store {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            use $crate::stores::{Fixture, Kind};

            #[tokio::test(start_paused = true)]
            async fn memory() {
                super::$case(Fixture::open(Kind::Memory).await).await;
            }

            on_store!($case, sqlite, Sqlite, feature = "sqlite");
            on_store!($case, redis, Redis, feature = "redis");
            on_store!($case, redis_cluster, RedisCluster, feature = "redis");
            on_store!($case, postgres, Postgres, feature = "postgres");
        }
    )+};
}

/// As `on_every_store!`, for the stores that outlive `close`.
macro_rules! on_durable_stores {
    ($($case:ident),+ $(,)?) => {$(
        #[cfg(any(feature = "sqlite", feature = "redis", feature = "postgres"))]
        mod $case {
            use $crate::stores::{Fixture, Kind};

            on_store!($case, sqlite, Sqlite, feature = "sqlite");
            on_store!($case, redis, Redis, feature = "redis");
            on_store!($case, redis_cluster, RedisCluster, feature = "redis");
            on_store!($case, postgres, Postgres, feature = "postgres");
        }
    )+};
}

macro_rules! on_store {
    ($case:ident, $test:ident, $kind:ident, $condition:meta) => {
        #[cfg($condition)]
        #[tokio::test]
        async fn $test() {
            super::$case(Fixture::open(Kind::$kind).await).await;
        }
    };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Memory,
    #[cfg(feature = "sqlite")]
    Sqlite,
    #[cfg(feature = "redis")]
    Redis,
    #[cfg(feature = "redis")]
    RedisCluster,
    #[cfg(feature = "postgres")]
    Postgres,
}

impl Kind {
    const ALL: &[Self] = &[
        Self::Memory,
        #[cfg(feature = "sqlite")]
        Self::Sqlite,
        #[cfg(feature = "redis")]
        Self::Redis,
        #[cfg(feature = "redis")]
        Self::RedisCluster,
        #[cfg(feature = "postgres")]
        Self::Postgres,
    ];

    /// Every source and target of a copy.
    pub fn pairs() -> impl Iterator<Item = (Self, Self)> {
        (Self::ALL.iter()).flat_map(|&from| Self::ALL.iter().map(move |&to| (from, to)))
    }
}

/// A cluster takes seconds to form, so cases share one. Each enters by the next node, and so is
/// often redirected.
#[cfg(feature = "redis")]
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
            #[cfg(feature = "sqlite")]
            Kind::Sqlite => {
                let directory = tempfile::tempdir().unwrap();
                let file = directory.path().join("tasks.db");
                (format!("sqlite:{}", file.display()), Box::new(directory))
            }
            #[cfg(feature = "redis")]
            Kind::Redis => {
                let server = crate::redis_server::Redis::start("");
                (server.url(), Box::new(server))
            }
            #[cfg(feature = "redis")]
            Kind::RedisCluster => (place_in_shared_cluster(), Box::new(())),
            #[cfg(feature = "postgres")]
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
        let store = match self.url.starts_with("memory:") || self.url.starts_with("sqlite:") {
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
