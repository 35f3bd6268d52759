//! The calls that look at many of a queue's tasks.

use std::sync::Arc;
use std::time::Duration;

use super::{CatchingUp, Context, Place, Queue, SCAN_STEP};
use crate::tasks::backend::backlogs::commonest;
use crate::tasks::backend::{Exported, Listed, MAX_CALL_BYTES, MAX_CALL_TASKS, write_cursor};
use crate::tasks::model::time::system_time;
use crate::tasks::{Backlog, Counts, Filter, State, Stats};
use crate::wheel::NotYet;

impl Queue {
    pub fn counts(&mut self, context: &mut Context<'_>) -> Result<Counts, CatchingUp> {
        self.catch_up_and_forget(context)?;
        Ok(self.index.counts())
    }

    /// A cursor is the place at which the next page starts.
    pub fn list(
        &mut self,
        state: State,
        filter: &Filter,
        from: Option<Place>,
        limit: usize,
        context: &mut Context<'_>,
    ) -> Result<Listed, CatchingUp> {
        self.catch_up_and_forget(context)?;
        let now_ms = context.now_ms();
        let (mut listed, mut bytes) = (Listed::default(), 0);
        for (walked, (place, item)) in self.index.walk(state, from, true).enumerate() {
            if listed.page.tasks.len() == limit || bytes >= MAX_CALL_BYTES || walked == SCAN_STEP {
                listed.page.next = Some(write_cursor(
                    [place.0, place.1.into()].map(u64::cast_signed),
                ));
                break;
            }
            let item = item.filter(|item| item.record.state(now_ms) == state);
            listed.scanned += u64::from(item.is_some());
            if let Some(item) = item.filter(|item| item.record.matches(&item.id, filter)) {
                let status = item.record.status(&item.id, now_ms);
                bytes += status.bytes();
                listed.page.tasks.push(status);
            }
        }
        Ok(listed)
    }

    pub fn backlogs(&mut self, context: &mut Context<'_>) -> Result<Vec<Backlog>, CatchingUp> {
        self.catch_up(context)?;
        let backlog = |name: &Arc<str>| Backlog {
            group: name.to_string(),
            due: self.index.groups.count_due(name, context.now_ms()),
        };
        Ok(commonest(self.index.sample_due_groups())
            .map(backlog)
            .collect())
    }

    pub fn stats(&mut self, context: &mut Context<'_>) -> Result<Stats, CatchingUp> {
        let counts = self.counts(context)?;
        let next_due = match self.index.next_due_ms() {
            Ok(due_ms) => Some(system_time(due_ms)),
            Err(NotYet::Busy) => return Err(CatchingUp),
            Err(NotYet::Empty | NotYet::Until(_)) => None,
        };
        let (info, now_ms) = (self.info(context), context.now_ms());
        let firsts = [self.index.oldest_due_ms(), self.schedules.next_ms(0)];
        let oldest_ms = firsts.into_iter().flatten().fold(now_ms, u64::min);
        Ok(Stats {
            counts,
            estimated: false,
            paused: info.is_paused,
            copying: info.copy_marker.is_some(),
            lag: Duration::from_millis(now_ms - oldest_ms),
            next_due,
        })
    }

    /// A cursor is a position.
    pub fn export(&self, first: usize, now: Duration) -> Exported {
        let (mut records, mut bytes, mut next) = (Vec::new(), 0, None);
        for (position, item) in self.index.scan(first) {
            if let Some(item) = item {
                bytes += item.record.bytes();
            }
            let is_full = records.len() == MAX_CALL_TASKS || bytes > MAX_CALL_BYTES;
            if (is_full && !records.is_empty()) || position - first == SCAN_STEP {
                next = Some(position.to_string());
                break;
            }
            records.extend(item.map(|item| (item.id.to_string(), item.record.clone())));
        }
        Exported { records, now, next }
    }
}
