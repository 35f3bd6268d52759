//! All that differs between stores. A new store needs a `Kind` and a test in `on_every_store!`.

use std::time::{Duration, SystemTime};

use duewheel::tasks::{Options, Store, Task, TaskQueue};
use tempfile::TempDir;

/// Makes a test for each store from each `async fn case(bench: Bench)`, named `case::store`.
macro_rules! on_every_store {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            use $crate::stores::{Bench, Kind};

            #[tokio::test(start_paused = true)]
            async fn memory() {
                super::$case(Bench::open(Kind::Memory).await).await;
            }

            on_store!($case, sqlite, Sqlite, feature = "sqlite");
        }
    )+};
}

/// As `on_every_store!`, for the stores that outlive `close`.
macro_rules! on_durable_stores {
    ($($case:ident),+ $(,)?) => {$(
        #[cfg(feature = "sqlite")]
        mod $case {
            use $crate::stores::{Bench, Kind};

            on_store!($case, sqlite, Sqlite, feature = "sqlite");
        }
    )+};
}

macro_rules! on_store {
    ($case:ident, $test:ident, $kind:ident, $condition:meta) => {
        #[cfg($condition)]
        #[tokio::test]
        async fn $test() {
            super::$case(Bench::open(Kind::$kind).await).await;
        }
    };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Memory,
    #[cfg(feature = "sqlite")]
    Sqlite,
}

/// A new, empty store, and what keeps it alive.
pub struct Bench {
    pub store: Store,
    kind: Kind,
    url: String,
    _directory: Option<TempDir>,
}

impl Bench {
    pub async fn open(kind: Kind) -> Self {
        let (url, directory) = match kind {
            Kind::Memory => ("memory:".to_owned(), None),
            #[cfg(feature = "sqlite")]
            Kind::Sqlite => {
                let directory = TempDir::new().unwrap();
                let file = directory.path().join("tasks.db");
                (format!("sqlite:{}", file.display()), Some(directory))
            }
        };
        Self {
            store: Store::open(&url).await.unwrap(),
            kind,
            url,
            _directory: directory,
        }
    }

    /// Whether time is paused, so that it moves only when the test waits.
    pub fn is_exact(&self) -> bool {
        self.kind == Kind::Memory
    }

    pub fn is_durable(&self) -> bool {
        self.kind != Kind::Memory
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

    /// The store's time in whole milliseconds, read from a task that is due at once.
    pub async fn now(&self) -> SystemTime {
        let clock = self.store.queue("clock", Options::default());
        let clock: TaskQueue<()> = clock.await.unwrap();
        clock.add(Task::new("now", ())).await.unwrap();
        clock.remove("now").await.unwrap().unwrap().due
    }
}
