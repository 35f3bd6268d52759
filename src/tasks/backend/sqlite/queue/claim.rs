//! Leasing the due tasks, in the order of delivery.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use super::super::rows::{LEASED, Place};
use super::super::sql::Result;
use super::{Payload, Queue};
use crate::tasks::backend::{Claim, Claimed, ClaimedTask, MAX_CALL_BYTES, MAX_CALL_TASKS};
use crate::tasks::model::time::{NEVER, until};
use crate::tasks::model::{Phase, Rank, Suspects, is_suspect};

/// Done ids forgotten for each task claimed. More than one, so that forgetting keeps up.
const FORGET_PER_CLAIM: usize = 2;

impl Queue<'_, '_> {
    pub fn claim(&mut self, claim: &Claim) -> Result<Claimed> {
        let fronts = self.fronts_in_time()?;
        if self.row.listing.stops_claims() {
            // The change that ends this wakes the consumers.
            return Ok(self.sleep(0, Duration::MAX));
        }
        let schedule_ms = self
            .next_schedule_ms(claim.schedule_floor_ms)?
            .unwrap_or(NEVER);
        if schedule_ms <= self.now_ms() && claim.stops_for_schedules {
            return Ok(Claimed::ScheduleIsDue);
        }
        let until_schedule = until(schedule_ms, self.now);
        let mut most = claim.limit.min(MAX_CALL_TASKS);
        if let Some(limit) = claim.rate_limit {
            let (allowed, wait) = self.allowance(limit)?;
            if allowed == 0 {
                return Ok(self.sleep(0, wait.min(until_schedule)));
            }
            most = most.min(allowed as usize);
        }
        let has_groups = self.look_at_groups(claim.groups)?;
        let (tasks, is_suspect_next) = self.lease_due(&fronts, has_groups, claim, most)?;
        self.sql.leasing_row = None;
        if !tasks.is_empty() {
            if let Some(limit) = claim.rate_limit {
                self.log_claim(tasks.len() as u64, limit)?;
            }
            self.forget(&fronts, FORGET_PER_CLAIM * tasks.len())?;
            return Ok(Claimed::Tasks(tasks));
        }
        if is_suspect_next {
            return Ok(Claimed::SuspectIsNext);
        }
        let to_run = fronts.into_iter().filter(|front| front.lane <= LEASED);
        let times = [self.next_ms(to_run)?, self.next_reopening_ms()?];
        let next_ms = times.into_iter().flatten().min().unwrap_or(NEVER);
        Ok(self.sleep(next_ms, until(next_ms, self.now).min(until_schedule)))
    }

    /// Work that comes before `until_ms` is to wake the consumer.
    fn sleep(&mut self, until_ms: u64, wait: Duration) -> Claimed {
        self.effects.asleep_until_ms = Some(until_ms);
        Claimed::Nothing { wait }
    }

    /// Also says whether it stopped before a suspect.
    fn lease_due(
        &mut self,
        fronts: &[Place],
        has_groups: bool,
        claim: &Claim,
        most: usize,
    ) -> Result<(Vec<ClaimedTask>, bool)> {
        let mut due = Due::in_lanes(fronts, self.now());
        let (mut tasks, mut bytes, mut passed_turn) = (Vec::new(), 0, None);
        let mut turn = if has_groups {
            self.next_turn(None)?
        } else {
            None
        };
        while tasks.len() < most && bytes < MAX_CALL_BYTES {
            let task = due.first(self, most - tasks.len())?;
            let Some(first) =
                turn.take_if(|(turn, _)| task.is_none_or(|task| *turn < rank_of(task)))
            else {
                let Some(place) = due.found.pop_front() else {
                    break;
                };
                match self.offer(place, claim)? {
                    Offer::Taken(task) => bytes += push(&mut tasks, task),
                    Offer::Stopped => return Ok((tasks, true)),
                    Offer::Passed | Offer::Damaged => {}
                }
                continue;
            };
            if let Some((mut group, place)) = self.check_turn(&first, claim.groups)? {
                match self.offer(place, claim)? {
                    Offer::Taken(task) => {
                        bytes += push(&mut tasks, task);
                        group.serve(claim.groups.of(&first.1), self.now);
                        self.look_and_save(&first.1, group, claim.groups, self.row.next_arrival())?;
                    }
                    Offer::Stopped => return Ok((tasks, true)),
                    Offer::Passed => passed_turn = Some(first),
                    Offer::Damaged => {}
                }
            }
            turn = self.next_turn(passed_turn.as_ref())?;
        }
        Ok((tasks, false))
    }

    fn offer(&mut self, place: Place, claim: &Claim) -> Result<Offer> {
        if self.sql.unusable_rows.contains(&place.row) {
            return Ok(Offer::Passed);
        }
        self.sql.leasing_row = Some(place.row);
        let stored = self.load(place, Payload::Needed)?;
        let is_suspect = is_suspect(&stored.record.job, claim.policy);
        match claim.suspects {
            _ if stored.record.phase != Phase::Waiting => Ok(Offer::Damaged),
            Suspects::PassOver if is_suspect => Ok(Offer::Passed),
            Suspects::StopBefore if is_suspect => Ok(Offer::Stopped),
            _ => self.update(&stored, |entry| {
                let job = entry
                    .claim(
                        claim.token,
                        claim.instance.clone(),
                        claim.policy,
                        claim.groups,
                    )
                    .expect("it is waiting");
                Offer::Taken(ClaimedTask::new(
                    stored.id.clone(),
                    claim.token,
                    job,
                    is_suspect,
                ))
            }),
        }
    }
}

/// What a claim did with a due task.
enum Offer {
    Taken(ClaimedTask),
    Passed,
    Stopped,
    Damaged,
}

/// Gives its size.
fn push(tasks: &mut Vec<ClaimedTask>, task: ClaimedTask) -> usize {
    let bytes = task.payload.len() + task.headers.bytes();
    tasks.push(task);
    bytes
}

fn rank_of(place: Place) -> Rank {
    let priority = Reverse(u8::MAX - place.lane as u8);
    (
        priority,
        place.at_ms.cast_unsigned(),
        place.arrival.cast_unsigned(),
    )
}

/// The due tasks that have no group, in the order of delivery.
struct Due {
    /// Where to go on in each lane.
    lanes: VecDeque<Place>,
    found: VecDeque<Place>,
}

impl Due {
    fn in_lanes(fronts: &[Place], now: i64) -> Self {
        let due =
            (fronts.iter()).filter(|front| (0..LEASED).contains(&front.lane) && front.at_ms <= now);
        Self {
            lanes: due
                .map(|front| Place::before(front.lane, front.at_ms))
                .collect(),
            found: VecDeque::new(),
        }
    }

    fn first(&mut self, queue: &mut Queue<'_, '_>, wanted: usize) -> Result<Option<Place>> {
        while self.found.is_empty()
            && let Some(after) = self.lanes.pop_front()
        {
            self.found = queue.places(after, queue.now(), wanted)?.into();
            if let Some(&last) = self.found.get(wanted - 1) {
                self.lanes.push_front(last);
            }
        }
        Ok(self.found.front().copied())
    }
}
