//! A schedule's *runs*: the occurrences that have become tasks. Each is known by its time.
//!
//! Their group keeps them from overlapping. To keep them from piling up, the schedule lists those that may be *open*,
//! meaning running or yet to start. The first open one is the *current* run, and `Missed` says how many may wait behind it.
//! The current run is never replaced, or a queue with a standing backlog would never get to one.
//!
//! A replaced run is withdrawn only after its replacement is stored, and is listed until it is seen to have gone. So a
//! crash in between loses no run, and the next occurrence finishes the work.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::schedule::Missed;
use crate::error::Error;
use crate::tasks::handle::Handle;
use crate::tasks::model::time::{When, floor_millis, is_set_back};
use crate::tasks::model::{Edit, Headers, NewTask, SCHEDULE_GROUP};
use crate::tasks::{OnDuplicate, State, Status};

/// The latest occurrence is missed if it is first noticed later than this.
const MISSED_AFTER_MS: u64 = 60_000;
/// Enough for the current run, a replaced one and the one that waits, so that one round trip is usual.
const FIRST_LOOK: usize = 4;
/// Each answer carries a payload, so a long list is looked at in parts.
const LATER_LOOKS: usize = 32;

#[derive(Default)]
pub(super) struct Runs {
    /// In the order in which they were added.
    pub times: Vec<u64>,
    /// How many of them a look found running.
    running: usize,
    /// When the last of those that a look found finished had ended.
    busy_until_ms: u64,
}

impl Runs {
    pub fn listed(times: Vec<u64>) -> Self {
        Self {
            times,
            ..Self::default()
        }
    }

    /// Forgets those that are no longer open. Runs start in order, so it stops at the first that waits.
    pub async fn look(
        &mut self,
        handle: &Handle,
        name: &str,
        may_overlap: bool,
        now_ms: u64,
    ) -> Result<(), Error> {
        let listed = std::mem::take(&mut self.times);
        let (mut unseen, mut most) = (&listed[..], FIRST_LOOK);
        while !unseen.is_empty() && self.times.len() < 2 {
            let (part, rest) = unseen.split_at(most.min(unseen.len()));
            let statuses = try_join_all(part.iter().map(|&ms| status(handle, id(name, ms))));
            for (status, &ms) in statuses.await?.into_iter().zip(part) {
                if let Some(status) = status {
                    self.note(ms, &status, may_overlap, now_ms);
                }
            }
            (unseen, most) = (rest, LATER_LOOKS);
        }
        self.times.extend(unseen);
        Ok(())
    }

    fn note(&mut self, ms: u64, status: &Status, may_overlap: bool, now_ms: u64) {
        match (status.state, status.ended) {
            // A snoozed run has yet to start too, or they would pile up.
            (State::Due | State::Waiting, _) if status.attempts == 0 => self.times.push(ms),
            _ if may_overlap => {}
            (State::Leased, _) => {
                self.times.push(ms);
                self.running += 1;
            }
            // After more attempts it may have spent the time waiting for a retry.
            (_, Some(ended)) if status.attempts == 1 => {
                let ended = ended.duration_since(std::time::UNIX_EPOCH);
                let ended_ms = floor_millis(ended.unwrap_or_default());
                if !is_set_back(ended_ms, now_ms) {
                    self.busy_until_ms = self.busy_until_ms.max(ended_ms);
                }
            }
            _ => {}
        }
    }

    /// Whether the latest occurrence is missed. A busy worker notices it only once the run before it has ended.
    pub fn is_missed(&self, ms: u64, now_ms: u64) -> bool {
        !self.times.is_empty() || ms < self.busy_until_ms || ms + MISSED_AFTER_MS < now_ms
    }

    /// The latest, if it has yet to start.
    pub fn unstarted(&self) -> Option<u64> {
        self.times[self.running..].last().copied()
    }

    /// Those that wait behind the current run, and that newer ones have replaced.
    pub fn replaced(&self, missed: Missed) -> &[u64] {
        let end = self.times.len().saturating_sub(missed.most_kept());
        self.times.get(1..end).unwrap_or_default()
    }
}

pub(super) fn id(name: &str, ms: u64) -> String {
    format!("{name}@{ms}")
}

pub(super) fn task(name: &str, ms: u64, payload: Arc<str>, may_overlap: bool) -> NewTask {
    NewTask {
        id: id(name, ms),
        payload,
        headers: Headers::default(),
        group: (!may_overlap).then(|| format!("{SCHEDULE_GROUP}{name}").into()),
        when: When::At(Duration::from_millis(ms)),
        priority: 0,
        version: 0,
        on_duplicate: OnDuplicate::KeepFirst,
    }
}

/// Drops those that have not started.
pub(super) async fn withdraw(handle: &Handle, ids: Vec<String>) -> Result<(), Error> {
    let withdraw = |id| async move {
        let edited = handle.store.edit(id, Edit::Withdraw).await;
        unless_damaged(edited.map(drop))
    };
    try_join_all(ids.into_iter().map(withdraw)).await.map(drop)
}

async fn status(handle: &Handle, id: String) -> Result<Option<Status>, Error> {
    unless_damaged(handle.store.status(id).await)
}

/// One run that cannot be read must not stop the schedules for good.
fn unless_damaged<T: Default>(result: Result<T, Error>) -> Result<T, Error> {
    match result {
        Err(error) if error.is_incompatible() => Ok(T::default()),
        result => result,
    }
}
