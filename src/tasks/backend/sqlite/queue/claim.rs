//! Leasing the due tasks, in the order of delivery.

use std::time::Duration;

use super::super::rows::{LEASED, Place};
use super::super::sql::Result;
use super::{Payload, Queue};
use crate::tasks::backend::{Claim, Claimed, ClaimedTask, MAX_CALL_BYTES, MAX_CALL_TASKS};
use crate::tasks::model::time::{NEVER, until};
use crate::tasks::model::{Phase, Suspects, is_suspect};

/// Done ids forgotten for each task claimed. More than one, so that forgetting keeps up.
const FORGET_PER_CLAIM: usize = 2;

impl Queue<'_, '_> {
    pub fn claim(&mut self, claim: Claim) -> Result<Claimed> {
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
        let (tasks, is_suspect_next) = self.lease_due(&fronts, claim, most)?;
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
        let next_ms = self.next_ms(to_run)?.unwrap_or(NEVER);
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
        claim: Claim,
        most: usize,
    ) -> Result<(Vec<ClaimedTask>, bool)> {
        let (mut tasks, mut bytes, now) = (Vec::new(), 0, self.now());
        for front in fronts
            .iter()
            .filter(|front| front.lane < LEASED && front.at_ms <= now)
        {
            let mut after = Place::before(front.lane, front.at_ms);
            while tasks.len() < most {
                let places = self.places(after, now, most - tasks.len())?;
                let Some(&last) = places.last() else { break };
                after = last;
                for place in places {
                    if self.sql.unusable_rows.contains(&place.row) {
                        continue;
                    }
                    self.sql.leasing_row = Some(place.row);
                    let stored = self.load(place, Payload::Needed)?;
                    let is_suspect = is_suspect(&stored.record.job, claim.policy);
                    match claim.suspects {
                        _ if stored.record.phase != Phase::Waiting => continue,
                        Suspects::PassOver if is_suspect => continue,
                        Suspects::StopBefore if is_suspect => return Ok((tasks, true)),
                        _ => {}
                    }
                    tasks.extend(self.update(&stored, |entry| {
                        let job = entry.claim(claim.token, claim.policy)?;
                        Some(ClaimedTask::new(
                            stored.id.clone(),
                            claim.token,
                            job,
                            is_suspect,
                        ))
                    })?);
                    bytes += stored.record.job.bytes();
                    if bytes >= MAX_CALL_BYTES {
                        return Ok((tasks, false));
                    }
                }
            }
        }
        Ok((tasks, false))
    }
}
