//! Which task is next: the limits of a group, and the turns that groups take.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Queued, Reference};

/// The group options of a seed.
#[derive(Debug, Clone, Copy, Default)]
pub struct GroupRules {
    pub concurrency: usize,
    pub is_ordered: bool,
    /// Claims, and their window.
    pub rate_limit: Option<(usize, u64)>,
}

/// What a group's tasks do not show.
#[derive(Default)]
pub(super) struct Group {
    /// It has had a turn, and no claim has found it idle since.
    is_served: bool,
    /// When a served group joined the back of the queue: the time, and a number among the arrivals.
    rejoined: Option<(u64, u64)>,
    claim_times: Vec<u64>,
}

/// A task that may start. The least is next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    priority: Reverse<u8>,
    since: u64,
    arrival: u64,
    group: Option<String>,
    id: String,
    has_rejoined: bool,
}

impl Candidate {
    /// A real clock does not tell the test at which millisecond of a claim a group rejoined.
    fn is_surely_before(&self, other: &Self, start: u64) -> bool {
        let is_known = self.priority != other.priority
            || self.since < start
            || !(self.has_rejoined || other.has_rejoined);
        is_known && self < other
    }
}

fn rank(task: &Queued) -> (Reverse<u8>, u64, u64) {
    (Reverse(task.job.priority), task.job.due, task.arrival)
}

impl Reference {
    /// The group's waiting and due tasks. A successor is not yet one.
    fn queued_in(&self, group: Option<&str>) -> Vec<(&String, &Queued)> {
        let free = (self.entries.iter()).filter(|(_, entry)| entry.running.is_none());
        let queued = free.filter_map(|(id, entry)| Some((id, entry.queued.as_ref()?)));
        Vec::from_iter(queued.filter(|(_, task)| task.job.group.as_deref() == group))
    }

    fn running_in(&self, group: &str) -> usize {
        let running = self.entries.values().flat_map(|entry| &entry.running);
        let groups = running.map(|running| running.task.job.group.as_deref());
        groups.filter(|&name| name == Some(group)).count()
    }

    fn has_due(&self, group: &str) -> bool {
        let queued = self.queued_in(Some(group));
        queued.iter().any(|(_, task)| task.job.due <= self.now)
    }

    fn is_at_rate_limit(&self, group: &str) -> bool {
        self.rules.rate_limit.is_some_and(|(most, window)| {
            let times = self.groups[group].claim_times.iter();
            times.filter(|&time| time + window > self.now).count() >= most
        })
    }

    /// The task of the group that may start, as far as its concurrency goes.
    fn next_in(&self, group: &str) -> Option<(&String, &Queued)> {
        let free = self.rules.concurrency - self.running_in(group);
        let (kept, mut allowed): (Vec<_>, Vec<_>) =
            (self.queued_in(Some(group)).into_iter()).partition(|(_, task)| task.keeps_turn);
        if kept.len() >= free {
            allowed.clear();
        }
        // Those that have started go on in the order of their due times.
        allowed.extend((kept.into_iter()).min_by_key(|(_, task)| (task.job.due, task.arrival)));
        allowed.retain(|(_, task)| free > 0 && task.job.due <= self.now);
        allowed.into_iter().min_by_key(|(_, task)| rank(task))
    }

    /// Sends each served group that can go on behind all that is due, unless it stands there already.
    fn line_up(&mut self) {
        self.arrivals += 1;
        for name in Vec::from_iter(self.groups.keys().cloned()) {
            let queued = self.queued_in(Some(&name));
            let has_started =
                self.running_in(&name) > 0 || queued.iter().any(|(_, task)| task.keeps_turn);
            let is_busy = has_started || self.has_due(&name);
            let can_go_on = self.next_in(&name).is_some() && !self.is_at_rate_limit(&name);
            let group = self.groups.get_mut(&name).unwrap();
            group.is_served &= is_busy;
            let place = group.rejoined.unwrap_or((self.now, self.arrivals));
            group.rejoined = (group.is_served && can_go_on).then_some(place);
        }
    }

