//! A user's program that links one SQLite for sqlx and for us. `scripts/check-package` runs it.

use std::error::Error;

use duewheel::tasks::{Options, Store, Task};
use sqlx::{Connection, SqliteConnection};

const URL: &str = "sqlite://orders.db?mode=rwc";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut database = SqliteConnection::connect(URL).await?;
    let store = Store::open(URL).await?;
    let queue = store.queue("unpaid-orders", Options::default()).await?;

    let mut transaction = database.begin().await?;
    let order: i64 = sqlx::query_scalar("SELECT 17")
        .fetch_one(&mut *transaction)
        .await?;
    queue
        .add_in(&mut transaction, Task::new("A1", order))
        .await?;
    transaction.commit().await?;

    let lease = queue.claim().await?.ok_or("nothing was due")?;
    assert_eq!(*lease.payload(), 17);
    lease.ack().await?;
    Ok(store.close().await?)
}
