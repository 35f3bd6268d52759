//! The table `duewheel_claim_log`, against which a rate limit is checked.

use std::time::Duration;

use rusqlite::Row;

use super::super::sql::Result;
use super::Queue;
use crate::tasks::model::{LoggedClaim, RateLimit};

macro_rules! entries_where {
    ($rest:literal) => {
        concat!(
            "SELECT at_us, total, total_before, largest_count, longest_window_us, place
            FROM duewheel_claim_log WHERE queue = ? ",
            $rest
        )
    };
}

/// An entry, and its place in the queue's log.
type Placed = (LoggedClaim, i64);

fn read(row: &Row<'_>) -> rusqlite::Result<Placed> {
    let number = |column| row.get(column).map(i64::cast_unsigned);
    let entry = LoggedClaim {
        at_us: number(0)?,
        total: number(1)?,
        total_before: number(2)?,
        widest: RateLimit {
            count: row.get(3)?,
            window_us: number(4)?,
        },
    };
    Ok((entry, row.get(5)?))
}

impl Queue<'_, '_> {
    fn now_us(&self) -> u64 {
        self.now.as_micros() as u64
    }

    /// How many tasks may be claimed now, and how long to wait if that is none.
    pub(super) fn allowance(&mut self, limit: RateLimit) -> Result<(u64, Duration)> {
        let now_us = self.now_us();
        let Some((mut last, place)) = self.last_logged()? else {
            return Ok(limit.allowance(None, now_us));
        };
        if last.is_from_later_clock(now_us) {
            let first = self.first_within(last.widest.window_us)?.unwrap_or(last);
            last = last.merged_from(first, now_us);
            self.clear_claim_log()?;
            self.insert_logged((last, place))?;
        }
        let first = self.first_within(limit.window_us)?;
        Ok(limit.allowance(first.map(|first| (first, last)), now_us))
    }

    pub(super) fn log_claim(&mut self, count: u64, limit: RateLimit) -> Result<()> {
        const OLDEST: &str = entries_where!("ORDER BY at_us, total LIMIT ?");
        const DELETE: &str =
            "DELETE FROM duewheel_claim_log WHERE queue = ? AND at_us = ? AND total = ?";
        let (queue, now_us, last) = (self.row.number, self.now_us(), self.last_logged()?);
        let entry = LoggedClaim::after(last.map(|(last, _)| last), count, limit, now_us);
        let place = last.map_or(0, |(_, place)| place + 1);
        self.insert_logged((entry, place))?;
        for (oldest, first_place) in
            self.sql
                .rows(OLDEST, [queue, LoggedClaim::MOST_DROPPED as i64], read)?
        {
            if entry.makes_needless(oldest, (place - first_place + 1) as usize, now_us) {
                let key = [
                    queue,
                    oldest.at_us.cast_signed(),
                    oldest.total.cast_signed(),
                ];
                self.sql.write(DELETE, key)?;
            }
        }
        Ok(())
    }

    pub(super) fn clear_claim_log(&mut self) -> Result<()> {
        (self.sql).write(
            "DELETE FROM duewheel_claim_log WHERE queue = ?",
            [self.row.number],
        )
    }

    fn last_logged(&mut self) -> Result<Option<Placed>> {
        const LAST: &str = entries_where!("ORDER BY at_us DESC, total DESC LIMIT 1");
        self.sql.row(LAST, [self.row.number], read)
    }

    fn first_within(&mut self, window_us: u64) -> Result<Option<LoggedClaim>> {
        const FIRST: &str = entries_where!("AND at_us > ? ORDER BY at_us, total LIMIT 1");
        let start_us = self.now_us().cast_signed() - window_us.cast_signed();
        let first = self.sql.row(FIRST, [self.row.number, start_us], read)?;
        Ok(first.map(|(first, _)| first))
    }

    fn insert_logged(&mut self, (entry, place): Placed) -> Result<()> {
        let RateLimit { count, window_us } = entry.widest;
        let [at_us, total, before, window_us] =
            [entry.at_us, entry.total, entry.total_before, window_us].map(u64::cast_signed);
        let values = [
            self.row.number,
            at_us,
            total,
            before,
            count.into(),
            window_us,
            place,
        ];
        (self.sql).write(
            "INSERT INTO duewheel_claim_log VALUES (?, ?, ?, ?, ?, ?, ?)",
            values,
        )
    }
}
