//! The table `queues`: one row for each queue that the store lists.

use rusqlite::{Connection, Result, params};

use super::super::context::Listing;
use super::super::state::StoreState;

pub(super) const SCHEMA: &str = "CREATE TABLE queues (
    name TEXT PRIMARY KEY,
    paused INTEGER NOT NULL DEFAULT 0,
    copy_marker TEXT,
    scheduled_ms INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;";

pub(super) fn write(connection: &Connection, name: &str, listing: Option<&Listing>) -> Result<()> {
    match listing {
        Some(listing) => connection.execute(
            "REPLACE INTO queues VALUES (?, ?, ?, ?)",
            params![
                name,
                listing.is_paused,
                listing.copy_marker,
                listing.scheduled_ms.cast_signed()
            ],
        ),
        None => connection.execute("DELETE FROM queues WHERE name = ?", [name]),
    }?;
    Ok(())
}

pub(super) fn load(connection: &Connection, state: &mut StoreState) -> Result<()> {
    let mut select = connection.prepare("SELECT * FROM queues")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let name: String = row.get(0)?;
        let listing = Listing {
            is_paused: row.get(1)?,
            copy_marker: row.get(2)?,
            scheduled_ms: row.get::<_, i64>(3)?.cast_unsigned(),
        };
        state.queue(&name).restore_listing(Some(listing));
    }
    Ok(())
}
