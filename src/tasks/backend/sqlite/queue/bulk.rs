//! The calls that change many of a queue's tasks, a bounded step at a time.

use super::super::rows::Place;
use super::super::sql::Result;
use super::{Payload, Queue, SCAN_STEP};
use crate::tasks::backend::{Bulk, BulkStep, MAX_CALL_TASKS, write_cursor};
use crate::tasks::model::{Edit, Record};

/// In a cursor, for no place yet.
const START: [i64; 4] = [0; 4];

impl Queue<'_, '_> {
    /// A cursor is the revision and the time of the first step, and the last place that was reached.
    pub fn bulk(&mut self, bulk: &Bulk, cursor: Option<[i64; 6]>) -> Result<BulkStep> {
        let (state, filter) = bulk.selection().expect("`clear` serves the other");
        self.fronts_to_show()?;
        let [revision, start_ms, after @ ..] =
            cursor.unwrap_or([self.row.revision, self.now(), 0, 0, 0, 0]);
        let after = (after != START).then(|| Place::from_numbers(after));
        let cursor = |place: [i64; 4]| write_cursor([&[revision, start_ms][..], &place].concat());
        let mut step = BulkStep {
            restart: cursor(START),
            ..BulkStep::default()
        };
        for place in self.places_in(state, start_ms.min(self.now()), after, SCAN_STEP)? {
            let stored = self.load(place, Payload::Unused)?;
            step.scanned += 1;
            if stored.revision <= revision && stored.record.matches(&stored.id, filter) {
                step.count += 1;
                match bulk {
                    Bulk::Revive(_) => {
                        _ = self.update(&stored, |entry| entry.edit(Edit::Revive))?
                    }
                    Bulk::Purge(..) => self.update(&stored, |entry| entry.record = None)?,
                    Bulk::Count(..) | Bulk::Clear { .. } => {}
                }
            }
            if step.count == MAX_CALL_TASKS as u64 || step.scanned == SCAN_STEP as u64 {
                step.next = Some(cursor(place.numbers()));
                break;
            }
        }
        Ok(step)
    }

    /// A cursor is the last id of a step.
    pub fn clear(&mut self, last_arrival: u64, after: &str) -> Result<BulkStep> {
        let (rows, mut step) = (self.rows_after(after)?, BulkStep::default());
        for (row, id) in &rows {
            let stored = self.read_row(*row, Payload::Unused)?;
            if stored.record.last_arrival() <= last_arrival {
                step.count += 1;
                self.save(id, Some(&stored), None)?;
            }
        }
        step.next = rows.get(MAX_CALL_TASKS - 1).map(|(_, id)| id.clone());
        Ok(step)
    }

    pub fn import(&mut self, records: &[(String, Record)]) -> Result<()> {
        records.iter().try_for_each(|(id, record)| {
            self.apply(id, Payload::Unused, |entry| {
                entry.record = Some(record.clone())
            })
        })
    }
}
