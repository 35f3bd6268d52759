//! A change to one schedule, from reading it to storing it together with its new runs.

use std::sync::Arc;
use std::time::Duration;

use super::definition::Definition;
use super::occurrences;
use super::runs::{self, Runs};
use super::schedule::{END_MS, Missed, Rule};
use crate::error::Error;
use crate::tasks::backend::{
    MAX_CALL_BYTES, MAX_SCHEDULE_TASKS, ScheduleWrite, StoredSchedule, next_token,
};
use crate::tasks::handle::Handle;
use crate::tasks::model::NewTask;
use crate::tasks::model::time::{When, is_set_back};
use crate::tasks::observe::metrics::{self, Counted};

pub(super) struct Draft {
    pub name: String,
    /// The runs and the pause are taken out of it, so that they outlast its replacement.
    pub definition: Definition,
    /// The first occurrence that has not been dealt with, even during a pause.
    pub next_ms: u64,
    pub last_ms: Option<u64>,
    pub is_paused: bool,
    pub runs: Runs,
    /// The store's time when it was read.
    pub now_ms: u64,
    revision: Option<u64>,
    tasks: Vec<NewTask>,
    replaced: Vec<u64>,
}

/// What one call to the store can still take.
pub(super) struct Room {
    tasks: usize,
    bytes: usize,
}

impl Room {
    pub fn of_one_call() -> Self {
        Self {
            tasks: MAX_SCHEDULE_TASKS,
            bytes: MAX_CALL_BYTES,
        }
    }

    pub fn is_used_up(&self) -> bool {
        self.tasks == 0 || self.bytes == 0
    }
}

impl Draft {
    /// For a name that has no schedule.
    pub fn new(name: &str, definition: Definition, now_ms: u64) -> Self {
        Self {
            name: name.to_owned(),
            definition,
            next_ms: END_MS,
            last_ms: None,
            is_paused: false,
            runs: Runs::default(),
            now_ms,
            revision: None,
            tasks: Vec::new(),
            replaced: Vec::new(),
        }
    }

    pub fn of(stored: &StoredSchedule, now_ms: u64) -> Result<Self, Error> {
        let mut definition = Definition::decode(&stored.definition)?;
        let paused_next_ms = definition.paused_next_ms.take();
        let mut times = std::mem::take(&mut definition.runs);
        if times.is_empty() {
            times.extend(stored.last_ms);
        }
        Ok(Self {
            next_ms: paused_next_ms.unwrap_or(stored.next_ms),
            last_ms: stored.last_ms,
            is_paused: paused_next_ms.is_some(),
            runs: Runs::listed(times),
            revision: Some(stored.revision),
            ..Self::new(&stored.name, definition, now_ms)
        })
    }

    pub fn is_due(&self) -> bool {
        !self.is_paused && self.next_ms <= self.now_ms
    }

    pub fn set_next(&mut self, rule: &Rule, next_ms: u64) {
        self.next_ms = next_ms;
        self.definition.utc_offset_s = rule.utc_offset_s(next_ms);
    }

    /// It must come before any run is added.
    pub async fn look_at_runs(&mut self, handle: &Handle) -> Result<(), Error> {
        let may_overlap = self.definition.overlap;
        (self.runs.look(handle, &self.name, may_overlap, self.now_ms)).await
    }

    /// Deals with as many due occurrences as there is room for, and at least one.
    pub fn advance(&mut self, queue: &str, rule: &Rule, room: &mut Room) {
        let mut from_ms = rule.time_to_run(self.next_ms, self.definition.utc_offset_s);
        // It was rewound, and the clock has come back to what has run already.
        if let Some(last_ms) = (self.last_ms).filter(|ms| (from_ms..=self.now_ms).contains(ms)) {
            from_ms = rule.first_from(last_ms + 1).unwrap_or(END_MS);
        }
        let bytes = self.definition.payload.len().max(1);
        let most = (room.bytes / bytes).min(room.tasks).max(1);
        let kept = self.definition.missed.most_kept();
        let due = occurrences::due(rule, from_ms..=self.now_ms, kept, most);
        self.admit(queue, &due.times, due.has_dropped);
        self.set_next(rule, due.next_ms);
        room.tasks = room.tasks.saturating_sub(self.tasks.len());
        room.bytes = (room.bytes).saturating_sub((self.tasks.len() + 1) * bytes);
    }

