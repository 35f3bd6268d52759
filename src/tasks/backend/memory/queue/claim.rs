//! Leasing the due tasks, in the order of delivery.

use std::time::Duration;

use super::{CATCH_UP_STEP, CatchingUp, Context, Position, Queue};
use crate::tasks::backend::{Claim, Claimed, ClaimedTask, MAX_CALL_TASKS};
use crate::tasks::model::time::{NEVER, until};
use crate::tasks::model::{Group, GroupPolicy, Suspects, is_suspect};

/// Done ids forgotten by a claim that finds nothing to do.
const FORGET_WHEN_IDLE: usize = 64;

impl Queue {
    pub fn claim(
        &mut self,
        claim: &Claim,
        context: &mut Context<'_>,
    ) -> Result<Claimed, CatchingUp> {
        // The first task is known only once every due one is ranked.
        let next_ms = self.catch_up(context)?;
        if self.stops_claims() {
            // The change that ends this wakes the consumers.
            return Ok(Claimed::Nothing {
                wait: Duration::MAX,
            });
        }
        let now_ms = context.now_ms();
        let schedule_ms = (self.next_schedule_ms(claim.schedule_floor_ms, now_ms)).unwrap_or(NEVER);
        if schedule_ms <= now_ms && claim.stops_for_schedules {
            return Ok(Claimed::ScheduleIsDue);
        }
        let until_schedule = until(schedule_ms, context.now);
        let mut most = claim.limit.min(MAX_CALL_TASKS);
        if let Some(limit) = claim.rate_limit {
            let (allowed, wait) = self.claim_log.allowance(limit, context.now_us());
            if allowed == 0 {
                let wait = wait.min(until_schedule);
                return Ok(Claimed::Nothing { wait });
            }
            most = most.min(allowed as usize);
        }
        self.look_at_groups(claim.groups, context)?;
        let (tasks, is_suspect_next) = self.lease_due(claim, most, context);
        if !tasks.is_empty() {
            if let Some(limit) = claim.rate_limit {
                (self.claim_log).record(tasks.len() as u64, limit, context.now_us());
            }
            return Ok(Claimed::Tasks(tasks));
        }
        if is_suspect_next {
            return Ok(Claimed::SuspectIsNext);
        }
        // While done ids remain to be freed the consumer comes straight back. That ends the work soon.
        let next_ms = match self.forget(FORGET_WHEN_IDLE, context) {
            Some(_) => next_ms.min(self.index.groups.next_reopening_ms().unwrap_or(NEVER)),
            None => now_ms + 1,
        };
        self.asleep_until_ms = self.asleep_until_ms.max(next_ms);
        let wait = until(next_ms, context.now).min(until_schedule);
        Ok(Claimed::Nothing { wait })
    }

    fn look_at_groups(
        &mut self,
        policy: GroupPolicy,
        context: &mut Context<'_>,
    ) -> Result<(), CatchingUp> {
        let (groups, now_ms, stamp) = (
            &mut self.index.groups,
            context.now_ms(),
            context.next_number(),
        );
        for _ in 0..CATCH_UP_STEP {
            let Some(name) = groups.next_alarm(policy, now_ms) else {
                return Ok(());
            };
            groups.look(&name, |_| (), policy, now_ms, stamp);
        }
        Err(CatchingUp)
    }

    /// Also says whether it stopped before a suspect.
    fn lease_due(
        &mut self,
        claim: &Claim,
        most: usize,
        context: &mut Context<'_>,
    ) -> (Vec<ClaimedTask>, bool) {
        let (mut tasks, mut passed_task, mut passed_turn) = (Vec::new(), None, None);
        let (now, now_ms) = (context.now, context.now_ms());
        while tasks.len() < most {
            let task = self.index.next_due(passed_task);
            let turn = (self.index.groups.next_turn(passed_turn.as_ref()))
                .filter(|(turn, _)| task.is_none_or(|(rank, _)| *turn < rank))
                .cloned();
            let position = match (&turn, task) {
                (Some((turn, name)), _) => {
                    match self
                        .index
                        .groups
                        .look(name, |_| (), claim.groups, now_ms, 0)
                    {
                        Some((standing, position)) if standing == *turn => position,
                        _ => continue,
                    }
                }
                (None, Some((_, position))) => position,
                (None, None) => break,
            };
            let is_suspect = is_suspect(&self.index.get(position).record.job, claim.policy);
            match claim.suspects {
                Suspects::PassOver if is_suspect && turn.is_some() => passed_turn = turn,
                Suspects::PassOver if is_suspect => passed_task = task,
                Suspects::StopBefore if is_suspect => return (tasks, true),
                _ => {
                    tasks.extend(self.lease(position, claim, is_suspect, context));
                    if let Some((_, name)) = turn {
                        let serve = |group: &mut Group| group.serve(claim.groups.of(&name), now);
                        (self.index.groups).look(
                            &name,
                            serve,
                            claim.groups,
                            now_ms,
                            context.next_number(),
                        );
                    }
                }
            }
        }
        (tasks, false)
    }

    fn lease(
        &mut self,
        position: Position,
        claim: &Claim,
        is_suspect: bool,
        context: &mut Context<'_>,
    ) -> Option<ClaimedTask> {
        let task = self.index.get(position).id.clone();
        self.apply(position, context, |entry| {
            let job = entry.claim(
                claim.token,
                claim.instance.clone(),
                claim.policy,
                claim.groups,
            )?;
            Some(ClaimedTask::new(task, claim.token, job, is_suspect))
        })
    }
}
