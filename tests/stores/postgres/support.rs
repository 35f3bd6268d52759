//! What these tests share.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use duewheel::tasks::{Error, Options, State, Store, Task, TaskQueue};
use duewheel_support::child::{Child, Role, say};
use duewheel_support::postgres_server::{Database, psql, shared_server};
pub use duewheel_support::sleeper::assert_announced;
pub use duewheel_support::wait::{PATIENCE, persist, until_within};
use futures::StreamExt;

pub type Queue = TaskQueue<u32>;

/// For a test that waits for a time limit.
pub const HASTY: &str = "timeout_ms=1000";

pub fn task(id: &str) -> Task<u32> {
    Task::new(id, 7)
}

pub fn url_at(port: u16, database: &str) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/{database}")
}

/// A database that has the schema, so that a store with a short time limit need not install it.
pub async fn installed_database() -> Database {
    let database = Database::create();
    Store::open(&database.url()).await.unwrap();
    database
}

/// Its leases outlast the test.
pub async fn jobs(url: &str) -> Queue {
    let options = Options::default().lease(Duration::from_secs(3600));
    let open = async || Store::open(url).await?.queue("jobs", options.clone()).await;
    persist(open).await
}

pub async fn state(queue: &Queue, id: &str) -> Option<State> {
    let status = persist(async || queue.status(id).await).await;
    status.map(|status| status.state)
}

/// Takes a task through its whole life.
pub async fn assert_works(queue: &Queue, id: &str) {
    persist(async || queue.add(task(id)).await).await;
    let lease = persist(async || queue.claim().await).await.unwrap();
    assert_eq!((lease.id(), *lease.payload()), (id, 7));
    persist(async || lease.ack().await).await;
    assert_eq!(state(queue, id).await, Some(State::Done));
}

/// The URL must fail to open with this kind of error, which must contain `naming`.
pub async fn assert_refused(url: &str, is_kind: fn(&Error) -> bool, naming: &str) {
    let Err(error) = Store::open(url).await else {
        panic!("{url} was accepted");
    };
    assert!(is_kind(&error), "{url}: {error:?}");
    assert!(error.to_string().contains(naming), "{url}: {error}");
    assert!(
        !format!("{error} {error:?}").contains("hunter2"),
        "{error:?}"
    );
}

/// How many connections stores have to this database.
pub fn connections(database: &Database) -> usize {
    let sql = format!(
        "select count(*) from pg_stat_activity where datname = '{}' and application_name = 'duewheel'",
        database.name
    );
    psql(&shared_server().url(), &sql).parse().unwrap()
}

/// A process that consumes the queue at a URL, and says `done ID` and each line of its log. A store
/// logs from its own thread, so only a process of its own keeps other tests' lines out.
pub async fn logging_consumer() -> Role {
    Role::declare("consumer", async |url| {
        let log = tracing_subscriber::fmt()
            .with_ansi(false)
            .with_writer(|| Said);
        log.with_max_level(tracing_subscriber::filter::LevelFilter::TRACE)
            .init();
        let queue = jobs(&url).await;
        say(format!("{queue:?}"));
        let mut consumer = queue.consumer();
        while let Some(lease) = consumer.next().await {
            match lease {
                Ok(lease) => {
                    persist(async || lease.ack().await).await;
                    say(format!("done {}", lease.id()));
                }
                Err(error) => say(format!("{error} {error:?}")),
            }
        }
    })
    .await
}

/// Adds the child's lines to `log`, until one of them contains `text`.
pub fn read_until(child: &mut Child, log: &mut Vec<String>, text: &str) {
    let started = Instant::now();
    while !log.iter().any(|line| line.contains(text)) {
        assert!(started.elapsed() < PATIENCE, "no {text:?} in {log:#?}");
        log.push(child.line());
    }
}

pub struct Said;

impl Write for Said {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        say(String::from_utf8_lossy(bytes).replace('\n', " "));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
