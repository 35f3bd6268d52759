//! The table `duewheel_groups`, and finding a group's tasks. `model::group` has the rules.

use std::cmp::Reverse;
use std::time::Duration;

use rusqlite::Row;

use super::super::rows::{KEPT, LEASED, Place};
use super::super::sql::{Result, Stop, time};
use super::lanes::read_place;
use super::{Payload, Queue};
use crate::tasks::backend::{MAX_CALL_TASKS, Removed};
use crate::tasks::model::{Group, GroupPolicy, Members, Rank};

/// A group's place in the queue's order.
pub(super) type Turn = (Rank, String);

macro_rules! members_where {
    ($rest:literal) => {
        concat!(
            "SELECT lane, at_ms, arrival, row FROM duewheel_tasks INDEXED BY duewheel_tasks_by_group
            WHERE queue = ?1 AND group_name = ?2 ",
            $rest
        )
    };
}

/// From the three columns that start at `first`.
fn read_turn(row: &Row<'_>, first: usize) -> rusqlite::Result<Option<Rank>> {
    let Some(lane) = row.get::<_, Option<u8>>(first)? else {
        return Ok(None);
    };
    let number = |column| row.get(column).map(i64::cast_unsigned);
    Ok(Some((
        Reverse(u8::MAX - lane),
        number(first + 1)?,
        number(first + 2)?,
    )))
}

fn turn_columns((Reverse(priority), ms, arrival): Rank) -> [i64; 3] {
    [(u8::MAX - priority).into(), time(ms), arrival.cast_signed()]
}

impl Queue<'_, '_> {
    /// Looks at the groups whose alarms have come. False if the queue has no group to think of.
    pub(super) fn look_at_groups(&mut self, policy: GroupPolicy) -> Result<bool> {
        const ANY: &str = "SELECT 1 FROM duewheel_groups WHERE queue = ? LIMIT 1";
        const RINGING: &str = "SELECT name FROM duewheel_groups INDEXED BY duewheel_groups_by_alarm WHERE queue = ?1 AND alarm_ms <= ?2
            UNION ALL SELECT name FROM duewheel_groups INDEXED BY duewheel_groups_by_reopening WHERE queue = ?1 AND reopens_ms <= ?2
            UNION ALL SELECT name FROM duewheel_groups INDEXED BY duewheel_groups_by_reopening WHERE queue = ?1 AND reopens_ms > ?3
            LIMIT ?4";
        if self.sql.number(ANY, [self.row.number])? == 0 {
            return Ok(false);
        }
        let latest_ms = policy
            .latest_reopening_ms(self.now_ms())
            .map_or(i64::MAX, time);
        let values = [
            self.row.number,
            self.now(),
            latest_ms,
            MAX_CALL_TASKS as i64,
        ];
        let names: Vec<String> = self.sql.rows(RINGING, values, |row| row.get(0))?;
        let stamp = self.row.next_arrival();
        for name in &names {
            let group = self.read_group(name)?;
            self.look_and_save(name, group, policy, stamp)?;
        }
        match names.len() {
            MAX_CALL_TASKS => Err(Stop::Again(Duration::ZERO)),
            _ => Ok(true),
        }
    }

    pub(super) fn next_turn(&mut self, after: Option<&Turn>) -> Result<Option<Turn>> {
        const NEXT: &str = "SELECT turn_lane, turn_ms, turn_arrival, name FROM duewheel_groups INDEXED BY duewheel_groups_by_turn
            WHERE queue = ? AND turn_lane IS NOT NULL AND (turn_lane, turn_ms, turn_arrival, name) > (?, ?, ?, ?)
            ORDER BY turn_lane, turn_ms, turn_arrival, name LIMIT 1";
        let ([lane, ms, arrival], name) =
            after.map_or(([-1; 3], ""), |(rank, name)| (turn_columns(*rank), name));
        let read = |row: &Row<'_>| Ok(read_turn(row, 0)?.zip(row.get(3)?));
        Ok(self
            .sql
            .row(NEXT, (self.row.number, lane, ms, arrival, name), read)?
            .flatten())
    }

    /// The task that may start, if the turn still stands.
    pub(super) fn check_turn(
        &mut self,
        (rank, name): &Turn,
        policy: GroupPolicy,
    ) -> Result<Option<(Group, Place)>> {
        let mut group = self.read_group(name)?;
        match self.look(name, &mut group, policy, 0)? {
            Some(place) if group.turn == Some(*rank) => Ok(Some((group, place))),
            _ => self.save_group(name, &group).map(|()| None),
        }
    }

    pub(super) fn look_and_save(
        &mut self,
        name: &str,
        mut group: Group,
        policy: GroupPolicy,
        stamp: u64,
    ) -> Result<()> {
        self.look(name, &mut group, policy, stamp)?;
        self.save_group(name, &group)
    }

    /// When a group's rate limit next reopens.
    pub(super) fn next_reopening_ms(&mut self) -> Result<Option<u64>> {
        const NEXT: &str =
            "SELECT reopens_ms FROM duewheel_groups INDEXED BY duewheel_groups_by_reopening
            WHERE queue = ? AND reopens_ms IS NOT NULL ORDER BY reopens_ms LIMIT 1";
        self.sql.row(NEXT, [self.row.number], |row| {
            row.get(0).map(i64::cast_unsigned)
        })
    }

