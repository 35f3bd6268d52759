//! The table `schedules`.

use rusqlite::{Connection, Result, params};

use super::super::state::StoreState;
use crate::tasks::backend::StoredSchedule;

pub(super) const SCHEMA: &str = "CREATE TABLE schedules (
    queue TEXT NOT NULL,
    name TEXT NOT NULL,
    revision INTEGER NOT NULL,
    next_ms INTEGER NOT NULL,
    last_ms INTEGER,
    definition TEXT NOT NULL,
    PRIMARY KEY (queue, name)
);";

pub(super) fn write(
    connection: &Connection,
    queue: &str,
    name: &str,
    stored: Option<&StoredSchedule>,
) -> Result<()> {
    match stored {
        Some(stored) => connection.execute(
            "REPLACE INTO schedules VALUES (?, ?, ?, ?, ?, ?)",
            params![
                queue,
                name,
                stored.revision.cast_signed(),
                stored.next_ms.cast_signed(),
                stored.last_ms.map(u64::cast_signed),
                &*stored.definition,
            ],
        ),
        None => connection.execute(
            "DELETE FROM schedules WHERE queue = ? AND name = ?",
            [queue, name],
        ),
    }?;
    Ok(())
}

pub(super) fn load(connection: &Connection, state: &mut StoreState) -> Result<()> {
    let mut select = connection.prepare("SELECT * FROM schedules")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let (queue, name): (String, String) = (row.get(0)?, row.get(1)?);
        let stored = StoredSchedule {
            name: name.clone(),
            revision: row.get(2).map(i64::cast_unsigned)?,
            next_ms: row.get(3).map(i64::cast_unsigned)?,
            last_ms: row.get::<_, Option<i64>>(4)?.map(i64::cast_unsigned),
            definition: row.get_ref(5)?.as_str()?.into(),
        };
        state.queue(&queue).restore_schedule(&name, Some(stored));
    }
    Ok(())
}
