//! A queue's schedules, by name and by the time of their next occurrence.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::super::context::ScheduleChange;
use super::{Change, Context, Queue};
use crate::tasks::backend::{
    MAX_CALL_BYTES, MAX_PAGE_SCHEDULES, SchedulePage, ScheduleQuery, ScheduleWrite, StoredSchedule,
};
use crate::tasks::model::Policy;
use crate::tasks::model::time::is_set_back;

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
        match is_set_back(self.scheduled_ms(), now_ms) && now_ms > floor_ms {
            true => Some(now_ms),
            false => self.schedules.next_ms(floor_ms),
        }
    }

    pub fn read_schedules(&self, query: ScheduleQuery, context: &Context<'_>) -> SchedulePage {
        let (all, now_ms) = (&self.schedules, context.now_ms());
        let found: Box<dyn Iterator<Item = &StoredSchedule>> = match query {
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
        let mut page = SchedulePage {
            schedules: Vec::new(),
            has_more: false,
            now: context.now,
            written_ms: self.scheduled_ms(),
        };
        let mut bytes = 0;
        for stored in found {
            page.has_more = page.schedules.len() == MAX_PAGE_SCHEDULES || bytes >= MAX_CALL_BYTES;
            if page.has_more {
                break;
            }
            bytes += stored.definition.len();
            page.schedules.push(stored.clone());
        }
        page
    }

    pub fn write_schedule(
        &mut self,
        write: ScheduleWrite,
        policy: Policy,
        context: &mut Context<'_>,
    ) -> bool {
        let before = self.schedules.by_name.get(&*write.name).cloned();
        if before.as_ref().map(|stored| stored.revision) != write.expected {
            return false;
        }
        let mut listing = self.listing.clone().unwrap_or_default();
        listing.scheduled_ms = listing.scheduled_ms.max(write.as_of_ms / 1000 * 1000);
        self.set_listing(Some(listing), context);
        self.add(&write.tasks, policy, context);
        self.restore_schedule(&write.name, write.new.clone());
        (context.on_change)(Change::Schedule(Box::new(ScheduleChange {
            name: write.name,
            before,
            after: write.new,
        })));
        true
    }

    /// Sets it without reporting a change: on loading, or to undo one.
    pub fn restore_schedule(&mut self, name: &str, stored: Option<StoredSchedule>) {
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
