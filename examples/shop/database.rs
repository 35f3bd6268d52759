//! Runs transactions on the shop's SQLite file, off the async threads.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::error::Result;

#[derive(Clone)]
pub struct Database {
    /// Apart from the writer, which may be waiting for another instance.
    reader: Arc<Mutex<Connection>>,
    writer: Arc<Mutex<Connection>>,
}

impl Database {
    pub fn open(file: &Path) -> Result<Self> {
        let connect = || -> Result<_> {
            let connection = Connection::open(file)?;
            connection.busy_timeout(Duration::from_secs(30))?;
            Ok(Arc::new(Mutex::new(connection)))
        };
        Ok(Self {
            reader: connect()?,
            writer: connect()?,
        })
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        transact(&self.reader, TransactionBehavior::Deferred, work).await
    }

    /// Commits if `work` returns `Ok`, and otherwise rolls back.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // A deferred transaction that has read fails at once if another has written since.
        transact(&self.writer, TransactionBehavior::Immediate, work).await
    }
}

async fn transact<T: Send + 'static>(
    connection: &Arc<Mutex<Connection>>,
    behavior: TransactionBehavior,
    work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
) -> Result<T> {
    let mut connection = connection.clone().lock_owned().await;
    let transacting = spawn_blocking(move || {
        let tx = connection.transaction_with_behavior(behavior)?;
        let output = work(&tx)?;
        tx.commit()?;
        Ok(output)
    });
    transacting.await.expect("a transaction does not panic")
}
