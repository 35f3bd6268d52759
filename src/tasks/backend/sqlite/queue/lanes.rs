//! Finding rows by lane and time, and letting time act on them in bounded steps.

use std::time::Duration;

use rusqlite::Row;

use super::super::rows::{DEAD, DONE, KEPT, LEASED, Place};
use super::super::sql::{Result, Stop, corrupt, time};
use super::{Payload, Queue};
use crate::tasks::State;
use crate::tasks::backend::MAX_CALL_TASKS;
use crate::tasks::model::Phase;
use crate::tasks::model::time::is_set_back;

macro_rules! places_where {
    ($rest:literal) => {
        concat!(
            "SELECT lane, at_ms, arrival, row FROM duewheel_tasks INDEXED BY duewheel_tasks_in_order WHERE queue = ? AND ",
            $rest
        )
    };
}

pub(super) fn read_place(row: &Row<'_>) -> rusqlite::Result<Place> {
    let number = |column| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_i64().ok());
    match [number(0)?, number(1)?, number(2)?, number(3)?] {
        [Some(lane), Some(at_ms), Some(arrival), Some(row)] => Ok(Place {
            lane,
            at_ms,
            arrival,
            row,
        }),
        _ => Err(corrupt()),
    }
}

impl Queue<'_, '_> {
    /// The first row of each lane that has any, in order of lane.
    pub(super) fn fronts(&mut self) -> Result<Vec<Place>> {
        const FRONT: &str = places_where!("lane > ? ORDER BY lane, at_ms, arrival LIMIT 1");
        let (mut fronts, mut lane) = (Vec::new(), i64::MIN);
        while lane < DEAD
            && let Some(front) = self.sql.row(FRONT, [self.row.number, lane], read_place)?
        {
            if front.lane <= lane {
                return Err(Stop::corrupt());
            }
            lane = front.lane;
            fronts.push(front);
        }
        Ok(fronts)
    }

    /// The rows that follow `after` in its lane, up to the time `to_ms`.
    pub(super) fn places(&mut self, after: Place, to_ms: i64, most: usize) -> Result<Vec<Place>> {
        // Two searches, since SQLite would otherwise start at the first row with the same time.
        const SAME_TIME: &str = places_where!(
            "lane = ? AND at_ms = ? AND arrival >= ?4 AND (arrival > ?4 OR row > ?) ORDER BY arrival, row LIMIT ?"
        );
        const LATER: &str = places_where!(
            "lane = ? AND at_ms > ? AND at_ms <= ? ORDER BY at_ms, arrival, row LIMIT ?"
        );
        let Place {
            lane,
            at_ms,
            arrival,
            row,
        } = after;
        let (queue, most) = (self.row.number, most as i64);
        let mut places = Vec::new();
        if at_ms <= to_ms {
            places = (self.sql).rows(
                SAME_TIME,
                [queue, lane, at_ms, arrival, row, most],
                read_place,
            )?;
        }
        let left = most - places.len() as i64;
        if left > 0 && at_ms < to_ms {
            places.extend((self.sql).rows(LATER, [queue, lane, at_ms, to_ms, left], read_place)?);
        }
        Ok(places)
    }

    /// The lane's rows that come before `before` and whose time has yet to come, the last first.
    pub(super) fn places_before(
        &mut self,
        lane: i64,
        before: Option<Place>,
        most: usize,
    ) -> Result<Vec<Place>> {
        const SAME_TIME: &str = places_where!(
            "lane = ? AND at_ms = ? AND arrival <= ?4 AND (arrival < ?4 OR row < ?) ORDER BY arrival DESC, row DESC LIMIT ?"
        );
        const EARLIER: &str = places_where!(
            "lane = ? AND at_ms < ? AND at_ms > ? ORDER BY at_ms DESC, arrival DESC, row DESC LIMIT ?"
        );
        let (queue, now, [_, at_ms, arrival, row]) = (
            self.row.number,
            self.now(),
            before.unwrap_or(Place::before(lane, i64::MAX)).numbers(),
        );
        if at_ms <= now {
            return Ok(Vec::new());
        }
        let mut places = (self.sql).rows(
            SAME_TIME,
            [queue, lane, at_ms, arrival, row, most as i64],
            read_place,
        )?;
        let left = (most - places.len()) as i64;
        places.extend((self.sql).rows(EARLIER, [queue, lane, at_ms, now, left], read_place)?);
        Ok(places)
    }