    /// Makes runs of these due occurrences, as `Missed` says. `has_dropped` tells of others that will not run.
    pub fn admit(&mut self, queue: &str, times: &[u64], mut has_dropped: bool) {
        let missed = self.definition.missed;
        let payload = Arc::<str>::from(self.definition.payload.as_str());
        for &ms in times {
            if missed == Missed::Skip && self.runs.is_missed(ms, self.now_ms) {
                has_dropped = true;
            } else {
                self.add_run(ms, payload.clone());
                self.last_ms = Some(ms);
            }
        }
        if !self.tasks.is_empty() {
            self.replaced = self.runs.replaced(missed).to_vec();
        }
        let dropped_from_ms = has_dropped.then_some(self.next_ms);
        if let Some(from_ms) = self.replaced.first().copied().or(dropped_from_ms) {
            let schedule = &self.name;
            tracing::warn!(queue, schedule, from_ms, "missed occurrences will not run");
        }
    }

    /// Adds a run that is no occurrence, and gives its time. `latest_ms` is that of the run before it.
    pub fn add_extra_run(&mut self, latest_ms: Option<u64>) -> u64 {
        let latest_ms = latest_ms.filter(|&ms| !is_set_back(ms, self.now_ms));
        let ms = self.now_ms.max(latest_ms.map_or(0, |ms| ms + 1));
        self.add_run(ms, self.definition.payload.as_str().into());
        // Otherwise the overdue occurrences would count as having run.
        if self.next_ms > self.now_ms {
            self.last_ms = Some(ms);
        }
        ms
    }

    fn add_run(&mut self, ms: u64, payload: Arc<str>) {
        if !self.runs.times.contains(&ms) {
            self.runs.times.push(ms);
        }
        self.tasks.push(NewTask {
            when: When::At(Duration::from_millis(ms.min(self.now_ms))),
            ..runs::task(&self.name, ms, payload, self.definition.overlap)
        });
    }

    fn into_write(mut self) -> ScheduleWrite {
        if self.runs.times != self.last_ms.as_slice() {
            self.definition.runs = self.runs.times;
        }
        self.definition.paused_next_ms = self.is_paused.then_some(self.next_ms);
        ScheduleWrite {
            new: Some(StoredSchedule {
                name: self.name.clone(),
                revision: next_token(),
                // So no claim stops for a paused schedule.
                next_ms: if self.is_paused { END_MS } else { self.next_ms },
                last_ms: self.last_ms,
                definition: self.definition.encode(),
            }),
            name: self.name,
            expected: self.revision,
            tasks: self.tasks,
            as_of_ms: self.now_ms,
            is_allowed_when_full: false,
        }
    }

    /// Stores a change that a user asked for. False if someone else had changed the schedule first.
    pub async fn commit(self, handle: &Handle) -> Result<bool, Error> {
        // The schedule may be what filled the store, and the deploy that changes it must be able to start.
        let is_allowed_when_full = self.revision.is_some();
        write(handle, vec![self], is_allowed_when_full).await
    }
}

/// Stores them in one call, but for those that someone else has changed first.
pub(super) async fn commit_all(handle: &Handle, drafts: Vec<Draft>) -> Result<(), Error> {
    if !drafts.is_empty() {
        write(handle, drafts, false).await?;
    }
    Ok(())
}

async fn write(
    handle: &Handle,
    drafts: Vec<Draft>,
    is_allowed_when_full: bool,
) -> Result<bool, Error> {
    let (mut writes, mut effects) = (Vec::new(), Vec::new());
    for draft in drafts {
        let added = Vec::from_iter(draft.tasks.iter().map(|task| task.id.clone()));
        let replaced = Vec::from_iter(draft.replaced.iter().map(|&ms| runs::id(&draft.name, ms)));
        effects.push((added, replaced));
        writes.push(ScheduleWrite {
            is_allowed_when_full,
            ..draft.into_write()
        });
    }
    let accepted = handle.store.write_schedules(writes, handle.policy).await?;
    let mut withdrawn = Vec::new();
    for ((added, replaced), &is_accepted) in effects.into_iter().zip(&accepted) {
        if is_accepted {
            metrics::count(&handle.name, Counted::Added, added.len());
            for id in added {
                tracing::debug!(queue = handle.name, id, "occurrence added");
            }
            withdrawn.extend(replaced);
        }
    }
    runs::withdraw(handle, withdrawn).await?;
    Ok(!accepted.contains(&false))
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
                let mut draft = Draft::of(&schedule, minute * MINUTE_MS).unwrap();
                let rule = draft.definition.rule().unwrap();
                // The earlier runs have ended.
                draft.runs = Runs::default();
                draft.advance("jobs", &rule, &mut Room::of_one_call());
                let write = draft.into_write();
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
