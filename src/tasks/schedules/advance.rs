//! Turns the due occurrences of a queue's schedules into tasks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::definition::Definition;
use super::occurrences;
use super::rewind::rewind_all;
use super::schedule::END_MS;
use crate::error::Error;
use crate::tasks::OnDuplicate;
use crate::tasks::backend::next_token;
use crate::tasks::backend::{
    MAX_CALL_BYTES, MAX_SCHEDULE_TASKS, ScheduleQuery, ScheduleWrite, StoredSchedule,
};
use crate::tasks::handle::Handle;
use crate::tasks::model::time::{When, floor_millis, is_set_back};
use crate::tasks::model::{Headers, NewTask};
use crate::tasks::observe::metrics::{self, Counted};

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
        let (mut batch, mut has_more, mut is_behind) = (Batch::default(), page.has_more, false);
        for stored in page.schedules {
            if stored.next_ms > began_ms || batch.is_full() {
                has_more = stored.next_ms <= began_ms;
                break;
            }
            match batch.advance(&handle.name, &stored, now_ms) {
                Ok(next_ms) => is_behind |= next_ms <= began_ms,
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
        batch.commit(handle).await?;
        if !has_more && !is_behind {
            break;
        }
    }
    if let Some(&latest) = unknown.last() {
        progress.raise_floor(latest, PASS_OVER_UNKNOWN, clock);
    }
    Ok(())
}

/// The writes of one call to the store.
#[derive(Default)]
pub(super) struct Batch {
    pub writes: Vec<ScheduleWrite>,
    tasks: usize,
    bytes: usize,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.tasks >= MAX_SCHEDULE_TASKS || self.bytes >= MAX_CALL_BYTES
    }

    /// Adds a write for as many due occurrences as there is room for, and gives the time of the next.
    /// It fails if this build cannot work them out.
    pub fn advance(
        &mut self,
        queue: &str,
        stored: &StoredSchedule,
        now_ms: u64,
    ) -> Result<u64, Error> {
        let mut definition = Definition::decode(&stored.definition)?;
        let schedule = definition.schedule()?;
        let payload = Arc::<str>::from(definition.payload.as_str());
        let room = (MAX_CALL_BYTES.saturating_sub(self.bytes) / payload.len().max(1)).max(1);
        let mut from_ms = (schedule.rule).time_to_run(stored.next_ms, definition.utc_offset_s);
        // It was rewound, and the clock has come back to what has run already.
        if let Some(last_ms) = stored.last_ms.filter(|ms| (from_ms..=now_ms).contains(ms)) {
            from_ms = schedule.rule.first_from(last_ms + 1).unwrap_or(END_MS);
        }
        let most = room.min(MAX_SCHEDULE_TASKS - self.tasks);
        let due = occurrences::due(&schedule, from_ms, now_ms, most);
        if due.has_dropped {
            let (schedule, from_ms) = (&stored.name, stored.next_ms);
            tracing::warn!(queue, schedule, from_ms, "missed occurrences will not run");
        }
        let utc_offset_s = schedule.rule.utc_offset_s(due.next_ms);
        let encoded = match utc_offset_s == definition.utc_offset_s {
            true => stored.definition.clone(),
            false => {
                definition.utc_offset_s = utc_offset_s;
                definition.encode()
            }
        };
        self.tasks += due.times.len();
        self.bytes += due.times.len() * payload.len() + stored.definition.len();
        self.writes.push(ScheduleWrite {
            tasks: Vec::from_iter(
                due.times
                    .iter()
                    .map(|&ms| occurrence(&stored.name, ms, &payload)),
            ),
            ..ScheduleWrite::over(
                stored,
                Some(StoredSchedule {
                    revision: next_token(),
                    next_ms: due.next_ms,
                    last_ms: due.times.last().copied().or(stored.last_ms),
                    definition: encoded,
                    ..stored.clone()
                }),
                now_ms,
            )
        });
        Ok(due.next_ms)
    }

    /// False if a write was refused because someone else had changed its schedule first.
    pub async fn commit(self, handle: &Handle) -> Result<bool, Error> {
        if self.writes.is_empty() {
            return Ok(true);
        }
        let ids =
            |write: &ScheduleWrite| Vec::from_iter(write.tasks.iter().map(|task| task.id.clone()));
        let ids = Vec::from_iter(self.writes.iter().map(ids));
        let accepted = handle
            .store
            .write_schedules(self.writes, handle.policy)
            .await?;
        for (ids, _) in ids
            .iter()
            .zip(&accepted)
            .filter(|(_, is_accepted)| **is_accepted)
        {
            metrics::count(&handle.name, Counted::Added, ids.len());
            for id in ids {
                tracing::debug!(queue = handle.name, id, "occurrence added");
            }
        }
        Ok(!accepted.contains(&false))
    }
}

pub(super) fn occurrence(name: &str, due_ms: u64, payload: &Arc<str>) -> NewTask {
    NewTask {
        id: format!("{name}@{due_ms}"),
        payload: payload.clone(),
        headers: Headers::default(),
        group: None,
        when: When::At(Duration::from_millis(due_ms)),
        priority: 0,
        version: 0,
        on_duplicate: OnDuplicate::KeepFirst,
    }
}

#[cfg(all(test, feature = "cron"))]
mod tests {
    use super::*;

    const MINUTE_MS: u64 = 60_000;

    /// The times at which a schedule in UTC runs until noon, as HHMM. Its next occurrence was stored for
    /// `stored` by rules that gave the zone an offset of `offset_h`.
    fn runs(expression: &str, stored: u64, offset_h: i32) -> Vec<u64> {
        let offset_s = offset_h * 3600;
        let mut schedule = StoredSchedule {
            name: "job".to_owned(),
            revision: 1,
            next_ms: (stored / 100 * 60 + stored % 100) * MINUTE_MS,
            last_ms: None,
            definition: format!(
                r#"{{"cron":"{expression}","zone":"UTC","utc_offset_s":{offset_s},"version":0,"missed":"skip","payload":"0"}}"#
            )
            .into(),
        };
        let mut runs = Vec::new();
        for minute in 0..12 * 60 {
            if schedule.next_ms <= minute * MINUTE_MS {
                let mut batch = Batch::default();
                batch
                    .advance("jobs", &schedule, minute * MINUTE_MS)
                    .unwrap();
                let write = batch.writes.remove(0);
                for task in &write.tasks {
                    assert_eq!(task.id, format!("job@{}", minute * MINUTE_MS));
                    runs.push(minute / 60 * 100 + minute % 60);
                }
                schedule = write.new.unwrap();
            }
        }
        runs
    }

    #[test]
    fn an_occurrence_that_new_zone_rules_put_later_runs_once_at_its_new_time() {
        assert_eq!(runs("0 9 * * *", 800, 1), [900]);
        assert_eq!(runs("0 9,10 * * *", 900, 1), [1000]);
        assert_eq!(runs("0 */2 * * *", 900, 1), [1000]);
    }

    #[test]
    fn an_occurrence_that_new_zone_rules_put_earlier_runs_at_its_old_time() {
        assert_eq!(runs("0 9 * * *", 1000, -1), [1000]);
        assert_eq!(runs("0 9,11 * * *", 1000, -1), [1000, 1100]);
        assert_eq!(runs("0,30 9,11 * * *", 1030, -1), [1030, 1100, 1130]);
    }

    #[test]
    fn new_zone_rules_leave_no_gap_in_a_schedule_that_follows_the_clock() {
        assert_eq!(runs("*/30 * * * *", 1030, 1), [1030, 1100, 1130]);
    }
}
