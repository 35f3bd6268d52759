//! A user's program on rusqlite. `scripts/check-package` runs it with the oldest and the newest version that we allow.

use std::error::Error;

use duewheel::tasks::{Options, State, Store, Task};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut database = rusqlite::Connection::open("orders.db")?;
    let store = Store::open("sqlite:orders.db").await?;
    let queue = store.queue("unpaid-orders", Options::default()).await?;

    let transaction = database.transaction()?;
    queue.blocking_add_in(&transaction, Task::new("A1", 17).group("shop"))?;
    transaction.commit()?;

    let lease = queue.claim().await?.ok_or("nothing was due")?;
    assert_eq!(*lease.payload(), 17);
    let transaction = database.transaction()?;
    lease.blocking_ack_in(&transaction)?;
    transaction.commit()?;
    assert_eq!(
        queue.status("A1").await?.ok_or("no task")?.state,
        State::Done
    );
    Ok(store.close().await?)
}
