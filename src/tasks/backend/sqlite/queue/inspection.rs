//! The calls that look at many of a queue's tasks.

use std::time::Duration;

use super::super::queue_row::QueueRow;
use super::super::rows::{DEAD, DONE, LEASED, Place};
use super::super::sql::Result;
use super::{Payload, Queue, SCAN_STEP};
use crate::tasks::backend::backlogs::{MOST_PASSED, SAMPLE_SIZE, commonest};
use crate::tasks::backend::{Exported, Listed, MAX_CALL_BYTES, MAX_CALL_TASKS, write_cursor};
use crate::tasks::model::time::system_time;
use crate::tasks::{Backlog, Counts, Filter, State, Stats};

/// A look that had to count this many rows has the stored counts brought up to its time.
const MOST_RECOUNTED: i64 = 10_000;

impl Queue<'_, '_> {
    /// Also says whether [`store_counts`](Self::store_counts) is worth its write.
    pub fn stats(&mut self) -> Result<(Stats, bool)> {
        let fronts = self.fronts_to_show()?;
        let (row, recounted) = self.count_now(&fronts)?;
        let [waiting, due, leased, done, dead] =
            [row.waiting, row.due, row.leased, row.done, row.dead].map(|rows| rows.max(0) as u64);
        let to_run = || fronts.iter().copied().filter(|front| front.lane < LEASED);
        let firsts = to_run().map(|front| front.at_ms.cast_unsigned());
        let oldest_ms = (firsts.chain(self.first_occurrence_ms(0)?)).fold(self.now_ms(), u64::min);
        let stats = Stats {
            counts: Counts {
                waiting,
                due,
                leased,
                done,
                dead,
            },
            estimated: false,
            paused: row.listing.is_paused,
            copying: row.listing.copy_marker.is_some(),
            lag: Duration::from_millis(self.now_ms() - oldest_ms),
            next_due: self.next_ms(to_run())?.map(system_time),
        };
        Ok((stats, recounted > MOST_RECOUNTED))
    }

    pub fn store_counts(&mut self) -> Result<()> {
        let fronts = self.fronts()?;
        *self.row = self.count_now(&fronts)?.0;
        Ok(())
    }

    /// The queue's row with the counts of this moment, and how many rows that took to count.
    fn count_now(&mut self, fronts: &[Place]) -> Result<(QueueRow, i64)> {
        const BETWEEN: &str =
            "SELECT count(*) FROM duewheel_tasks INDEXED BY duewheel_tasks_in_order
            WHERE queue = ? AND lane = ? AND at_ms > ? AND at_ms <= ?";
        let (mut row, mut moved) = (self.row.clone(), Vec::new());
        // The later of the two is not now if the clock has been set back.
        let (from_ms, to_ms) = (
            row.counted_ms.min(self.now()),
            row.counted_ms.max(self.now()),
        );
        for &Place { lane, at_ms, .. } in fronts {
            if (lane < LEASED || lane == DONE) && at_ms <= to_ms {
                let rows = self
                    .sql
                    .number(BETWEEN, [row.number, lane, from_ms, to_ms])?;
                row.count(lane, to_ms, -rows);
                moved.push((lane, rows));
            }
        }
        row.counted_ms = self.now();
        (moved.iter()).for_each(|&(lane, rows)| row.count(lane, to_ms, rows));
        Ok((row, moved.iter().map(|(_, rows)| rows).sum()))
    }

    /// A cursor is the last place that a page reached.
    pub fn list_tasks(
        &mut self,
        state: State,
        filter: &Filter,
        after: Option<Place>,
        limit: usize,
    ) -> Result<Listed> {
        self.fronts_to_show()?;
        let most = if filter.chooses_all() {
            limit
        } else {
            SCAN_STEP
        };
        let (mut listed, mut bytes, mut last) = (Listed::default(), 0, after);
        let places = match state {
            State::Done => self.places_before(DONE, after, most + 1),
            State::Dead => self.places_before(DEAD, after, most + 1),
            _ => self.places_in(state, self.now(), after, most + 1),
        };
        for place in places? {
            if listed.page.tasks.len() == limit
                || listed.scanned == most as u64
                || bytes >= MAX_CALL_BYTES
            {
                listed.page.next = last.map(|place| write_cursor(place.numbers()));
                break;
            }
            (listed.scanned, last) = (listed.scanned + 1, Some(place));
            let mut stored = self.load(place, Payload::Unused)?;
            if stored.record.matches(&stored.id, filter) {
                if stored.parts.is_some() {
                    stored = self.load(place, Payload::Needed)?;
                }
                let status = stored.record.status(&stored.id, self.now_ms());
                bytes += status.bytes();
                (listed.page.tasks).extend(Some(status).filter(|status| status.state == state));
            }
        }
        Ok(listed)
    }

