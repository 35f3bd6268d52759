//! The store's own transaction, which any number of calls share.

use std::collections::HashMap;
use std::sync::Arc;

use rusqlite::Connection;

use super::file::FORMAT;
use super::lock::LeaseTimes;
use super::queue::{Effects, Queue};
use super::queue_row::{QUEUE_COLUMNS, QueueRow, SAVE_QUEUE, queue_columns};
use super::sql::{Result, Sql, Stop, bind, columns};
use super::wakers::Wakers;
use crate::tasks::backend::{Event, system_now};

pub(super) struct Group<'c> {
    pub sql: Sql<'c>,
    pub wakers: Wakers,
    pub leases: LeaseTimes,
    /// The rows of the queues that it has used, as they were and as they are. Each is stored once, at the end.
    queues: HashMap<Arc<str>, (QueueRow, QueueRow)>,
}

impl<'c> Group<'c> {
    pub fn new(connection: &'c Connection) -> Self {
        Self {
            sql: Sql::new(connection),
            wakers: Wakers::default(),
            leases: LeaseTimes::FREE,
            queues: HashMap::new(),
        }
    }

    /// Gives the result of `work`, and its events.
    pub fn on_queue<R>(
        &mut self,
        name: &Arc<str>,
        work: impl FnOnce(&mut Queue<'_, '_>) -> Result<R>,
    ) -> Result<(R, Vec<Event>)> {
        const LOAD: &str = concat!(
            "SELECT ",
            queue_columns!(),
            ", version FROM duewheel_format LEFT JOIN duewheel_queues q ON name = ?"
        );
        let now = system_now();
        if !self.queues.contains_key(name) {
            let loaded = self.sql.row(LOAD, [&**name], |row| {
                Ok((
                    QueueRow::read(&columns::<QUEUE_COLUMNS>(row), now),
                    row.get(QUEUE_COLUMNS)?,
                ))
            })?;
            match loaded.ok_or_else(Stop::corrupt)? {
                (row, FORMAT) => self.queues.insert(name.clone(), (row.clone(), row)),
                (_, format) => return Err(Stop::Upgraded(format)),
            };
        }
        let mut queue = Queue {
            sql: &mut self.sql,
            name,
            row: &mut self.queues.get_mut(name).expect("it was just loaded").1,
            now,
            leases: self.leases,
            effects: Effects::default(),
        };
        let result = work(&mut queue)?;
        self.wakers.note_call(name, &queue.effects);
        Ok((result, queue.effects.events))
    }

    pub fn save_queues(&mut self) -> Result<()> {
        for (before, after) in self.queues.values() {
            if after != before && after.is_listed() {
                self.sql.write(SAVE_QUEUE, bind(&after.values()))?;
            }
        }
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        self.save_queues()?;
        self.sql.commit()?;
        for (name, (before, after)) in self.queues.drain() {
            self.wakers
                .note_commit(&name, before.revision, after.revision);
        }
        Ok(())
    }

    pub fn roll_back(&mut self) {
        self.sql.roll_back();
        self.queues.clear();
    }
}
