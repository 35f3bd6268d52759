//! One queue's groups: each one's tasks in its own order, and the groups by turn and by alarm. `model::group` has the rules.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::index::Position;
use crate::tasks::model::{Group, GroupPolicy, Members, Phase, Rank, Record};

/// A group's place in the queue's order.
pub(super) type Turn = (Rank, Arc<str>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Leased,
    /// With its due time and arrival, and then its priority.
    Kept(u64, u64, u8),
    Due(Rank),
    /// It is not yet due, or it has ended.
    Other,
}

#[derive(Default)]
struct Stored {
    members: BTreeSet<(Standing, Position)>,
    group: Group,
}

/// The queue's timers move a task once it is due, and that counts as a change. So every alarm is for now.
#[derive(Default)]
pub(super) struct Groups {
    by_name: BTreeMap<Arc<str>, Stored>,
    alarms: BTreeSet<Arc<str>>,
    reopenings: BTreeSet<(u64, Arc<str>)>,
    turns: BTreeSet<Turn>,
}

fn standing(Record { job, phase, .. }: &Record, is_due: bool) -> Standing {
    match phase {
        Phase::Leased(_) => Standing::Leased,
        Phase::Waiting if job.keeps_turn => Standing::Kept(job.due_ms, job.arrival, job.priority),
        Phase::Waiting if is_due => Standing::Due(job.rank()),
        _ => Standing::Other,
    }
}

impl Groups {
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn insert(&mut self, record: &Record, is_due: bool, position: Position) {
        if let Some(name) = &record.job.group {
            let stored = self.by_name.entry(name.clone()).or_default();
            let standing = standing(record, is_due);
            stored.members.insert((standing, position));
            if matches!(standing, Standing::Kept(..) | Standing::Due(_)) {
                self.alarms.insert(name.clone());
            }
        }
    }

    pub fn remove(&mut self, record: &Record, is_due: bool, position: Position) {
        if let Some(name) = &record.job.group
            && let Some(stored) = self.by_name.get_mut(name)
        {
            let standing = standing(record, is_due);
            stored.members.remove(&(standing, position));
            if stored.members.is_empty() && stored.group == Group::default() {
                self.by_name.remove(name);
                self.alarms.remove(name);
            } else if standing != Standing::Other {
                self.alarms.insert(name.clone());
            }
        }
    }

    pub fn members(&self, name: &str) -> impl Iterator<Item = Position> {
        let members = self
            .by_name
            .get(name)
            .into_iter()
            .flat_map(|stored| &stored.members);
        members.map(|&(_, position)| position)
    }

    pub fn count_due(&self, name: &str, now_ms: u64) -> u64 {
        let is_due = |&&(standing, _): &&(Standing, Position)| match standing {
            Standing::Kept(due_ms, ..) => due_ms <= now_ms,
            standing => matches!(standing, Standing::Due(_)),
        };
        let count = |stored: &Stored| {
            stored
                .members
                .range(..(Standing::Other, 0))
                .filter(is_due)
                .count()
        };
        self.by_name.get(name).map_or(0, count) as u64
    }

    /// A group that must be looked at before a claim.
    pub fn next_alarm(&self, policy: GroupPolicy, now_ms: u64) -> Option<Arc<str>> {
        let has_reopened = self.reopenings.first().filter(|(ms, _)| *ms <= now_ms);
        let latest_ms = policy.latest_reopening_ms(now_ms).unwrap_or(u64::MAX);
        let is_ahead = self.reopenings.last().filter(|(ms, _)| *ms > latest_ms);
        (self
            .alarms
            .first()
            .or(has_reopened.or(is_ahead).map(|(_, name)| name)))
        .cloned()
    }

    pub fn next_reopening_ms(&self) -> Option<u64> {
        self.reopenings.first().map(|(ms, _)| *ms)
    }

    pub fn next_turn(&self, after: Option<&Turn>) -> Option<&Turn> {
        self.turns
            .range((after.map_or(Unbounded, Excluded), Unbounded))
            .next()
    }

    /// Applies `first`, and then looks at the group. Gives its turn, and the task that may start.
    pub fn look(
        &mut self,
        name: &Arc<str>,
        first: impl FnOnce(&mut Group),
        policy: GroupPolicy,
        now_ms: u64,
        stamp: u64,
    ) -> Option<(Rank, Position)> {
        self.alarms.remove(name);
        let (Stored { members, group }, policy) = (self.by_name.get_mut(name)?, policy.of(name));
        group
            .turn
            .map(|turn| self.turns.remove(&(turn, name.clone())));
        group
            .reopens_ms
            .map(|ms| self.reopenings.remove(&(ms, name.clone())));
        first(group);
        let next = group.look(summarize(members, policy, now_ms), policy, now_ms, stamp);
        self.turns
            .extend(group.turn.map(|turn| (turn, name.clone())));
        self.reopenings
            .extend(group.reopens_ms.map(|ms| (ms, name.clone())));
        let next = group.turn.zip(next);
        if members.is_empty() && *group == Group::default() {
            self.by_name.remove(name);
        }
        next
    }
}

fn summarize(
    members: &BTreeSet<(Standing, Position)>,
    policy: GroupPolicy,
    now_ms: u64,
) -> Members<Position> {
    let [first_kept, first_due] = [
        Standing::Kept(0, 0, 0),
        Standing::Due((Reverse(u8::MAX), 0, 0)),
    ]
    .map(|start| (start, 0));
    let most = policy.concurrency as usize;
    let rank_if_due = |&(standing, position): &(Standing, Position)| match standing {
        Standing::Kept(due_ms, arrival, priority) if due_ms <= now_ms => {
            Some(((Reverse(priority), due_ms, arrival), position))
        }
        Standing::Due(rank) => Some((rank, position)),
        _ => None,
    };
    Members {
        leased: members.range(..first_kept).take(most).count() as u32,
        kept: members.range(first_kept..first_due).take(most).count() as u32,
        first_kept: members
            .range(first_kept..first_due)
            .next()
            .and_then(rank_if_due),
        first_due: members.range(first_due..).next().and_then(rank_if_due),
        next_due_ms: None,
    }
}