    pub fn commonest_due_groups(&mut self) -> Result<Vec<String>> {
        macro_rules! due_rows {
            ($order:literal) => {
                concat!(
                    "(SELECT row FROM duewheel_tasks INDEXED BY duewheel_tasks_in_order WHERE queue = ?1 AND lane = ?2 AND at_ms <= ?3 ORDER BY at_ms ",
                    $order,
                    " LIMIT ?4)"
                )
            };
        }
        macro_rules! sample {
            ($order:literal) => {
                concat!(
                    "SELECT (SELECT group_name FROM duewheel_tasks WHERE row = due.row) FROM ",
                    due_rows!($order),
                    " due WHERE random() % ?5 = 0"
                )
            };
        }
        const COUNT: &str = concat!("SELECT count(*) FROM ", due_rows!("ASC"));
        let (queue, now, mut fronts) = (self.row.number, self.now(), self.fronts_to_show()?);
        fronts.retain(|front| front.lane < 0 && front.at_ms <= now);
        let (most, mut total, mut sample) = (MOST_PASSED as i64, 0, Vec::<String>::new());
        for front in &fronts {
            total += self.sql.number(COUNT, [queue, front.lane, now, most])?;
        }
        let stride = (total / SAMPLE_SIZE as i64).max(1);
        for front in &fronts {
            for sql in [sample!("ASC"), sample!("DESC")] {
                let values = [queue, front.lane, now, most, stride];
                sample.extend(self.sql.rows(sql, values, |row| row.get(0))?);
            }
        }
        Ok(commonest(sample).collect())
    }

    pub fn backlog(&mut self, group: &str) -> Result<Backlog> {
        const COUNT: &str = "SELECT count(*) FROM duewheel_tasks INDEXED BY duewheel_tasks_by_group
            WHERE queue = ? AND group_name = ? AND lane = ? AND at_ms <= ?";
        let mut due = 0;
        for front in self.fronts()?.iter().filter(|front| front.lane < 0) {
            due += self
                .sql
                .number(COUNT, (self.row.number, group, front.lane, self.now()))?;
        }
        Ok(Backlog {
            group: group.to_owned(),
            due: due.cast_unsigned(),
        })
    }

    /// A cursor is the last id of a page.
    pub fn export(&mut self, after: &str) -> Result<Exported> {
        let rows = self.rows_after(after)?;
        let mut has_more = rows.len() == MAX_CALL_TASKS;
        let (mut records, mut bytes) = (Vec::<(String, _)>::new(), 0);
        for (row, id) in rows {
            let record = self.read_row(row, Payload::Needed)?.record;
            bytes += record.bytes();
            if bytes > MAX_CALL_BYTES && !records.is_empty() {
                has_more = true;
                break;
            }
            records.push((id, record));
        }
        let next = (records.last().filter(|_| has_more)).map(|(id, _)| id.clone());
        let now = self.now;
        Ok(Exported { records, now, next })
    }

    /// The next rows in order of id, which no change to a task can disturb.
    pub(super) fn rows_after(&mut self, id: &str) -> Result<Vec<(i64, String)>> {
        const AFTER: &str = "SELECT row, id FROM duewheel_tasks INDEXED BY duewheel_tasks_by_id
            WHERE queue = ? AND id > ? ORDER BY id LIMIT ?";
        self.sql
            .rows(AFTER, (self.row.number, id, MAX_CALL_TASKS as i64), |row| {
                let id = row.get_ref(1)?.as_bytes().unwrap_or_default();
                Ok((row.get(0)?, String::from_utf8_lossy(id).into()))
            })
    }
}
