//! A queue's schedules, by name and by the time of their next occurrence.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::{Context, Queue};
use crate::tasks::backend::{Listing, SchedulePage, ScheduleQuery, ScheduleWrite, StoredSchedule};
use crate::tasks::model::Policy;

#[derive(Default)]
pub(super) struct Schedules {
    by_name: BTreeMap<Arc<str>, StoredSchedule>,
    by_time: BTreeSet<(u64, Arc<str>)>,
}

impl Schedules {
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// The earliest next occurrence that is after `floor_ms`.
    pub fn next_ms(&self, floor_ms: u64) -> Option<u64> {
        self.by_time.first()?;
        self.in_order(floor_ms).next().map(|first| first.next_ms)
    }

    fn in_order(&self, floor_ms: u64) -> impl Iterator<Item = &StoredSchedule> {
        let after_floor = self.by_time.range((floor_ms + 1, Arc::default())..);
        after_floor.map(|(_, name)| &self.by_name[name])
    }
}

impl Queue {
    /// When the schedules next need attention, other than at or before `floor_ms`.
    pub(super) fn next_schedule_ms(&self, floor_ms: u64, now_ms: u64) -> Option<u64> {
        let are_ahead = |listing: &Listing| listing.has_schedules_to_rewind(floor_ms, now_ms);
        match self.listing.as_ref().is_some_and(are_ahead) {
            true => Some(now_ms),
            false => self.schedules.next_ms(floor_ms),
        }
    }

    pub fn read_schedules(&self, query: ScheduleQuery, context: &Context<'_>) -> SchedulePage {
        let (all, now_ms) = (&self.schedules, context.now_ms());
        let mut found: Box<dyn Iterator<Item = &StoredSchedule>> = match query {
            ScheduleQuery::Named(name) => Box::new(all.by_name.get(&*name).into_iter()),
            ScheduleQuery::After(name) => Box::new(
                all.by_name
                    .range::<str, _>((Excluded(&*name), Unbounded))
                    .map(|(_, stored)| stored),
            ),
            ScheduleQuery::Due { .. } if self.stops_claims() => Box::new(std::iter::empty()),
            ScheduleQuery::Due { after_ms, skip } => {
                let in_order = all.in_order(after_ms).skip(skip).enumerate();
                let due = in_order
                    .take_while(move |(place, stored)| *place == 0 || stored.next_ms <= now_ms);
                Box::new(due.map(|(_, stored)| stored))
            }
        };
        let written_ms = (self.listing.as_ref()).map_or(0, |listing| listing.scheduled_ms);
        let mut page = SchedulePage::empty(context.now, written_ms);
        found.all(|stored| page.push(stored.clone()));
        page
    }

    pub fn write_schedule(
        &mut self,
        write: ScheduleWrite,
        policy: Policy,
        context: &mut Context<'_>,
    ) -> bool {
        let before = self.schedules.by_name.get(&*write.name);
        if before.map(|stored| stored.revision) != write.expected {
            return false;
        }
        (self.listing.get_or_insert_default()).note_scheduled(write.as_of_ms);
        self.add(&write.tasks, policy, context);
        self.set_schedule(&write.name, write.new);
        true
    }

    fn set_schedule(&mut self, name: &str, stored: Option<StoredSchedule>) {
        let Schedules { by_name, by_time } = &mut self.schedules;
        let old = by_name
            .remove_entry(name)
            .map(|(name, old)| (old.next_ms, name));
        old.iter().for_each(|old| _ = by_time.remove(old));
        let Some(stored) = stored else { return };
        // Only a new or changed schedule can be sooner. Its ticker must hear of it too, so this does
        // not depend on whether a consumer is asleep.
        if old.is_none_or(|(next_ms, _)| stored.next_ms < next_ms) {
            self.wake_up.send_replace(());
        }
        let name = Arc::<str>::from(name);
        by_time.insert((stored.next_ms, name.clone()));
        by_name.insert(name, stored);
    }
}
