//! The calls of a Redis queue: for each, its script, its arguments and how its result is read.

use std::sync::Arc;

use redis::{Cmd, ToRedisArgs, Value};
use tokio::sync::{Notify, watch};

use super::replies::{self, Parsed, STATES, parse, wrong_shape};
use super::script_run::{Call, Request, Response, Results};
use super::scripts::{self, Script};
use crate::Cancel;
use crate::client::mailbox::Mailbox;
use crate::error::{Error, Kind};
use crate::tasks::backend::{Answer, Claimed, LeaseId, MAX_CALL_TASKS, QueueStore};
use crate::tasks::model::time::When;
use crate::tasks::model::{Edit, Ending, NewTask, Policy};
use crate::tasks::{Added, Counts, OnDuplicate, Page, State, Status};

/// For ever, as a length that a Lua number can add to the time exactly.
const FOR_EVER_MS: u64 = 1 << 52;

pub(super) struct RedisQueue {
    pub mailbox: Mailbox<Call>,
    pub wake_ups: watch::Receiver<()>,
    /// Tells the subscriber that the queue has a consumer.
    pub subscribe: Arc<Notify>,
}

/// A request of one row, about one task.
fn row(script: &'static Script, row: impl ToRedisArgs) -> Request {
    let mut arguments = Cmd::new();
    arguments.arg(row);
    Request {
        script,
        arguments,
        rows: 1,
        tasks: 1,
        bytes: 0,
    }
}

/// A request that has a run of its script to itself.
fn alone(request: Request) -> Request {
    Request {
        tasks: MAX_CALL_TASKS,
        ..request
    }
}

impl RedisQueue {
    /// Gives a result for each row. Each try has a time limit of its own, so a long catch-up with
    /// the clock is not mistaken for an outage.
    async fn run(&self, mut request: Request) -> Result<Results, Error> {
        loop {
            let call = |responder| Call { request, responder };
            match self.mailbox.call(call).await? {
                Response::Results(results) => return Ok(results),
                Response::NotReached(again) => request = again,
            }
        }
    }

    fn run_row<T>(
        &self,
        request: Request,
        read: impl FnOnce(Value) -> Parsed<T> + Send + 'static,
    ) -> Answer<'_, T> {
        Box::pin(async move {
            let result = self
                .run(request)
                .await?
                .values
                .pop()
                .ok_or_else(wrong_shape)?;
            read(result).map_err(|_| wrong_shape())
        })
    }
}

impl QueueStore for RedisQueue {
    fn add(&self, tasks: Vec<NewTask>, policy: Policy) -> Answer<'_, Vec<Added>> {
        let mut arguments = Cmd::new();
        for task in &tasks {
            let rule = match task.on_duplicate {
                OnDuplicate::KeepFirst => "first",
                OnDuplicate::Replace => "replace",
                OnDuplicate::KeepBest => "best",
            };
            arguments.arg((&task.id, &*task.payload, time(task.when), task.priority));
            arguments.arg((task.version >> 32, task.version as u32));
            arguments.arg((rule, retention(policy)));
        }
        let request = Request {
            script: &scripts::ADD,
            arguments,
            rows: tasks.len(),
            tasks: tasks.len(),
            bytes: tasks.iter().map(|task| task.payload.len()).sum(),
        };
        Box::pin(async move {
            let outcomes = self.run(request).await?.values.into_iter();
            let outcomes: Parsed<_> = outcomes.map(replies::read_added).collect();
            outcomes.map_err(|_| wrong_shape())
        })
    }

    fn claim(&self, limit: usize, policy: Policy) -> Answer<'_, Claimed> {
        let arguments = (
            limit,
            policy.lease_ms,
            policy.max_attempts,
            retention(policy),
        );
        let request = Request {
            tasks: limit,
            ..row(&scripts::CLAIM, arguments)
        };
        Box::pin(async move {
            let mut results = self.run(request).await?;
            let result = results.values.pop().ok_or_else(wrong_shape)?;
            replies::read_claimed(result, results.received).map_err(|_| wrong_shape())
        })
    }

    fn renew(&self, lease: LeaseId, policy: Policy) -> Answer<'_, bool> {
        let arguments = (&*lease.task, lease.token, policy.lease_ms);
        self.run_row(row(&scripts::RENEW, arguments), parse)
    }

    fn end_lease(&self, lease: LeaseId, ending: Ending) -> Answer<'_, bool> {
        let lease = (&*lease.task, lease.token);
        let request = match ending {
            Ending::Ack => row(&scripts::ACK, lease),
            Ending::Bury { reason } => row(&scripts::BURY, (lease, reason)),
            Ending::Retry { when, error } => {
                let error = (error.is_some(), error.unwrap_or_default());
                row(&scripts::RETRY, (lease, time(when), error))
            }
        };
        self.run_row(request, parse)
    }

    fn cancel(&self, id: String) -> Answer<'_, Cancel<Arc<str>>> {
        self.run_row(row(&scripts::CANCEL, id), replies::read_cancel)
    }

    fn remove(&self, id: String) -> Answer<'_, Option<Status>> {
        self.run_row(row(&scripts::REMOVE, id), replies::read_status)
    }

    fn edit(&self, id: String, edit: Edit) -> Answer<'_, bool> {
        let request = match edit {
            Edit::Reschedule(when) => row(&scripts::RESCHEDULE, (id, time(when))),
            Edit::SetPriority(priority) => row(&scripts::SET_PRIORITY, (id, priority)),
            Edit::Revive => row(&scripts::REVIVE, id),
        };
        self.run_row(request, parse)
    }

    fn status(&self, id: String) -> Answer<'_, Option<Status>> {
        self.run_row(row(&scripts::STATUS, id), replies::read_status)
    }

    fn counts(&self) -> Answer<'_, Counts> {
        let request = row(&scripts::COUNTS, None::<u8>);
        self.run_row(alone(request), replies::read_counts)
    }

    fn list(&self, state: State, cursor: Option<String>, limit: usize) -> Answer<'_, Page> {
        Box::pin(async move {
            let cursor = cursor.as_deref().map(split_cursor).transpose()?;
            let state = STATES.iter().find(|known| known.0 == state);
            let request = row(&scripts::LIST, (state.map(|known| known.1), limit, cursor));
            self.run_row(alone(request), replies::read_page).await
        })
    }

    fn wake_ups(&self) -> watch::Receiver<()> {
        self.subscribe.notify_one();
        self.wake_ups.clone()
    }
}

/// A cursor is the score and the member, in hex, of the last entry of a page.
fn split_cursor(cursor: &str) -> Result<(u64, &str), Error> {
    let is_hex = |member: &str| member.bytes().all(|digit| digit.is_ascii_hexdigit());
    let parts = cursor.split_once('.').filter(|(_, member)| is_hex(member));
    let parts = parts.and_then(|(score, member)| Some((score.parse().ok()?, member)));
    parts.ok_or_else(|| Kind::InvalidInput.error("bad cursor"))
}

/// Microseconds, the unit of the server's clock, rounded up so that nothing is early.
fn time(when: When) -> (&'static str, u64) {
    let (kind, time) = match when {
        When::After(delay) => ("after", delay),
        When::At(time) => ("at", time),
    };
    (kind, time.as_nanos().div_ceil(1_000) as u64)
}

fn retention(policy: Policy) -> u64 {
    policy.remember_ms.min(FOR_EVER_MS)
}
