use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use duewheel::tasks::{Options, Status, Store, Task, TaskQueue};
pub use duewheel_support::format::contents;
use rusqlite::Connection;
use tempfile::TempDir;

pub const HOUR: Duration = Duration::from_secs(60 * 60);

pub type Queue = TaskQueue<String>;

/// A temporary directory for one database, which does not exist yet.
pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn directory(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self) -> PathBuf {
        self.directory().join("shop.db")
    }

    pub fn url(&self) -> String {
        url(&self.file())
    }

    /// As the application would.
    pub fn connect(&self) -> Connection {
        Connection::open(self.file()).unwrap()
    }

    /// Every file, by name, except for the index of the log, which even a reader writes to.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(self.directory()).unwrap().map(Result::unwrap);
        let read = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().unwrap();
            (name, fs::read(entry.path()).unwrap())
        };
        let is_index = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().ends_with("-shm");
        entries.filter(|entry| !is_index(entry)).map(read).collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.files().into_keys().collect()
    }

    /// The files as a crash at this moment would leave them.
    pub fn copy(&self) -> Self {
        let copy = Self::new();
        for (name, bytes) in self.files() {
            fs::write(copy.directory().join(name), bytes).unwrap();
        }
        copy
    }
}

pub fn url(file: &Path) -> String {
    format!("sqlite:{}", file.display())
}

/// A queue in which no lease runs out and no id is forgotten during a test.
pub async fn open(url: &str) -> (Store, Queue) {
    let store = Store::open(url).await.unwrap();
    let options = Options::default().lease(HOUR).max_payload(8 << 20);
    let queue = store.queue("orders", options).await.unwrap();
    (store, queue)
}

pub fn number(connection: &Connection, sql: &str) -> i64 {
    connection.query_row(sql, [], |row| row.get(0)).unwrap()
}

/// Its payload is its id.
pub fn task(id: &str) -> Task<String> {
    Task::new(id, id.to_owned())
}

/// Adds `count` tasks that are due in an hour, with ids that count from 0.
pub async fn fill(queue: &Queue, count: usize, payload_bytes: usize) {
    let task = |n: usize| Task::new(n.to_string(), "x".repeat(payload_bytes)).after(HOUR);
    queue.add_all((0..count).map(task)).await.unwrap();
}

/// Runs the calling test again by `command`, whose last word must be this program.
#[cfg(target_os = "linux")]
pub fn run_again(command: &mut std::process::Command) {
    // The harness names each test's thread after the test.
    let thread = std::thread::current();
    let output = command.args([thread.name().unwrap(), "--exact"]).output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let printed = [output.stdout, output.stderr].concat();
    let printed = String::from_utf8_lossy(&printed);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
}

pub async fn contents_of(url: &str) -> BTreeMap<String, Status> {
    let (store, queue) = open(url).await;
    let all = contents(&queue).await;
    store.close().await.unwrap();
    all
}
