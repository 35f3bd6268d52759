//! One queue within one transaction of the store's own: loads rows, applies the model's rules, and stores the results.
//!
//! A call may be run again, with the write lock or after a rollback. So it changes nothing outside its transaction.

mod bulk;
mod claim;
mod claim_log;
mod groups;
mod inspection;
mod lanes;
mod listing;
mod schedules;

use std::time::Duration;

use super::change::{Change, NEXT_PART, new_parts};
use super::details::next_change_ms;
use super::lock::LeaseTimes;
use super::queue_row::{CREATE_QUEUE, QueueRow};
use super::rows::{Place, READ_PARTS, Stored, TASK_COLUMNS, decide, task_columns};
use super::sql::{Result, Sql, Stop, bind, columns, time};
use crate::tasks::Added;
use crate::tasks::backend::Event;
use crate::tasks::model::time::floor_millis;
use crate::tasks::model::{Entry, NewTask, Policy, Record, Transition};

/// Rows that one step may read for a filter: about 2 ms of work.
const SCAN_STEP: usize = 1_024;

pub(super) struct Queue<'a, 'c> {
    pub sql: &'a mut Sql<'c>,
    pub name: &'a str,
    /// The transaction stores it, if it has changed.
    pub row: &'a mut QueueRow,
    /// Since 1970.
    pub now: Duration,
    pub leases: LeaseTimes,
    pub effects: Effects,
}

/// What a call leaves for others to hear of.
#[derive(Default)]
pub(super) struct Effects {
    pub events: Vec<Event>,
    /// The earliest time at which it has given the consumers something to do.
    pub work_ms: Option<u64>,
    /// It has changed what the consumers are waiting for.
    pub wakes_all: bool,
    /// Until when its consumer will sleep, if it found nothing to do.
    pub asleep_until_ms: Option<u64>,
}

/// Whether a rule looks at the payload. A large one is otherwise not read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Payload {
    Needed,
    Unused,
}

impl Queue<'_, '_> {
    fn now_ms(&self) -> u64 {
        floor_millis(self.now)
    }

    fn now(&self) -> i64 {
        time(self.now_ms())
    }

    pub fn add(&mut self, tasks: &[NewTask], policy: Policy) -> Result<Vec<Added>> {
        let add = |task: &NewTask| {
            let arrival = self.row.next_arrival();
            self.apply(&task.id, Payload::Unused, |entry| {
                entry.add(task, arrival, policy)
            })
        };
        tasks.iter().map(add).collect()
    }

    /// Applies a rule to an id, which may be free.
    pub fn apply<R>(
        &mut self,
        id: &str,
        payload: Payload,
        rule: impl FnOnce(&mut Entry) -> R,
    ) -> Result<R> {
        const BY_ID: &str = concat!(
            "SELECT ",
            task_columns!(),
            " FROM duewheel_tasks t INDEXED BY duewheel_tasks_by_id WHERE queue = ? AND id = ?"
        );
        let stored = self.read(BY_ID, (self.row.number, id), payload)?;
        let stored = stored
            .map(|stored| self.unless_damaged(stored))
            .transpose()?;
        let (result, changed) = decide(stored.as_ref(), self.now, self.leases.held_up_ms, rule);
        if let Some(entry) = changed {
            self.save(id, stored.as_ref(), entry.record.as_ref())?;
            self.report(id, entry.transitions);
        }
        Ok(result)
    }

    /// Applies a rule to a row, and also stores what time alone has done to it.
    fn update<R>(&mut self, stored: &Stored, rule: impl FnOnce(&mut Entry) -> R) -> Result<R> {
        let mut entry = Entry::new(Some(stored.record.clone()), self.now);
        let result = rule(&mut entry);
        entry.forget();
        self.save(&stored.id, Some(stored), entry.record.as_ref())?;
        self.report(&stored.id, entry.transitions);
        Ok(result)
    }

    /// The row that an index led to. It is dead if it was damaged.
    fn load(&mut self, place: Place, payload: Payload) -> Result<Stored> {
        let stored = self.read_row(place.row, payload)?;
        match stored.place == place {
            true => self.unless_damaged(stored),
            false => Err(Stop::corrupt()),
        }
    }

    fn read_row(&mut self, row: i64, payload: Payload) -> Result<Stored> {
        const BY_ROW: &str = concat!(
            "SELECT ",
            task_columns!(),
            " FROM duewheel_tasks t WHERE row = ?"
        );
        self.read(BY_ROW, [row], payload)?.ok_or_else(Stop::corrupt)
    }

    fn read(
        &mut self,
        sql: &'static str,
        params: impl rusqlite::Params,
        payload: Payload,
    ) -> Result<Option<Stored>> {
        let (queue, now) = (self.row.number, self.now);
        let mut stored = self.sql.row(sql, params, |row| {
            Ok(Stored::read(queue, &columns::<TASK_COLUMNS>(row), now))
        })?;
        if let Some(stored) = stored.as_mut().filter(|_| payload == Payload::Needed)
            && let Some(parts) = stored.parts
        {
            let mut bytes = Vec::new();
            self.sql
                .rows(READ_PARTS, [parts.first, parts.last], |row| {
                    bytes.extend(row.get_ref(0)?.as_bytes().unwrap_or_default());
                    Ok(())
                })?;
            stored.join_parts(&bytes, now);
        }
        Ok(stored)
    }

    /// Stores a damaged row as the dead task that it was read as.
    fn unless_damaged(&mut self, stored: Stored) -> Result<Stored> {
        if !stored.is_damaged {
            return Ok(stored);
        }
        self.save(&stored.id, Some(&stored), Some(&stored.record))?;
        tracing::warn!(
            queue = self.name,
            id = &*stored.id,
            "a task's row is damaged"
        );
        self.report(&stored.id, vec![Transition::Dead]);
        self.read_row(stored.place.row, Payload::Unused)
    }

    pub fn save(
        &mut self,
        id: &str,
        before: Option<&Stored>,
        after: Option<&Record>,
    ) -> Result<()> {
        self.list()?;
        let next_part = match new_parts(before, after) {
            Some(_) => self.sql.number(NEXT_PART, [])?,
            None => 0,
        };
        let change = Change::new(self.row, id, before, after, next_part);
        for (sql, values) in change.statements() {
            self.sql.write(sql, bind(&values))?;
        }
        (change.alarms.iter()).for_each(|&(_, ms)| self.note_work(ms));
        if let Some(record) = after.filter(|record| record.ended().is_none()) {
            self.note_work(next_change_ms(&record.job, &record.phase));
        }
        Ok(())
    }

    /// Gives the queue a row if it has none. It must come before any change to `self.row`.
    pub fn list(&mut self) -> Result<()> {
        self.sql.need_lock()?;
        if !self.row.is_listed() {
            self.row.number = self.sql.number(CREATE_QUEUE, [self.name])?;
        }
        Ok(())
    }

    fn note_work(&mut self, at_ms: u64) {
        self.effects.work_ms = Some(self.effects.work_ms.map_or(at_ms, |ms| ms.min(at_ms)));
    }

    fn report(&mut self, id: &str, transitions: Vec<Transition>) {
        let event = |transition| Event {
            id: id.into(),
            transition,
        };
        self.effects
            .events
            .extend(transitions.into_iter().map(event));
    }
}
