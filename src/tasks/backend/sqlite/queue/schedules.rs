//! The table `duewheel_schedules`.

use rusqlite::Row;

use super::super::rows::checksum;
use super::super::sql::{Result, time};
use super::Queue;
use crate::tasks::backend::{SchedulePage, ScheduleQuery, ScheduleWrite, StoredSchedule};
use crate::tasks::model::Policy;

macro_rules! schedules {
    ($rest:literal) => {
        concat!(
            "SELECT name, revision, next_ms, last_ms, definition, checksum FROM duewheel_schedules INDEXED BY ",
            $rest
        )
    };
}

const NAMED: &str = schedules!("duewheel_schedules_by_name WHERE queue = ? AND name = ?");

/// A damaged schedule is read with an empty definition, so that it never runs.
fn read(row: &Row<'_>) -> rusqlite::Result<StoredSchedule> {
    let text = |column| {
        let bytes = row.get_ref(column)?.as_bytes().unwrap_or_default();
        Ok::<_, rusqlite::Error>(String::from_utf8_lossy(bytes))
    };
    let mut stored = StoredSchedule {
        name: text(0)?.into(),
        revision: row.get(1).map(i64::cast_unsigned)?,
        next_ms: row.get(2).map(i64::cast_unsigned)?,
        last_ms: row.get::<_, Option<i64>>(3)?.map(i64::cast_unsigned),
        definition: text(4)?.into(),
    };
    if row.get(5) != Ok(checksum_of(&stored)) {
        stored.definition = "".into();
    }
    Ok(stored)
}

fn checksum_of(stored: &StoredSchedule) -> u32 {
    let texts = [&*stored.name, &stored.definition].map(|text| Some(text.as_bytes()));
    checksum(&[time(stored.next_ms)], &texts)
}

impl Queue<'_, '_> {
    /// When the schedules next need attention, other than at or before `floor_ms`.
    pub(super) fn next_schedule_ms(&mut self, floor_ms: u64) -> Result<Option<u64>> {
        match self
            .row
            .listing
            .has_schedules_to_rewind(floor_ms, self.now_ms())
        {
            true => Ok(Some(self.now_ms())),
            false => self.first_occurrence_ms(floor_ms),
        }
    }

    /// The earliest next occurrence that is after `floor_ms`.
    pub(super) fn first_occurrence_ms(&mut self, floor_ms: u64) -> Result<Option<u64>> {
        const FIRST: &str =
            "SELECT next_ms FROM duewheel_schedules INDEXED BY duewheel_schedules_by_time
            WHERE queue = ? AND next_ms > ? ORDER BY next_ms LIMIT 1";
        let read = |row: &Row<'_>| row.get(0).map(i64::cast_unsigned);
        self.sql.row(FIRST, [self.row.number, time(floor_ms)], read)
    }

    pub fn read_schedules(&mut self, query: &ScheduleQuery) -> Result<SchedulePage> {
        const AFTER: &str =
            schedules!("duewheel_schedules_by_name WHERE queue = ? AND name > ? ORDER BY name");
        const DUE: &str = schedules!(
            "duewheel_schedules_by_time WHERE queue = ? AND next_ms > ? AND next_ms <= ?
            ORDER BY next_ms, name LIMIT -1 OFFSET ?"
        );
        let (queue, now) = (self.row.number, self.now());
        let mut page = SchedulePage::empty(self.now, self.row.listing.scheduled_ms);
        let push = |row: &Row<'_>| Ok(page.push(read(row)?));
        match *query {
            ScheduleQuery::Named(ref name) => self.sql.visit(NAMED, (queue, name), push)?,
            ScheduleQuery::After(ref name) => self.sql.visit(AFTER, (queue, name), push)?,
            ScheduleQuery::Due { .. } if self.row.listing.stops_claims() => {}
            ScheduleQuery::Due { after_ms, skip } => {
                (self.sql).visit(DUE, [queue, time(after_ms), now, skip as i64], push)?;
            }
        }
        Ok(page)
    }

    pub fn write_schedule(&mut self, write: &ScheduleWrite, policy: Policy) -> Result<bool> {
        let before = self.sql.row(NAMED, (self.row.number, &write.name), read)?;
        if before.as_ref().map(|stored| stored.revision) != write.expected {
            return Ok(false);
        }
        self.list()?;
        self.row.listing.note_scheduled(write.as_of_ms);
        self.add(&write.tasks, policy)?;
        let Some(new) = &write.new else {
            const DELETE: &str = "DELETE FROM duewheel_schedules WHERE queue = ? AND name = ?";
            self.sql.write(DELETE, (self.row.number, &write.name))?;
            return Ok(true);
        };
        if before.is_none_or(|before| new.next_ms < before.next_ms) {
            self.wake_consumers();
        }
        self.save_schedule(new).map(|()| true)
    }

    pub fn save_schedule(&mut self, stored: &StoredSchedule) -> Result<()> {
        let values = (
            self.row.number,
            &stored.name,
            stored.revision.cast_signed(),
            time(stored.next_ms),
            stored.last_ms.map(time),
            &*stored.definition,
            checksum_of(stored),
        );
        (self.sql).write(
            "REPLACE INTO duewheel_schedules VALUES (?, ?, ?, ?, ?, ?, ?)",
            values,
        )
    }
}