    fn look(
        &mut self,
        name: &str,
        group: &mut Group,
        policy: GroupPolicy,
        stamp: u64,
    ) -> Result<Option<Place>> {
        let policy = policy.of(name);
        let members = self.members(name, policy.concurrency)?;
        Ok(group.look(members, policy, self.now_ms(), stamp))
    }

    fn members(&mut self, name: &str, most: u32) -> Result<Members<Place>> {
        const FRONT: &str =
            members_where!("AND lane > ?3 AND lane <= 256 ORDER BY lane, at_ms, arrival LIMIT 1");
        const NOT_DUE: &str = members_where!("AND lane = ?3 AND at_ms > ?4 ORDER BY at_ms LIMIT 1");
        const COUNT: &str = concat!(
            "SELECT count(*) FROM (",
            members_where!("AND lane = ?3 LIMIT ?4"),
            ")"
        );
        let (queue, now, mut lane) = (self.row.number, self.now(), i64::MIN);
        let mut members = Members {
            leased: 0,
            kept: 0,
            first_kept: None,
            first_due: None,
            next_due_ms: None,
        };
        while lane < LEASED
            && let Some(front) = self.sql.row(FRONT, (queue, name, lane), read_place)?
        {
            if front.lane <= lane {
                return Err(Stop::corrupt());
            }
            lane = front.lane;
            let holders = match lane {
                KEPT | LEASED if most > 1 => {
                    self.sql.number(COUNT, (queue, name, lane, most))? as u32
                }
                _ => 1,
            };
            match lane {
                KEPT => members.kept = holders,
                LEASED => members.leased = holders,
                _ => {}
            }
            let rank = |priority| {
                (
                    (
                        Reverse(priority),
                        front.at_ms.cast_unsigned(),
                        front.arrival.cast_unsigned(),
                    ),
                    front,
                )
            };
            let not_due = match lane {
                LEASED => continue,
                _ if front.at_ms > now => Some(front),
                _ => {
                    match lane {
                        KEPT => {
                            members.first_kept = Some(rank(
                                self.read_row(front.row, Payload::Unused)?
                                    .record
                                    .job
                                    .priority,
                            ))
                        }
                        _ => _ = members.first_due.get_or_insert(rank((-1 - lane) as u8)),
                    }
                    self.sql
                        .row(NOT_DUE, (queue, name, lane, now), read_place)?
                }
            };
            let times = not_due
                .map(|place| place.at_ms.cast_unsigned())
                .into_iter()
                .chain(members.next_due_ms);
            members.next_due_ms = times.min();
        }
        Ok(members)
    }

    fn read_group(&mut self, name: &str) -> Result<Group> {
        const READ: &str = "SELECT served, counted_until_ms, turn_lane, turn_ms, turn_arrival FROM duewheel_groups WHERE queue = ? AND name = ?";
        // A look works out the alarms afresh.
        let group = self.sql.row(READ, (self.row.number, name), |row| {
            let counted = row
                .get_ref(1)?
                .as_bytes()
                .ok()
                .and_then(|json| serde_json::from_slice(json).ok());
            Ok(Group {
                is_served: row.get(0)?,
                counted_until_ms: counted.unwrap_or_default(),
                turn: read_turn(row, 2)?,
                ..Group::default()
            })
        })?;
        Ok(group.unwrap_or_default())
    }

    fn save_group(&mut self, name: &str, group: &Group) -> Result<()> {
        const DELETE: &str = "DELETE FROM duewheel_groups WHERE queue = ? AND name = ?";
        const SAVE: &str = "UPDATE OR FAIL duewheel_groups SET alarm_ms = ?3, reopens_ms = ?4, turn_lane = ?5, turn_ms = ?6, turn_arrival = ?7,
            served = ?8, counted_until_ms = ?9 WHERE queue = ?1 AND name = ?2";
        // So that later stamps and arrivals are higher.
        self.row.revision += 1;
        if *group == Group::default() {
            return self.sql.write(DELETE, (self.row.number, name));
        }
        let [lane, ms, arrival] = group
            .turn
            .map_or([None; 3], |turn| turn_columns(turn).map(Some));
        let counted = (!group.counted_until_ms.is_empty()).then(|| {
            serde_json::to_string(&group.counted_until_ms).expect("numbers always encode")
        });
        let [alarm_ms, reopens_ms] = [group.alarm_ms, group.reopens_ms].map(|ms| ms.map(time));
        let values = (
            self.row.number,
            name,
            alarm_ms,
            reopens_ms,
            lane,
            ms,
            arrival,
            group.is_served,
            counted,
        );
        self.sql.write(SAVE, values)
    }

    pub fn remove_from_group(&mut self, name: &str) -> Result<Removed> {
        // Time can put another version, which may be in another group, in an id's place.
        self.fronts_to_show()?;
        let values = (self.row.number, name, MAX_CALL_TASKS as i64);
        let (places, mut count) = (
            self.sql
                .rows(members_where!("LIMIT ?3"), values, read_place)?,
            0,
        );
        for &place in &places {
            let stored = self.load(place, Payload::Unused)?;
            count += u64::from(self.update(&stored, |entry| entry.remove_if_in(name))?);
        }
        let has_more = places.len() == MAX_CALL_TASKS;
        Ok(Removed { count, has_more })
    }
}
