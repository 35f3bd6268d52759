//! The statements that store one id's new record. There is no I/O here, since a user's driver runs them too.

use rusqlite::types::ValueRef::{self, Blob, Integer, Null};

use super::details::{Details, Parts, next_change_ms};
use super::queue_row::QueueRow;
use super::rows::{DEAD, DONE, KEPT, LEASED, Stored, checksum};
use super::sql::{text, time};
use crate::tasks::model::{Phase, Record, alarms};

/// A payload that is no longer than this stays in its row.
const MOST_INLINE_BYTES: usize = 1_000;
/// Eight parts of this size fill a page of 4 KiB.
const PART_BYTES: usize = 500;

pub(super) const NEXT_PART: &str = "SELECT coalesce(max(part), 0) + 1 FROM duewheel_parts";
const INSERT_PARTS: &str =
    "WITH RECURSIVE parts (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM parts WHERE ?1 + n < ?2)
    INSERT INTO duewheel_parts SELECT ?1 + n, substr(?3, n * ?4 + 1, ?4) FROM parts";
const DELETE_PARTS: &str = "DELETE FROM duewheel_parts WHERE part BETWEEN ?1 AND ?2";
// A failure rolls the whole transaction back or, in a user's, the call. `OR FAIL` spares SQLite a journal for the statement.
const INSERT: &str = "INSERT OR FAIL INTO duewheel_tasks (lane, at_ms, arrival, revision, details, payload, checksum, group_name, queue, id)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)";
const UPDATE: &str = "UPDATE OR FAIL duewheel_tasks
    SET lane = ?1, at_ms = ?2, arrival = ?3, revision = ?4, details = ?5, payload = ?6, checksum = ?7, group_name = ?8 WHERE row = ?9";
const SET_ALARM: &str =
    "INSERT OR FAIL INTO duewheel_groups (queue, name, alarm_ms) VALUES (?1, ?2, ?3)
    ON CONFLICT DO UPDATE SET alarm_ms = ?3 WHERE alarm_ms IS NULL OR alarm_ms > ?3";
const DELETE: &str = "DELETE FROM duewheel_tasks WHERE row = ?1";

pub(super) struct Change<'a> {
    queue: i64,
    id: &'a str,
    before: Option<&'a Stored>,
    after: Option<Encoded<'a>>,
    /// Each group that must be looked at, and by when.
    pub alarms: Vec<(&'a str, u64)>,
}

struct Encoded<'a> {
    /// The lane, the time, the arrival and the revision.
    numbers: [i64; 4],
    details: String,
    payload: Option<&'a str>,
    group: Option<&'a str>,
    parts: Option<Parts>,
}

/// The record's payload, if it must be written in parts. [`Change::new`] then needs the answer to [`NEXT_PART`].
pub(super) fn new_parts<'a>(before: Option<&Stored>, after: Option<&'a Record>) -> Option<&'a str> {
    let after = after?;
    let payload = after.job.payload.as_deref()?;
    (payload.len() > MOST_INLINE_BYTES && kept_parts(before, after).is_none()).then_some(payload)
}

fn kept_parts(before: Option<&Stored>, after: &Record) -> Option<Parts> {
    let before = before.filter(|before| !before.is_damaged)?;
    (before.parts).filter(|_| before.record.job.payload == after.job.payload)
}

impl<'a> Change<'a> {
    /// Also counts the change in `queue`, which the caller must store.
    pub fn new(
        queue: &mut QueueRow,
        id: &'a str,
        before: Option<&'a Stored>,
        after: Option<&'a Record>,
        next_part: i64,
    ) -> Self {
        queue.revision += 1;
        if let Some(before) = before {
            queue.count(before.place.lane, before.place.at_ms, -1);
        }
        let lost_group = before.and_then(|before| before.lost_group.as_deref());
        let alarms = alarms(before.map(|before| &before.record), after)
            .chain(lost_group.map(|group| (group, 0)));
        let alarms = alarms.collect();
        let written = new_parts(before, after).map(|payload| Parts {
            first: next_part,
            last: next_part + (payload.len().div_ceil(PART_BYTES) - 1) as i64,
            checksum: crc32fast::hash(payload.as_bytes()),
        });
        let after = after.map(|record| {
            let lane = match record.phase {
                Phase::Waiting if record.job.keeps_turn => KEPT,
                Phase::Waiting if record.job.group.is_some() => -1 - i64::from(record.job.priority),
                Phase::Waiting => (u8::MAX - record.job.priority).into(),
                Phase::Leased(_) => LEASED,
                Phase::Done(_) => DONE,
                Phase::Dead(_) => DEAD,
            };
            let at_ms = time(next_change_ms(&record.job, &record.phase));
            queue.count(lane, at_ms, 1);
            let renewed = before.filter(|before| record.is_renewal_of(&before.record));
            let revision = renewed.map_or(queue.revision, |before| before.revision);
            let mut details = Details::of(record);
            details.parts = written.or(kept_parts(before, record));
            Encoded {
                numbers: [lane, at_ms, record.job.arrival.cast_signed(), revision],
                details: serde_json::to_string(&details).expect("details always encode"),
                payload: record.job.payload.as_deref(),
                group: record.job.group.as_deref(),
                parts: details.parts,
            }
        });
        Self {
            queue: queue.number,
            id,
            before,
            after,
            alarms,
        }
    }

    /// In an order in which no row ever lacks its parts, and no group its alarm.
    pub fn statements(&self) -> impl Iterator<Item = (&'static str, Vec<ValueRef<'_>>)> {
        let old_parts = self.before.and_then(|before| before.parts);
        let parts = self.after.as_ref().and_then(|after| after.parts);
        let insert_parts = parts.filter(|_| parts != old_parts).map(|parts| {
            let payload = self.after.as_ref().and_then(|after| after.payload);
            let bytes = Blob(payload.unwrap_or_default().as_bytes());
            let size = Integer(PART_BYTES as i64);
            (
                INSERT_PARTS,
                vec![Integer(parts.first), Integer(parts.last), bytes, size],
            )
        });
        let delete_parts = (old_parts.filter(|_| parts != old_parts))
            .map(|old| (DELETE_PARTS, vec![Integer(old.first), Integer(old.last)]));
        let set_alarm = |&(group, ms)| {
            (
                SET_ALARM,
                vec![Integer(self.queue), text(group), Integer(time(ms))],
            )
        };
        (self.alarms.iter().map(set_alarm)).chain(
            [insert_parts, self.row(), delete_parts]
                .into_iter()
                .flatten(),
        )
    }

    fn row(&self) -> Option<(&'static str, Vec<ValueRef<'_>>)> {
        let row = self.before.map(|before| Integer(before.place.row));
        let Some(after) = &self.after else {
            return Some((DELETE, vec![row?]));
        };
        let [lane, at_ms, arrival, revision] = after.numbers;
        let payload = after.payload.filter(|_| after.parts.is_none());
        let texts = [Some(self.id), Some(&after.details), payload, after.group];
        let sum = checksum(
            &[self.queue, lane, at_ms, arrival, revision],
            &texts.map(|text| text.map(str::as_bytes)),
        );
        let mut values = Vec::with_capacity(10);
        values.extend(after.numbers.map(Integer));
        values.extend([
            text(&after.details),
            payload.map_or(Null, text),
            Integer(sum.into()),
            after.group.map_or(Null, text),
        ]);
        match row {
            Some(row) => values.push(row),
            None => values.extend([Integer(self.queue), text(self.id)]),
        }
        Some((if row.is_some() { UPDATE } else { INSERT }, values))
    }
}