    fn candidates(&self) -> Vec<Candidate> {
        let mut tasks = self.queued_in(None);
        tasks.retain(|(_, task)| task.job.due <= self.now);
        let open = (self.groups.keys()).filter(|name| !self.is_at_rate_limit(name));
        tasks.extend(open.filter_map(|name| self.next_in(name)));
        let candidates = tasks.into_iter().map(|(id, task)| {
            let group = task.job.group.clone();
            let rejoined = group.as_ref().and_then(|name| self.groups[name].rejoined);
            let (since, arrival) = rejoined.unwrap_or((task.job.due, task.arrival));
            Candidate {
                priority: Reverse(task.job.priority),
                since,
                arrival,
                group,
                id: id.clone(),
                has_rejoined: rejoined.is_some(),
            }
        });
        Vec::from_iter(BTreeSet::from_iter(candidates))
    }

    /// The id that a claim must take. Where a real clock leaves a choice, that is `taken` if the rules allow it.
    pub(super) fn choose(&mut self, taken: Option<&str>) -> Option<String> {
        if self.is_paused {
            let is_held = !self.candidates().is_empty();
            self.reached.extend(is_held.then_some("held by a pause"));
            return None;
        }
        self.line_up();
        self.note_waits();
        let all = self.candidates();
        let is_possible = |it: &&Candidate| {
            (self.real_since)
                .is_some_and(|start| !all.iter().any(|other| other.is_surely_before(it, start)))
        };
        let taken = all.iter().find(|it| Some(&*it.id) == taken);
        let first = taken.filter(is_possible).or(all.first())?;
        for other in all.iter().filter(|other| other.id != first.id) {
            let task = |it: &Candidate| rank(self.entries[&it.id].queued.as_ref().unwrap());
            let branch = if task(other) < task(first) {
                "decided by turns"
            } else if (other.priority, other.since) == (first.priority, first.since) {
                "decided by arrival"
            } else {
                continue;
            };
            self.reached.insert(branch);
        }
        Some(first.id.clone())
    }

    fn note_waits(&mut self) {
        let is_held = |name: &String| self.next_in(name).is_some() && self.is_at_rate_limit(name);
        if self.groups.keys().any(is_held) {
            self.reached.insert("held by a group's rate limit");
        }
        for name in self.blocked_groups() {
            self.reached.insert(match self.running_in(&name) {
                0 => "held by a kept turn",
                _ => "held by a full group",
            });
        }
    }

    /// A task of the group has just been leased.
    pub(super) fn serve(&mut self, name: &str) {
        let group = self.groups.get_mut(name).unwrap();
        (group.is_served, group.rejoined) = (true, None);
        group.claim_times.push(self.now);
        self.line_up();
    }

    /// Those in which a due task waits for another task.
    pub fn blocked_groups(&self) -> Vec<String> {
        let is_blocked = |name: &&String| self.has_due(name) && self.next_in(name).is_none();
        self.groups.keys().filter(is_blocked).cloned().collect()
    }

    /// The ids that block a group.
    pub fn holders(&self) -> Vec<&str> {
        let blocked = self.blocked_groups();
        let holders = self.entries.iter().filter(|(_, entry)| {
            let running = entry.running.as_ref().map(|running| &running.task);
            let task = running.or(entry.queued.as_ref().filter(|task| task.keeps_turn));
            let group = task.and_then(|task| task.job.group.as_ref());
            group.is_some_and(|group| blocked.contains(group))
        });
        holders.map(|(id, _)| id.as_str()).collect()
    }

    pub fn can_go_on(&self, group: &str) -> bool {
        self.next_in(group).is_some()
    }

    /// When each claim that still counts against a rate limit stops counting.
    pub(super) fn reopenings(&self) -> impl Iterator<Item = u64> {
        let window = self.rules.rate_limit.map_or(0, |(_, window)| window);
        let times = self.groups.values().flat_map(|group| &group.claim_times);
        (times.map(move |time| time + window)).filter(|&time| time > self.now)
    }
}
