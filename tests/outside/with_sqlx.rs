//! A user's program that links one SQLite for sqlx and for us. `scripts/check-package` runs it.

use std::error::Error;

use duewheel::tasks::{Options, Store, Task};
use sqlx::{Connection, SqliteConnection};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut database = SqliteConnection::connect("sqlite://orders.db?mode=rwc").await?;
    let query = sqlx::query_scalar("SELECT 17");
    let order: i64 = query.fetch_one(&mut database).await?;

    let store = Store::open("sqlite:timeouts.db").await?;
    let queue = store.queue("unpaid-orders", Options::default()).await?;
    queue.add(Task::new("A1", order)).await?;
    let lease = queue.claim().await?.ok_or("nothing was due")?;
    assert_eq!(*lease.payload(), 17);
    lease.ack().await?;
    Ok(store.close().await?)
}
