//! The table `claim_log`, which lets a rate limit hold across a restart.

use rusqlite::{Connection, Result, params};

use super::super::state::StoreState;
use crate::tasks::model::{LoggedClaim, RateLimit};

pub(super) const SCHEMA: &str = "CREATE TABLE claim_log (
    queue TEXT NOT NULL,
    total INTEGER NOT NULL,
    total_before INTEGER NOT NULL,
    at_us INTEGER NOT NULL,
    largest_count INTEGER NOT NULL,
    longest_window_us INTEGER NOT NULL,
    PRIMARY KEY (queue, total)
) WITHOUT ROWID;";

pub(super) fn write(
    connection: &Connection,
    queue: &str,
    added: Option<LoggedClaim>,
    dropped: &[LoggedClaim],
) -> Result<()> {
    if let Some(LoggedClaim {
        at_us,
        total_before,
        total,
        widest,
    }) = added
    {
        let [total, total_before, at_us, window_us] =
            [total, total_before, at_us, widest.window_us].map(u64::cast_signed);
        let values = params![queue, total, total_before, at_us, widest.count, window_us];
        connection.execute("INSERT INTO claim_log VALUES (?, ?, ?, ?, ?, ?)", values)?;
    }
    if let Some(last) = dropped.last() {
        let values = params![queue, last.total.cast_signed()];
        connection.execute(
            "DELETE FROM claim_log WHERE queue = ? AND total <= ?",
            values,
        )?;
    }
    Ok(())
}

pub(super) fn load(connection: &Connection, state: &mut StoreState) -> Result<()> {
    let mut select = connection.prepare("SELECT * FROM claim_log ORDER BY queue, total")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let number = |column| row.get(column).map(i64::cast_unsigned);
        let entry = LoggedClaim {
            total: number(1)?,
            total_before: number(2)?,
            at_us: number(3)?,
            widest: RateLimit {
                count: row.get(4)?,
                window_us: number(5)?,
            },
        };
        state
            .queue(row.get_ref(0)?.as_str()?)
            .claim_log
            .0
            .push_back(entry);
    }
    Ok(())
}
