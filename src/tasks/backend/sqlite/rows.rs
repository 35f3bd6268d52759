//! Reading a row of `duewheel_tasks`, and applying a rule to it. There is no I/O here, since a user's driver
//! loads rows too.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::types::ValueRef;

use super::details::{Details, Parts};
use crate::client::payload::shorten;
use crate::tasks::model::time::{NEVER, floor_millis};
use crate::tasks::model::{Ended, Entry, Headers, Job, Phase, Record};

// A *lane* is a queue's waiting tasks of one priority, which are those below `LEASED`, or its tasks in one of these states.
// The waiting tasks that have a group are in lanes of their own, below 0.
/// Those that keep their turn in their group.
pub(super) const KEPT: i64 = -257;
pub(super) const LEASED: i64 = 256;
pub(super) const DONE: i64 = 257;
pub(super) const DEAD: i64 = 258;

pub(super) const TASK_COLUMNS: usize = 10;
macro_rules! task_columns {
    () => {
        "t.row, t.id, t.lane, t.at_ms, t.arrival, t.revision, t.details, t.payload, t.checksum, t.group_name"
    };
}
pub(super) use task_columns;

/// Its parameters are [`Parts::first`] and [`Parts::last`].
pub(super) const READ_PARTS: &str =
    "SELECT bytes FROM duewheel_parts WHERE part BETWEEN ?1 AND ?2 ORDER BY part";

/// A row's entry in the index `duewheel_tasks_in_order`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub lane: i64,
    pub at_ms: i64,
    pub arrival: i64,
    pub row: i64,
}

impl Place {
    /// Just before the lane's rows of this time.
    pub fn before(lane: i64, at_ms: i64) -> Self {
        Self {
            lane,
            at_ms,
            arrival: i64::MIN,
            row: 0,
        }
    }

    /// As in a cursor.
    pub fn from_numbers([lane, at_ms, arrival, row]: [i64; 4]) -> Self {
        Self {
            lane,
            at_ms,
            arrival,
            row,
        }
    }

    pub fn numbers(self) -> [i64; 4] {
        [self.lane, self.at_ms, self.arrival, self.row]
    }
}

/// A row that has been read.
pub(super) struct Stored {
    pub place: Place,
    pub id: Arc<str>,
    pub revision: i64,
    /// The group that it must leave, since it is damaged.
    pub lost_group: Option<String>,
    /// Until they are joined, the record's payload is empty, which JSON never is.
    pub parts: Option<Parts>,
    pub record: Record,
    /// It failed its checksum, so `record` is a dead task that has yet to be stored in its place.
    pub is_damaged: bool,
}

impl Stored {
    /// `columns` are those of `task_columns!`. Damage can have given any of them any type.
    pub fn read(queue: i64, columns: &[ValueRef<'_>], now: Duration) -> Self {
        let number = |column: usize| columns[column].as_i64().unwrap_or_default();
        let bytes = |column: usize| columns[column].as_bytes().ok();
        let [row, lane, at_ms, arrival, revision] = [0, 2, 3, 4, 5].map(number);
        let [id, details, payload, group] = [1, 6, 7, 9].map(bytes);
        let place = Place {
            lane,
            at_ms,
            arrival,
            row,
        };
        let intact = || {
            let sum = checksum(
                &[queue, lane, at_ms, arrival, revision],
                &[id, details, payload, group],
            );
            let details = details.filter(|_| i64::from(sum) == number(8))?;
            let details: Details = serde_json::from_slice(details).ok()?;
            let parts = details.parts;
            let payload = payload.map(str::from_utf8).transpose().ok()?;
            let payload = payload.or(parts.map(|_| "")).map(Arc::from);
            let group = group.map(str::from_utf8).transpose().ok()?.map(Arc::from);
            let at_ms = at_ms.cast_unsigned();
            let record =
                details.into_record(lane, at_ms, arrival.cast_unsigned(), [payload, group])?;
            Some((record, parts))
        };
        let intact = intact();
        let is_damaged = intact.is_none();
        let (record, parts) =
            intact.unwrap_or_else(|| (set_aside(payload.unwrap_or_default(), now), None));
        Self {
            place,
            id: String::from_utf8_lossy(id.unwrap_or_default()).into(),
            revision,
            lost_group: group
                .filter(|_| is_damaged)
                .map(|name| String::from_utf8_lossy(name).into()),
            parts,
            record,
            is_damaged,
        }
    }

    /// `bytes` are what [`READ_PARTS`] gave.
    pub fn join_parts(&mut self, bytes: &[u8], now: Duration) {
        let is_intact = |parts: Parts| parts.checksum == crc32fast::hash(bytes);
        match str::from_utf8(bytes) {
            Ok(payload) if self.parts.is_some_and(is_intact) => {
                self.record.job.payload = Some(payload.into());
            }
            _ => {
                self.lost_group = self.record.job.group.as_deref().map(str::to_owned);
                (self.record, self.is_damaged) = (set_aside(bytes, now), true);
            }
        }
    }
}

/// A dead task whose payload decodes as no type, so that even reviving it delivers nothing.
fn set_aside(payload: &[u8], now: Duration) -> Record {
    let payload: Cow<str> = String::from_utf8_lossy(payload);
    let error =
        format!("its row failed its checksum, and its payload may have changed from: {payload}");
    let now_ms = floor_millis(now);
    let job = Job {
        payload: Some("".into()),
        headers: Headers::default(),
        group: None,
        keeps_turn: false,
        version: 0,
        due_ms: now_ms,
        arrival: 0,
        attempts: 0,
        expiries: 0,
        priority: 0,
        fell_due: true,
        error: Some(Arc::new(shorten(error))),
    };
    let ended = Ended {
        at_ms: now_ms,
        forget_ms: NEVER,
    };
    Record::new(job, Phase::Dead(ended))
}

/// CRC-32 of the numbers, and then of each text's length and bytes. A number takes 8 bytes, the lowest first.
pub(super) fn checksum(numbers: &[i64], texts: &[Option<&[u8]>]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    (numbers.iter()).for_each(|number| hasher.update(&number.to_le_bytes()));
    for text in texts {
        hasher.update(&text.map_or(-1, |text| text.len() as i64).to_le_bytes());
        hasher.update(text.unwrap_or_default());
    }
    hasher.finalize()
}

/// Applies a rule, and gives the entry if the rule changed it. What time alone did is left for a claim to store,
/// so that a look never writes.
///
/// A lease that was in force at `held_up_ms` still is, since its renewal may be waiting for the lock.
pub(super) fn decide<R>(
    stored: Option<&Stored>,
    now: Duration,
    held_up_ms: u64,
    rule: impl FnOnce(&mut Entry) -> R,
) -> (R, Option<Entry>) {
    let mut record = stored.map(|stored| stored.record.clone());
    if let Some(Phase::Leased(lease)) = record.as_mut().map(|record| &mut record.phase)
        && lease.until_ms > held_up_ms
    {
        lease.until_ms = lease.until_ms.max(floor_millis(now) + 1);
    }
    let mut entry = Entry::new(record, now);
    let before = entry.record.clone();
    let result = rule(&mut entry);
    let is_changed = entry.record != before;
    // An id that is not to be remembered is deleted at once.
    entry.forget();
    (result, is_changed.then_some(entry))
}
