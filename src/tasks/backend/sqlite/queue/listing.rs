//! Whether a queue is listed, paused or being copied into.

use super::super::queue_row::QueueRow;
use super::super::sql::Result;
use super::Queue;
use crate::tasks::backend::{Listing, QueueChange, QueueInfo};

impl Queue<'_, '_> {
    pub fn info(&self) -> QueueInfo {
        let listing = self.row.is_listed().then_some(&self.row.listing);
        Listing::info(listing, self.row.revision.cast_unsigned())
    }

    pub fn change(&mut self, change: &QueueChange) -> Result<()> {
        if change.lists_queue() {
            self.list()?;
        } else if !self.row.is_listed() {
            return Ok(());
        }
        if let QueueChange::MarkCopy { last_arrival, .. } = change {
            self.row.revision = self.row.revision.max(last_arrival.cast_signed());
        }
        if matches!(change, QueueChange::Forget) && self.is_empty()? {
            self.clear_claim_log()?;
            (self.sql).write(
                "DELETE FROM duewheel_groups WHERE queue = ?",
                [self.row.number],
            )?;
            (self.sql).write(
                "DELETE FROM duewheel_queues WHERE number = ?",
                [self.row.number],
            )?;
            *self.row = QueueRow::unlisted(self.now);
        }
        self.row.listing.apply(change, self.now_ms());
        self.wake_consumers();
        Ok(())
    }

    fn is_empty(&mut self) -> Result<bool> {
        Ok(self.fronts()?.is_empty() && self.first_occurrence_ms(0)?.is_none())
    }

    /// Those of other processes notice the revision.
    pub(super) fn wake_consumers(&mut self) {
        self.row.revision += 1;
        self.effects.wakes_all = true;
    }
}