    /// The rows in a state that follow `after`, in order of lane. A due one was due at `due_by_ms`.
    pub(super) fn places_in(
        &mut self,
        state: State,
        due_by_ms: i64,
        after: Option<Place>,
        most: usize,
    ) -> Result<Vec<Place>> {
        let (lanes, from_ms, to_ms) = match state {
            State::Waiting => (KEPT..=LEASED - 1, self.now() + 1, i64::MAX),
            State::Due => (KEPT..=LEASED - 1, 0, due_by_ms),
            State::Leased => (LEASED..=LEASED, 0, i64::MAX),
            State::Done => (DONE..=DONE, self.now() + 1, i64::MAX),
            State::Dead => (DEAD..=DEAD, self.now() + 1, i64::MAX),
        };
        let mut places = Vec::new();
        for Place { lane, .. } in self.fronts()? {
            let start = Place::before(lane, from_ms);
            let start = after.map_or(start, |after| after.max(start));
            if lanes.contains(&lane) && start.lane == lane && places.len() < most {
                places.extend(self.places(start, to_ms, most - places.len())?);
            }
        }
        Ok(places)
    }

    /// The earliest time that has yet to come in these lanes.
    pub(super) fn next_ms(&mut self, fronts: impl Iterator<Item = Place>) -> Result<Option<u64>> {
        let (mut times, now) = (Vec::new(), self.now());
        for front in fronts {
            times.extend(match front.at_ms > now {
                true => Some(front),
                false => self
                    .places(Place::before(front.lane, now + 1), i64::MAX, 1)?
                    .pop(),
            });
        }
        Ok(times.iter().map(|place| place.at_ms.cast_unsigned()).min())
    }

    /// As [`fronts`](Self::fronts), once every lease is one that is in force.
    pub(super) fn fronts_in_time(&mut self) -> Result<Vec<Place>> {
        let fronts = self.fronts()?;
        match fronts.iter().find(|front| front.lane == LEASED) {
            Some(first) if first.at_ms <= self.now() => Err(Stop::Again(self.expire_leases()?)),
            Some(_) if self.rewind_leases()? => Err(Stop::Again(Duration::ZERO)),
            _ => Ok(fronts),
        }
    }

    /// Gives how long to wait before going on.
    fn expire_leases(&mut self) -> Result<Duration> {
        self.sql.need_lock()?;
        let to_ms = self.now().min(time(self.leases.expirable_ms));
        Ok(match self.catch_up(LEASED, to_ms, MAX_CALL_TASKS)? {
            0 => self.leases.all_expirable_in,
            _ => Duration::ZERO,
        })
    }

    /// Rewinds some leases if they are from a clock that has since been set back. Such leases end last.
    fn rewind_leases(&mut self) -> Result<bool> {
        const LAST: &str = places_where!("lane = 256 ORDER BY at_ms DESC, arrival DESC LIMIT 1");
        let mut rewound = 0;
        while rewound < MAX_CALL_TASKS
            && let Some(last) = self.sql.row(LAST, [self.row.number], read_place)?
        {
            let stored = self.load(last, Payload::Unused)?;
            match &stored.record.phase {
                Phase::Leased(lease) if is_set_back(lease.since_ms, self.now_ms()) => {
                    self.update(&stored, |_| ())?;
                    rewound += 1;
                }
                _ => break,
            }
        }
        Ok(rewound > 0)
    }

    /// Deletes up to `most` rows of each kind whose retention is over. True if none is left.
    pub fn forget(&mut self, fronts: &[Place], most: usize) -> Result<bool> {
        let mut is_finished = true;
        for front in fronts {
            if front.lane >= DONE && front.at_ms <= self.now() {
                is_finished &= self.catch_up(front.lane, self.now(), most)? < most;
            }
        }
        Ok(is_finished)
    }

    /// For the sweep.
    pub fn forget_some(&mut self) -> Result<()> {
        let fronts = self.fronts()?;
        self.forget(&fronts, MAX_CALL_TASKS).map(drop)
    }

    /// Stores what time has done to the lane's first rows, and gives how many there were.
    fn catch_up(&mut self, lane: i64, to_ms: i64, most: usize) -> Result<usize> {
        let places = self.places(Place::before(lane, i64::MIN), to_ms, most)?;
        for &place in &places {
            let stored = self.load(place, Payload::Unused)?;
            self.update(&stored, |_| ())?;
        }
        Ok(places.len())
    }

    /// As [`fronts_in_time`](Self::fronts_in_time), once no dead task is past its retention either. Such a one
    /// may be hiding an earlier version, whereas a done row is simply not shown.
    pub(super) fn fronts_to_show(&mut self) -> Result<Vec<Place>> {
        if !self.sql.has_lock && self.leases.is_long_held_up(self.now_ms()) {
            return self.fronts();
        }
        let fronts = self.fronts_in_time()?;
        match fronts.last() {
            Some(&last) if last.lane == DEAD && last.at_ms <= self.now() => {
                self.forget(&[last], MAX_CALL_TASKS)?;
                Err(Stop::Again(Duration::ZERO))
            }
            _ => Ok(fronts),
        }
    }
}
