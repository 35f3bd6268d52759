//! The calls that change many of a queue's tasks, a bounded step at a time.

use serde::{Deserialize, Serialize};

use super::super::rows::Place;
use super::super::sql::Result;
use super::{Payload, Queue};
use crate::tasks::State;
use crate::tasks::backend::{Bulk, MAX_CALL_TASKS};
use crate::tasks::model::{Edit, Record};

/// Where a bulk call has got to.
#[derive(Clone, Serialize, Deserialize)]
pub(in super::super) enum BulkCursor {
    /// With how things stood at its first step.
    InState {
        after: Place,
        start_revision: i64,
        start_ms: i64,
    },
    AfterId(String),
}

impl Queue<'_, '_> {
    /// Gives how many ids it changed, and the cursor of the next step.
    pub fn bulk(
        &mut self,
        bulk: Bulk,
        cursor: Option<&BulkCursor>,
    ) -> Result<(u64, Option<BulkCursor>)> {
        let state = match (bulk, cursor) {
            (Bulk::Revive, _) => State::Dead,
            (Bulk::Purge(state), _) => state,
            (Bulk::Clear { last_arrival }, Some(BulkCursor::AfterId(id))) => {
                return self.clear(last_arrival, id);
            }
            (Bulk::Clear { last_arrival }, _) => return self.clear(last_arrival, ""),
        };
        self.fronts_to_show()?;
        let (after, start_revision, start_ms) = match cursor {
            Some(&BulkCursor::InState {
                after,
                start_revision,
                start_ms,
            }) => (Some(after), start_revision, start_ms),
            _ => (None, self.row.revision, self.now()),
        };
        let places = self.places_in(state, start_ms.min(self.now()), after, MAX_CALL_TASKS)?;
        let mut changed = 0;
        for &place in &places {
            let stored = self.load(place, Payload::Unused)?;
            if stored.revision <= start_revision {
                changed += 1;
                self.update(&stored, |entry| match bulk {
                    Bulk::Revive => _ = entry.edit(Edit::Revive),
                    _ => entry.record = None,
                })?;
            }
        }
        let next = places
            .get(MAX_CALL_TASKS - 1)
            .map(|&after| BulkCursor::InState {
                after,
                start_revision,
                start_ms,
            });
        Ok((changed, next))
    }

    fn clear(&mut self, last_arrival: u64, after: &str) -> Result<(u64, Option<BulkCursor>)> {
        let (rows, mut changed) = (self.rows_after(after)?, 0);
        for (row, id) in &rows {
            let stored = self.read_row(*row, Payload::Unused)?;
            if stored.record.last_arrival() <= last_arrival {
                changed += 1;
                self.save(id, Some(&stored), None)?;
            }
        }
        let next = rows.get(MAX_CALL_TASKS - 1);
        Ok((changed, next.map(|(_, id)| BulkCursor::AfterId(id.clone()))))
    }

    pub fn import(&mut self, records: &[(String, Record)]) -> Result<()> {
        records.iter().try_for_each(|(id, record)| {
            self.apply(id, Payload::Unused, |entry| {
                entry.record = Some(record.clone())
            })
        })
    }
}
