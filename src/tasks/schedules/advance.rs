//! Turns the due occurrences of a queue's schedules into tasks.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::draft::{Draft, Room, commit_all};
use super::rewind::rewind_all;
use super::schedule::{END_MS, Rule};
use crate::error::Error;
use crate::tasks::backend::{ScheduleQuery, StoredSchedule};
use crate::tasks::handle::Handle;
use crate::tasks::model::time::{floor_millis, is_set_back};

/// How long to pass over the schedules that this build cannot run. It is under the minute after which
/// an occurrence is missed, in case one that it can run is passed over with them.
const PASS_OVER_UNKNOWN: Duration = Duration::from_secs(30);
/// How long to pass over all schedules after a failure, such as a full store that must still be drained.
const PASS_OVER_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A failure is only logged, since it must not keep the queue's other tasks from being claimed.
pub async fn advance_or_warn(handle: &Handle) {
    let (progress, clock) = (&handle.schedules, &handle.shared.background);
    let result = advance(handle).await;
    let was_failing = progress.is_failing.swap(result.is_err(), Relaxed);
    if let Err(error) = result {
        if !was_failing && !error.is_closed() {
            tracing::warn!(queue = handle.name, %error, "could not advance the schedules");
        }
        progress.raise_floor(END_MS, PASS_OVER_AFTER_FAILURE, clock);
    }
}

/// Deals with all that is due when it begins. What falls due meanwhile is left, so that it ends.
async fn advance(handle: &Handle) -> Result<(), Error> {
    let (progress, clock) = (&handle.schedules, &handle.shared.background);
    let (after_ms, mut unknown, mut began_ms) = (progress.floor_ms(clock), Vec::new(), None);
    loop {
        // The schedules that were advanced have left the front, and the unknown ones have not.
        let query = ScheduleQuery::Due {
            after_ms,
            skip: unknown.len(),
        };
        let page = handle.store.read_schedules(query).await?;
        let now_ms = floor_millis(page.now);
        if began_ms.is_none() && is_set_back(page.written_ms, now_ms) && !rewind_all(handle).await?
        {
            let until_ms = floor_millis(page.now + PASS_OVER_UNKNOWN);
            progress.raise_floor(until_ms, PASS_OVER_UNKNOWN, clock);
        }
        let began_ms = *began_ms.get_or_insert(now_ms);
        let due = (page.schedules).partition_point(|stored| stored.next_ms <= began_ms);
        let mut has_more = page.has_more && due == page.schedules.len();
        let due = &page.schedules[..due];
        // All at once, so that the looks at their runs share round trips.
        let prepared = try_join_all(due.iter().map(|stored| prepare(handle, stored, now_ms)));
        let (mut drafts, mut room) = (Vec::new(), Room::of_one_call());
        for (prepared, stored) in prepared.await?.into_iter().zip(due) {
            if room.is_used_up() {
                has_more = true;
                break;
            }
            match prepared {
                Ok((mut draft, rule)) => {
                    draft.advance(&handle.name, &rule, &mut room);
                    has_more |= draft.next_ms <= began_ms;
                    drafts.push(draft);
                }
                Err(error) => {
                    if !progress.has_warned_of_unknown.swap(true, Relaxed) {
                        let (queue, schedule) = (&handle.name, &stored.name);
                        tracing::warn!(queue, schedule, %error, "leaving a schedule to other instances");
                    }
                    unknown.push(stored.next_ms);
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        commit_all(handle, drafts).await?;
        if !has_more {
            break;
        }
    }
    if let Some(&latest) = unknown.last() {
        progress.raise_floor(latest, PASS_OVER_UNKNOWN, clock);
    }
    Ok(())
}

/// The inner error says why this build cannot work out the schedule's occurrences.
async fn prepare(
    handle: &Handle,
    stored: &StoredSchedule,
    now_ms: u64,
) -> Result<Result<(Draft, Rule), Error>, Error> {
    tokio::task::coop::consume_budget().await;
    let mut prepared = Draft::of(stored, now_ms)
        .and_then(|draft| draft.definition.rule().map(|rule| (draft, rule)));
    if let Ok((draft, _)) = &mut prepared {
        draft.look_at_runs(handle).await?;
    }
    Ok(prepared)
}
