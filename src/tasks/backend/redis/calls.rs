//! The calls of a Redis queue: for each, its script, its arguments and how its result is read.

use std::sync::Arc;

use redis::{Cmd, ToRedisArgs, Value};
use tokio::sync::{Notify, watch};

use super::alarm::{Alarm, POLL_EVERY};
use super::packed::{self, retention, time};
use super::replies::{self, Parsed, parse, wrong_shape};
use super::script_run::{Call, MAX_RUN_TASKS, Request, Response, Route};
use super::scripts::{self, Script};
use crate::Cancel;
use crate::client::mailbox::Mailbox;
use crate::error::{Error, Kind};
use crate::tasks::backend::{Answer, Claim, Claimed, LeaseId, LostClaims, QueueStore};
use crate::tasks::model::time::{MAX_DELAY, floor_millis};
use crate::tasks::model::{Edit, Edited, Ending, NewTask, Policy, Suspects};
use crate::tasks::{Added, Counts, Page, State, Status};

/// Enough for most rows, so that their buffers need not grow.
const ROW_BYTES: usize = 96;
const NO_ARGUMENTS: Option<u8> = None;

pub(super) struct RedisQueue {
    pub name: String,
    pub mailbox: Mailbox<Call>,
    /// For the calls that must go through even if the user's runtime is blocked.
    pub heartbeat_mailbox: Mailbox<Call>,
    pub wake_ups: watch::Receiver<()>,
    pub alarm: Alarm,
    /// Tells the subscriber that the queue has a consumer.
    pub subscribe: Arc<Notify>,
}

/// A request of one row, about one task.
fn row(script: &'static Script, row: impl ToRedisArgs) -> Request {
    let mut arguments = Cmd::with_capacity(6, ROW_BYTES);
    arguments.arg(row);
    Request {
        script,
        arguments,
        rows: 1,
        tasks: 1,
        bytes: 0,
        route: Route::Normal,
    }
}

/// A request about one lease, whose row starts with its id and token.
fn lease_row(script: &'static Script, lease: &LeaseId, rest: impl ToRedisArgs) -> Request {
    Request {
        route: Route::Urgent,
        ..row(script, (&*lease.task, &lease.token.to_be_bytes()[..], rest))
    }
}

fn add_rows(tasks: &[NewTask], policy: Policy) -> Request {
    let bytes = tasks.iter().map(|task| task.payload.len()).sum();
    let mut arguments = Cmd::with_capacity(3 * tasks.len(), bytes + ROW_BYTES * tasks.len());
    for task in tasks {
        arguments
            .arg(&task.id)
            .arg(&packed::terms(task, policy)[..])
            .arg(packed::record_end(task));
    }
    Request {
        script: &scripts::ADD,
        arguments,
        rows: tasks.len(),
        tasks: tasks.len(),
        bytes,
        route: Route::Normal,
    }
}

fn for_heartbeat(request: Request) -> Request {
    Request {
        route: Route::Heartbeat,
        ..request
    }
}

/// A request that has a run of its script to itself.
fn alone(request: Request) -> Request {
    Request {
        tasks: MAX_RUN_TASKS,
        ..request
    }
}

impl RedisQueue {
    /// Gives a result for each row. Each try has a time limit of its own, so a long catch-up with
    /// the clock is not mistaken for an outage.
    async fn run(&self, mut request: Request) -> Result<Vec<Value>, Error> {
        let mailbox = match request.route {
            Route::Normal | Route::Urgent => &self.mailbox,
            Route::Heartbeat => &self.heartbeat_mailbox,
        };
        let mut earlier = Vec::new();
        loop {
            let call = |responder| Call { request, responder };
            request = match mailbox.call(call).await? {
                Response::Results(results) if earlier.is_empty() => return Ok(results),
                Response::Results(results) => return Ok([earlier, results].concat()),
                Response::Unfinished(results, rest) => {
                    earlier.extend(results);
                    rest
                }
                Response::NeedsUpgrade(again) => {
                    self.upgrade(again.route).await?;
                    again
                }
            };
        }
    }

    /// Brings the queue to the current format, together with any other callers and instances.
    fn upgrade(&self, route: Route) -> Answer<'_, ()> {
        Box::pin(async move {
            tracing::warn!(
                queue = self.name,
                "upgrading the queue's keys, which older releases cannot use"
            );
            let step = || Request {
                route,
                ..alone(row(&scripts::UPGRADE, NO_ARGUMENTS))
            };
            while self.run_row(step(), parse).await? {}
            tracing::debug!(queue = self.name, "upgraded");
            Ok(())
        })
    }

    fn run_row<T>(
        &self,
        request: Request,
        read: impl FnOnce(Value) -> Parsed<T> + Send + 'static,
    ) -> Answer<'_, T> {
        Box::pin(async move {
            let result = self.run(request).await?.pop().ok_or_else(wrong_shape)?;
            read(result).map_err(|_| wrong_shape())
        })
    }
}

