//! A periodic scan of an orders table in SQLite.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use futures_util::{Stream, TryStreamExt, stream};
use rusqlite::Connection;
use tokio::task::spawn_blocking;
use tokio::time::interval;

use super::service::Way;

/// Fills the table with orders that were paid long ago.
pub fn create(file: &str, rows: u64, is_indexed: bool) -> Result<()> {
    let connection = Connection::open(file)?;
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL;
         CREATE TABLE orders (id INTEGER PRIMARY KEY, status TEXT, deadline_us INTEGER, details BLOB);
         WITH RECURSIVE old (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM old WHERE n < {rows})
         INSERT INTO orders SELECT -n, 'paid', n, randomblob(64) FROM old ORDER BY n DESC;"
    ))?;
    if is_indexed {
        let index = "CREATE INDEX pending ON orders (deadline_us) WHERE status = 'pending'";
        connection.execute(index, [])?;
    }
    Ok(())
}

pub struct Scan {
    /// Two connections, so that a slow scan holds up no customer.
    writer: Database,
    reader: Database,
    period: Duration,
    scans: AtomicU64,
}

impl Scan {
    pub fn open(file: &str, period: Duration) -> Result<Self> {
        Ok(Self {
            writer: Database::open(file)?,
            reader: Database::open(file)?,
            period,
            scans: AtomicU64::new(0),
        })
    }

    async fn cancel_overdue(&self) -> Result<Vec<(u64, SystemTime)>> {
        self.scans.fetch_add(1, Ordering::Relaxed);
        let finding = self.reader.run(|connection| {
            let query = "SELECT id FROM orders WHERE status = 'pending' AND deadline_us < ?";
            let mut query = connection.prepare_cached(query)?;
            let ids = query.query_map([micros(SystemTime::now())], |row| row.get(0))?;
            ids.collect::<Result<Vec<i64>, _>>()
        });
        let (ids, found_at) = (finding.await?, SystemTime::now());
        if !ids.is_empty() {
            let list = serde_json::to_string(&ids)?;
            let update = "UPDATE orders SET status = 'cancelled'
                WHERE id IN (SELECT value FROM json_each(?)) AND status = 'pending'";
            self.writer.run(|sql| sql.execute(update, [list])).await?;
        }
        Ok(ids.into_iter().map(|id| (id as u64, found_at)).collect())
    }
}

impl Way for Scan {
    async fn place(&self, id: u64, deadline: SystemTime) -> Result<()> {
        let insert = "INSERT INTO orders VALUES (?, 'pending', ?, randomblob(64))";
        let values = [id as i64, micros(deadline)];
        let inserting = self.writer.run(move |sql| sql.execute(insert, values));
        inserting.await.map(drop)
    }

    async fn pay(&self, id: u64) -> Result<()> {
        let update = "UPDATE orders SET status = 'paid' WHERE id = ? AND status = 'pending'";
        let updating = self.writer.run(move |sql| sql.execute(update, [id as i64]));
        updating.await.map(drop)
    }

    fn expiries(&self) -> impl Stream<Item = Result<(u64, SystemTime)>> {
        let scans = stream::try_unfold(interval(self.period), async |mut ticks| {
            ticks.tick().await;
            let overdue = self.cancel_overdue().await?;
            anyhow::Ok(Some((stream::iter(overdue.into_iter().map(Ok)), ticks)))
        });
        scans.try_flatten()
    }

    fn queries(&self) -> Result<Option<u64>> {
        Ok(Some(self.scans.load(Ordering::Relaxed)))
    }
}

fn micros(time: SystemTime) -> i64 {
    let since_1970 = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since_1970.as_micros() as i64
}

struct Database(Arc<Mutex<Connection>>);

impl Database {
    /// Reads the table straight from memory. SQLite's own cache is emptied by every write of
    /// another connection.
    fn open(file: &str) -> Result<Self> {
        let connection = Connection::open(file)?;
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA mmap_size = 1000000000;")?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.0.clone();
        Ok(spawn_blocking(move || work(&connection.lock().unwrap())).await??)
    }
}
