//! The calls that change many of a queue's tasks, a bounded step at a time.

use super::{CatchingUp, Context, Position, Queue, SCAN_STEP};
use crate::tasks::State;
use crate::tasks::backend::{Bulk, BulkStep, MAX_CALL_TASKS, Removed, write_cursor};
use crate::tasks::model::{Edit, Record};

/// In a cursor, for no place yet.
const START: i64 = -1;

impl Queue {
    /// A cursor is the revision and the time of the first step, and the place at which the next starts.
    pub fn bulk(
        &mut self,
        bulk: &Bulk,
        cursor: Option<[i64; 4]>,
        context: &mut Context<'_>,
    ) -> Result<BulkStep, CatchingUp> {
        self.catch_up_and_forget(context)?;
        let now_ms = context.now_ms();
        let [revision, start_ms, from_ms, from_position] = cursor.unwrap_or([
            self.index.revision().cast_signed(),
            now_ms.cast_signed(),
            START,
            0,
        ]);
        let from =
            (from_ms != START).then_some((from_ms.cast_unsigned(), from_position as Position));
        let mut step = BulkStep {
            restart: write_cursor([revision, start_ms, START, 0]),
            ..BulkStep::default()
        };
        let mut chosen = Vec::new();
        // For `Clear`, any state that is walked by position will do.
        let state = bulk.selection().map_or(State::Waiting, |(state, _)| state);
        for (walked, ((ms, position), item)) in self.index.walk(state, from, false).enumerate() {
            if chosen.len() == MAX_CALL_TASKS || walked == SCAN_STEP {
                step.next = Some(write_cursor([
                    revision,
                    start_ms,
                    ms.cast_signed(),
                    position.into(),
                ]));
                break;
            }
            let Some(item) = item else { continue };
            let (record, is_in_state) = (&item.record, item.record.state(now_ms) == state);
            step.scanned += u64::from(is_in_state);
            let is_reached = match bulk {
                Bulk::Clear { last_arrival } => record.last_arrival() <= *last_arrival,
                Bulk::Revive(filter) | Bulk::Purge(_, filter) | Bulk::Count(_, filter) => {
                    // Falling due changes no record, so the revision alone would not show it.
                    is_in_state
                        && record.state(start_ms.cast_unsigned()) == state
                        && !(self.index).has_changed_since(position, revision.cast_unsigned())
                        && record.matches(&item.id, filter)
                }
            };
            chosen.extend(is_reached.then_some(position));
        }
        step.count = chosen.len() as u64;
        for position in chosen {
            match bulk {
                Bulk::Revive(_) => {
                    _ = self.apply(position, context, |entry| entry.edit(Edit::Revive))
                }
                Bulk::Purge(..) | Bulk::Clear { .. } => {
                    self.apply(position, context, |entry| entry.record = None)
                }
                Bulk::Count(..) => {}
            }
        }
        Ok(step)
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