impl QueueStore for RedisQueue {
    fn add(&self, tasks: Vec<NewTask>, policy: Policy) -> Answer<'_, Vec<Added>> {
        Box::pin(async move {
            let mut outcomes = Vec::with_capacity(tasks.len());
            for run in tasks.chunks(MAX_RUN_TASKS) {
                for result in self.run(add_rows(run, policy)).await? {
                    outcomes.push(replies::read_added(result).map_err(|_| wrong_shape())?);
                }
            }
            Ok(outcomes)
        })
    }

    fn claim(&self, claim: Claim) -> Answer<'_, Claimed> {
        let Claim {
            limit,
            token,
            policy,
            suspects,
        } = claim;
        let limit = limit.min(MAX_RUN_TASKS);
        let lease = (
            &token.to_be_bytes()[..],
            policy.lease_ms,
            policy.max_attempts,
            retention(policy),
        );
        let request = Request {
            tasks: limit,
            ..row(
                &scripts::CLAIM,
                (limit, lease, suspects == Suspects::StopBefore),
            )
        };
        Box::pin(async move {
            let read = move |value| replies::read_claimed(value, token);
            let mut claimed = self.run_row(request, read).await?;
            if let Claimed::Nothing { wait } = &mut claimed {
                // The alarm does the waiting, since another process's claim can call it off.
                self.alarm.ring_within(std::mem::replace(wait, POLL_EVERY));
            }
            Ok(claimed)
        })
    }

    fn lost_claims(&self) -> Option<&dyn LostClaims> {
        Some(self)
    }

    fn holds(&self, lease: LeaseId) -> Answer<'_, bool> {
        self.run_row(lease_row(&scripts::HOLDS, &lease, NO_ARGUMENTS), parse)
    }

    fn renew(&self, lease: LeaseId, policy: Policy) -> Answer<'_, bool> {
        let request = lease_row(&scripts::RENEW, &lease, policy.lease_ms);
        self.run_row(for_heartbeat(request), parse)
    }

    fn end_lease(&self, lease: LeaseId, ending: Ending) -> Answer<'_, bool> {
        let request = match ending {
            Ending::Ack => lease_row(&scripts::ACK, &lease, NO_ARGUMENTS),
            Ending::Bury { reason } => lease_row(&scripts::BURY, &lease, reason),
            Ending::Retry { when, error } => {
                let error = (error.is_some(), error.unwrap_or_default());
                lease_row(&scripts::RETRY, &lease, (time(when), error))
            }
            Ending::Snooze { when } => lease_row(&scripts::SNOOZE, &lease, time(when)),
            Ending::Release => for_heartbeat(lease_row(&scripts::SNOOZE, &lease, (0, "same"))),
        };
        self.run_row(request, parse)
    }

    fn cancel(&self, id: String) -> Answer<'_, Cancel<Arc<str>>> {
        self.run_row(row(&scripts::CANCEL, id), replies::read_cancel)
    }

    fn remove(&self, id: String) -> Answer<'_, Option<Status>> {
        self.run_row(row(&scripts::REMOVE, id), replies::read_status)
    }

    fn edit(&self, id: String, edit: Edit) -> Answer<'_, Edited> {
        let request = match edit {
            Edit::Reschedule(when) => row(&scripts::RESCHEDULE, (id, time(when))),
            Edit::SetPriority(priority) => row(&scripts::SET_PRIORITY, (id, priority)),
            Edit::Revive => row(&scripts::REVIVE, id),
            Edit::Postpone { by_ms } => {
                row(&scripts::POSTPONE, (id, by_ms, floor_millis(MAX_DELAY)))
            }
        };
        self.run_row(request, replies::read_edited)
    }

    fn status(&self, id: String) -> Answer<'_, Option<Status>> {
        self.run_row(row(&scripts::STATUS, id), replies::read_status)
    }

    fn counts(&self) -> Answer<'_, Counts> {
        let request = row(&scripts::COUNTS, NO_ARGUMENTS);
        self.run_row(alone(request), replies::read_counts)
    }

    fn list(&self, state: State, cursor: Option<String>, limit: usize) -> Answer<'_, Page> {
        Box::pin(async move {
            let cursor = cursor.as_deref().map(split_cursor).transpose()?;
            let request = row(&scripts::LIST, (state.name(), limit, cursor));
            self.run_row(alone(request), replies::read_page).await
        })
    }

    fn wake_ups(&self) -> watch::Receiver<()> {
        self.subscribe.notify_one();
        self.wake_ups.clone()
    }
}

impl LostClaims for RedisQueue {
    fn release(&self, token: u64) -> Answer<'_, ()> {
        Box::pin(async move {
            let mut cursor: Option<String> = None;
            loop {
                let arguments = (
                    &token.to_be_bytes()[..],
                    cursor.as_deref().map(split_cursor).transpose()?,
                );
                let request = for_heartbeat(alone(row(&scripts::RELEASE_CLAIM, arguments)));
                cursor = self.run_row(request, parse).await?;
                if cursor.is_none() {
                    return Ok(());
                }
            }
        })
    }
}

/// A cursor is the score and the member, in hex, of the last entry of a page.
fn split_cursor(cursor: &str) -> Result<(u64, &str), Error> {
    let is_hex = |member: &str| member.bytes().all(|digit| digit.is_ascii_hexdigit());
    let parts = cursor.split_once('.').filter(|(_, member)| is_hex(member));
    let parts = parts.and_then(|(score, member)| Some((score.parse().ok()?, member)));
    parts.ok_or_else(|| Kind::InvalidInput.error("bad cursor"))
}
