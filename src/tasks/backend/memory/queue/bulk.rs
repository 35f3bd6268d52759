//! The calls that change many of a queue's tasks, a bounded step at a time.

use serde::{Deserialize, Serialize};

use super::{CatchingUp, Context, Position, Queue, SCAN_STEP};
use crate::tasks::State;
use crate::tasks::backend::{Bulk, MAX_CALL_TASKS, Removed};
use crate::tasks::model::{Edit, Record};

/// Where a bulk call has got to, and how things stood at its first step.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct BulkCursor {
    position: usize,
    start_revision: u64,
    start_ms: u64,
}

impl Queue {
    /// Gives how many ids it changed, and the cursor of the next step.
    pub fn bulk(
        &mut self,
        bulk: Bulk,
        cursor: Option<BulkCursor>,
        context: &mut Context<'_>,
    ) -> Result<(u64, Option<BulkCursor>), CatchingUp> {
        self.catch_up_and_forget(context)?;
        let cursor = cursor.unwrap_or(BulkCursor {
            position: 0,
            start_revision: self.index.revision(),
            start_ms: context.now_ms(),
        });
        let (mut chosen, mut next) = (Vec::new(), None);
        for (position, item) in self.index.scan(cursor.position) {
            if chosen.len() == MAX_CALL_TASKS || position - cursor.position == SCAN_STEP {
                next = Some(BulkCursor { position, ..cursor });
                break;
            }
            let position = position as Position;
            if item.is_some() && self.is_reached(position, bulk, cursor, context.now_ms()) {
                chosen.push(position);
            }
        }
        for &position in &chosen {
            self.apply(position, context, |entry| match bulk {
                Bulk::Revive => _ = entry.edit(Edit::Revive),
                Bulk::Purge(_) | Bulk::Clear { .. } => entry.record = None,
            });
        }
        Ok((chosen.len() as u64, next))
    }

    fn is_reached(&self, position: Position, bulk: Bulk, cursor: BulkCursor, now_ms: u64) -> bool {
        let record = &self.index.get(position).record;
        let state = match bulk {
            Bulk::Revive => State::Dead,
            Bulk::Purge(state) => state,
            Bulk::Clear { last_arrival } => {
                return record.last_arrival() <= last_arrival;
            }
        };
        // Falling due changes no record, so the revision alone would not show it.
        !self
            .index
            .has_changed_since(position, cursor.start_revision)
            && record.state(cursor.start_ms) == state
            && record.state(now_ms) == state
    }

    pub fn remove_from_group(&mut self, group: &str, context: &mut Context<'_>) -> Removed {
        // Time can put another version, which may be in another group, in an id's place.
        if self.catch_up_and_forget(context).is_err() {
            return Removed {
                count: 0,
                has_more: true,
            };
        }
        let members = Vec::from_iter(self.index.groups.members(group).take(MAX_CALL_TASKS));
        let remove = |&&position: &&Position| {
            self.apply(position, context, |entry| entry.remove_if_in(group))
        };
        Removed {
            count: members.iter().filter(remove).count() as u64,
            has_more: members.len() == MAX_CALL_TASKS,
        }
    }

    pub fn import(&mut self, records: Vec<(String, Record)>, context: &mut Context<'_>) {
        for (id, record) in records {
            self.apply_to_id(&id, context, |entry| entry.record = Some(record));
        }
    }
}
