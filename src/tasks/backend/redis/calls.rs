//! The calls of a Redis queue: for each, its script, its arguments and how its result is read.

use tokio::sync::watch;

use super::packed::time;
use super::queue::{RedisQueue, if_near};
use super::replies::{self, parse, wrong_shape};
use super::requests::{
    NO_ARGUMENTS, add_rows, alone, claim_row, glance, import_rows, lease_row, row, schedule_query,
    schedule_writes, whole_queue,
};
use super::script_run::{MAX_RUN_TASKS, Request};
use super::scripts;
use crate::error::Error;
use crate::tasks::backend::server::{self, Lane};
use crate::tasks::backend::{
    Answer, Bulk, BulkStep, Claim, Claimed, Decodable, Exported, LeaseId, Listed, QueueChange,
    QueueInfo, QueueStore, Removed, SchedulePage, ScheduleQuery, ScheduleWrite, bad_cursor,
};
use crate::tasks::model::time::{MAX_DELAY, floor_millis};
use crate::tasks::model::{Cancelling, Edit, Edited, Ending, NewTask, Policy, Record};
use crate::tasks::{Added, Backlog, Counts, Filter, State, Stats, Status};

impl QueueStore for RedisQueue {
    fn add(&self, tasks: Vec<NewTask>, policy: Policy) -> Answer<'_, Vec<Added>> {
        Box::pin(async move {
            let mut outcomes = Vec::with_capacity(tasks.len());
            for run in tasks.chunks(MAX_RUN_TASKS) {
                for result in self.run(add_rows(run, policy.remember_ms)).await? {
                    outcomes.push(replies::read_added(result).map_err(|_| wrong_shape())?);
                }
            }
            Ok(outcomes)
        })
    }

    fn claim(&self, claim: Claim) -> Answer<'_, Claimed> {
        let send = move |claim: Claim, lane, receipt| {
            let token = claim.token;
            let read = move |value| match replies::read_claimed(value, token)? {
                Claimed::Nothing { wait } => Ok(Claimed::Nothing {
                    wait: if_near(wait),
                }),
                claimed => Ok(claimed),
            };
            self.run_row(claim_row(claim, lane, receipt), read)
        };
        Box::pin(server::claim(&self.queue, &self.queue.pace, claim, send))
    }

    fn release_claim(&self, token: u64) -> Answer<'_, ()> {
        Box::pin(async move {
            let mut cursor: Option<String> = None;
            loop {
                let arguments = (
                    &token.to_be_bytes()[..],
                    cursor.as_deref().map(split_cursor).transpose()?,
                );
                let request = alone(Lane::Work, row(&scripts::RELEASE_CLAIM, arguments));
                cursor = self.run_row(request, parse).await?;
                if cursor.is_none() {
                    return Ok(());
                }
            }
        })
    }

    fn holds(&self, lease: LeaseId) -> Answer<'_, bool> {
        self.run_row(lease_row(&scripts::HOLDS, &lease, NO_ARGUMENTS), parse)
    }

    fn renew(&self, lease: LeaseId, policy: Policy) -> Answer<'_, bool> {
        self.run_row(lease_row(&scripts::RENEW, &lease, policy.lease_ms), parse)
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
            Ending::Release => lease_row(&scripts::SNOOZE, &lease, (0, "same")),
        };
        self.run_row(request, parse)
    }

    fn cancel(&self, id: String, Decodable { known, .. }: Decodable) -> Answer<'_, Cancelling> {
        let payload = known.unwrap_or_default();
        let request = Request {
            bytes: payload.len(),
            ..row(&scripts::CANCEL, (id, &*payload))
        };
        self.run_row(request, |value| replies::read_cancel(value, payload))
    }

    fn remove(&self, id: String) -> Answer<'_, Option<Status>> {
        self.run_row(row(&scripts::REMOVE, id), replies::read_status)
    }

    fn remove_from_group(&self, group: String) -> Answer<'_, Removed> {
        let request = alone(Lane::Calls, row(&scripts::REMOVE_GROUP, group));
        self.run_row(request, replies::read_removed)
    }

    fn edit(&self, id: String, edit: Edit) -> Answer<'_, Edited> {
        let request = match edit {
            Edit::Reschedule(when) => row(&scripts::RESCHEDULE, (id, time(when))),
            Edit::SetPriority(priority) => row(&scripts::SET_PRIORITY, (id, priority)),
            Edit::Withdraw => row(&scripts::WITHDRAW, id),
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
        Box::pin(async { Ok(self.stats().await?.counts) })
    }

    fn list(
        &self,
        state: State,
        filter: Filter,
        cursor: Option<String>,
        limit: usize,
    ) -> Answer<'_, Listed> {
        Box::pin(async move {
            let cursor = cursor.as_deref().map(split_cursor).transpose()?;
            let request = row(
                &scripts::LIST,
                (state.name(), limit, texts(&filter), cursor),
            );
            self.run_row(whole_queue(request), replies::read_page).await
        })
    }

    fn backlogs(&self) -> Answer<'_, Vec<Backlog>> {
        self.run_row(
            whole_queue(row(&scripts::BACKLOGS, NO_ARGUMENTS)),
            replies::read_backlogs,
        )
    }

    fn stats(&self) -> Answer<'_, Stats> {
        self.run_row(glance(Lane::Slow, &scripts::STATS), replies::read_stats)
    }

    fn info(&self) -> Answer<'_, QueueInfo> {
        self.run_row(glance(Lane::Slow, &scripts::INFO), replies::read_info)
    }

    fn change(&self, change: QueueChange) -> Answer<'_, ()> {
        let (name, copy) = (change.name(), change.into_copy_mark());
        Box::pin(async move {
            self.run(whole_queue(row(&scripts::CHANGE, (name, copy))))
                .await?;
            // The script's announcement does not reach a user who may not subscribe.
            self.queue.alarm.ring();
            Ok(())
        })
    }

    fn bulk(&self, bulk: Bulk, cursor: Option<String>) -> Answer<'_, BulkStep> {
        let request = match (&bulk, bulk.selection()) {
            (Bulk::Clear { last_arrival }, _) => row(&scripts::CLEAR, (last_arrival, cursor)),
            (_, selection) => {
                let selection = selection.map(|(state, filter)| (state.name(), texts(filter)));
                let script = match bulk {
                    Bulk::Count(..) => &scripts::COUNT,
                    _ => &scripts::BULK,
                };
                row(script, (bulk.name(), selection, cursor))
            }
        };
        let step = self.run_row(whole_queue(request), replies::read_bulk_step);
        Box::pin(async { step.await?.ok_or_else(bad_cursor) })
    }

    fn export(&self, cursor: Option<String>) -> Answer<'_, Exported> {
        self.run_row(
            whole_queue(row(&scripts::EXPORT, cursor)),
            replies::read_exported,
        )
    }

    fn import(&self, records: Vec<(String, Record)>) -> Answer<'_, ()> {
        Box::pin(async move {
            for run in records.chunks(MAX_RUN_TASKS) {
                self.run(import_rows(run)).await?;
            }
            Ok(())
        })
    }

    fn read_schedules(&self, query: ScheduleQuery) -> Answer<'_, SchedulePage> {
        Box::pin(async move {
            loop {
                let (page, lost) = self
                    .run_row(schedule_query(&query), replies::read_schedules)
                    .await?;
                if lost.is_empty() || matches!(query, ScheduleQuery::Named(_)) {
                    return Ok(page);
                }
                // Left in the indexes, such a name would be due for ever.
                let drop_name = |name: String| {
                    tracing::warn!(
                        queue = self.queue.name,
                        schedule = name,
                        "a schedule was lost from Redis"
                    );
                    ScheduleWrite {
                        name,
                        expected: None,
                        new: None,
                        tasks: Vec::new(),
                        as_of_ms: 0,
                        is_allowed_when_full: true,
                    }
                };
                let writes = Vec::from_iter(lost.into_iter().map(drop_name));
                self.run(schedule_writes(&writes, 0)).await?;
            }
        })
    }

    fn write_schedules(&self, writes: Vec<ScheduleWrite>, policy: Policy) -> Answer<'_, Vec<bool>> {
        self.run_row(schedule_writes(&writes, policy.remember_ms), parse)
    }

    fn wake_ups(&self) -> watch::Receiver<()> {
        self.queue.wake_ups()
    }

    fn keeps_watch(&self) -> bool {
        true
    }
}

fn texts(filter: &Filter) -> (&str, &str, &str) {
    filter.texts().map(Option::unwrap_or_default).into()
}

/// A cursor is the score and the member, in hex, of the last entry of a page.
fn split_cursor(cursor: &str) -> Result<(i64, &str), Error> {
    let is_hex = |member: &str| member.bytes().all(|digit| digit.is_ascii_hexdigit());
    let parts = cursor.split_once('.').filter(|(_, member)| is_hex(member));
    let parts = parts.and_then(|(score, member)| Some((score.parse().ok()?, member)));
    parts.ok_or_else(bad_cursor)
}
