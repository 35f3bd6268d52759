//! Groups: which of a group's tasks may start, and where the group stands among the queue's other work.
//!
//! A task in a group never stands in the queue's own order. It waits in its group's, and the group has one *turn* in
//! the queue's order while one of its tasks may start. So a blocked group's backlog costs a claim nothing.
//!
//! A change to a task only sets its group's *alarm*. The next claim then *looks* at the group, which works the turn out
//! afresh from the tasks. Nothing is counted up or down, so a group cannot stay blocked once its holder has gone.
//!
//! A claim that no pause, schedule or rate limit has stopped does this:
//!
//! 1. It looks at every group whose alarm has come, all with one new stamp. That takes a store on a server many round trips, so
//!    there it goes on once 4,096 groups have turns, and leaves the rest to the next claims.
//! 2. It takes what is first among the turns and the due tasks that have no group. Equal turns go by the groups' names.
//! 3. If that is a turn, it looks again. If the turn stands, it leases the task, notes that with [`Group::serve`], and
//!    looks once more, with a new stamp. It goes on from 2.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::record::{Phase, Rank, Record};
use super::time::{CLOCK_SLACK_MS, ceil_millis};

/// The runs of a schedule are the group with this in front of its name. No user's group may start with it.
pub const SCHEDULE_GROUP: &str = "\u{ffff}schedule:";

/// A task's group as users see it.
pub fn users_group(group: &Option<Arc<str>>) -> Option<&str> {
    group
        .as_deref()
        .filter(|group| !group.starts_with(SCHEDULE_GROUP))
}

/// The part of a handle's `Options` that concerns groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GroupPolicy {
    pub concurrency: u32,
    pub is_ordered: bool,
    /// The most claims in a window, and its length in milliseconds.
    pub rate_limit: Option<(u32, u64)>,
}

impl GroupPolicy {
    pub const DEFAULT: Self = Self {
        concurrency: 1,
        is_ordered: false,
        rate_limit: None,
    };

    /// A schedule's runs take no notice of the options.
    pub fn of(self, group: &str) -> Self {
        match group.starts_with(SCHEDULE_GROUP) {
            true => Self::DEFAULT,
            false => self,
        }
    }

    /// No rate limit reopens later than this, unless the clock has been set back. A claim looks at such a group too.
    pub fn latest_reopening_ms(self, now_ms: u64) -> Option<u64> {
        self.rate_limit
            .map(|(_, window_ms)| now_ms + window_ms + CLOCK_SLACK_MS)
    }
}

/// What a look needs to know of a group's tasks. `P` is how the store finds one again.
pub struct Members<P> {
    /// These two need not be counted beyond the concurrency.
    pub leased: u32,
    /// The waiting tasks that [keep their turn](super::Job::keeps_turn).
    pub kept: u32,
    /// The first of those by due time and arrival, if it is due.
    pub first_kept: Option<(Rank, P)>,
    /// The first of the other due tasks, by rank.
    pub first_due: Option<(Rank, P)>,
    /// The earliest due time that has yet to come.
    pub next_due_ms: Option<u64>,
}

/// What a store keeps of a group beside its tasks. It keeps nothing if this is the default.
#[derive(Default, Clone, PartialEq, Eq)]
pub struct Group {
    /// It has had a turn, and has had a task due or started ever since.
    pub is_served: bool,
    pub turn: Option<Rank>,
    /// When to look at it next, for its tasks' sake.
    pub alarm_ms: Option<u64>,
    /// The same for its rate limit: when that reopens, or when its record can go.
    pub reopens_ms: Option<u64>,
    /// When each claim that was made under a rate limit stops counting, in order.
    pub counted_until_ms: VecDeque<u64>,
}

impl Group {
    /// Works out the turn and the alarms, and gives the task that may start. `stamp` is above every arrival so far.
    pub fn look<P>(
        &mut self,
        members: Members<P>,
        policy: GroupPolicy,
        now_ms: u64,
        stamp: u64,
    ) -> Option<P> {
        let is_open = self.check_rate(policy, now_ms);
        let holders = members.leased + members.kept;
        self.is_served &= holders > 0 || members.first_due.is_some();
        self.alarm_ms = members.next_due_ms;
        let candidates = [
            members
                .first_kept
                .filter(|_| members.leased < policy.concurrency),
            members.first_due.filter(|_| holders < policy.concurrency),
        ];
        let next =
            (candidates.into_iter().flatten().filter(|_| is_open)).min_by_key(|(rank, _)| *rank);
        self.turn = next
            .as_ref()
            .map(|&(rank @ (priority, ..), _)| match self.turn {
                _ if !self.is_served => rank,
                Some((_, ms, arrival)) => (priority, ms, arrival),
                // Behind all that is due already.
                None => (priority, now_ms, stamp),
            });
        next.map(|(_, task)| task)
    }

    /// One of its tasks has been claimed.
    pub fn serve(&mut self, policy: GroupPolicy, now: Duration) {
        (self.is_served, self.turn) = (true, None);
        if let Some((_, window_ms)) = policy.rate_limit {
            let until_ms = ceil_millis(now) + window_ms;
            let place = self.counted_until_ms.partition_point(|&ms| ms <= until_ms);
            self.counted_until_ms.insert(place, until_ms);
        }
    }

    /// Whether the rate limit allows a claim.
    fn check_rate(&mut self, policy: GroupPolicy, now_ms: u64) -> bool {
        let counted = &mut self.counted_until_ms;
        counted.drain(..counted.partition_point(|&ms| ms <= now_ms));
        let Some((count, window_ms)) = policy.rate_limit else {
            self.reopens_ms = counted.back().copied();
            return true;
        };
        if counted.back().copied() > policy.latest_reopening_ms(now_ms) {
            // The clock has been set back, so those claims count as made now.
            (counted.iter_mut()).for_each(|ms| *ms = (now_ms + window_ms).min(*ms));
        }
        let blocking = counted.len().checked_sub(count as usize);
        self.reopens_ms = blocking
            .map(|place| counted[place])
            .or(counted.back().copied());
        blocking.is_none()
    }
}

/// The alarms that a change to one id sets: each group's name, and the time by which it must be looked at.
pub fn alarms<'a>(
    before: Option<&'a Record>,
    after: Option<&'a Record>,
) -> impl Iterator<Item = (&'a str, u64)> {
    // A claim sees to its own group, and a renewal changes nothing.
    let is_leased = after.is_some_and(|record| matches!(record.phase, Phase::Leased(_)));
    let group = |record: &'a Record| {
        record
            .job
            .group
            .as_deref()
            .filter(|_| !is_leased && record.ended().is_none())
    };
    let left = before.and_then(group);
    let joined = after.and_then(|record| Some((group(record)?, record.job.due_ms)));
    let joined = joined.filter(|&(group, _)| Some(group) != left);
    left.map(|group| (group, 0)).into_iter().chain(joined)
}
