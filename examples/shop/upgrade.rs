//! Takes over a folder from release 0.2. A new program needs none of this.
//!
//! There the order's row held the deadline, and the queue in `timeouts.db` could lag behind it. So
//! the timeouts are made afresh from the rows, and that file is not read.

use std::time::{Duration, UNIX_EPOCH};

use duewheel::tasks::{Task, TaskQueue};
use rusqlite::Connection;

use crate::error::Result;

/// Without these columns, an instance of 0.2 can change no order.
const DROP_OLD_COLUMNS: &str = "
    DROP INDEX IF EXISTS pending;
    DROP INDEX IF EXISTS deadlines;
    ALTER TABLE orders DROP COLUMN deadline_us;
    ALTER TABLE shop DROP COLUMN name;";

/// All in the caller's transaction, so it happens once, whatever crashes or starts meanwhile.
pub fn from_0_2(tx: &Connection, timeouts: &TaskQueue<()>) -> Result<()> {
    let old_column = "SELECT 1 FROM pragma_table_info('orders') WHERE name = 'deadline_us'";
    if !tx.prepare(old_column)?.exists([])? {
        return Ok(());
    }
    tracing::info!("upgrading a folder from 0.2, whose timeouts.db is no longer used");
    let mut pending = tx.prepare("SELECT id, deadline_us FROM orders WHERE status = 'pending'")?;
    for order in pending.query_map([], |row| row.try_into())? {
        let (id, deadline_us): (String, i64) = order?;
        let deadline = UNIX_EPOCH + Duration::from_micros(deadline_us as u64);
        timeouts.blocking_add_in(tx, Task::new(id, ()).at(deadline))?;
    }
    Ok(tx.execute_batch(DROP_OLD_COLUMNS)?)
}
