//! One queue's records, findable by id, by time and by rank. It knows none of the rules.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use hashbrown::HashTable;
use slab::Slab;

use super::groups::Groups;
use crate::id_hash::IdHash;
use crate::tasks::backend::backlogs::{MOST_PASSED, SAMPLE_SIZE};
use crate::tasks::model::time::is_set_back;
use crate::tasks::model::{Phase, Rank, Record};
use crate::tasks::{Counts, State};
use crate::wheel::{Key, NotYet, Wheel, WorkBudget};

/// Bounds the time that one step of a wheel spends on moving timers between its levels.
const STEP_BUDGET: WorkBudget = WorkBudget {
    max_moves: 2_048,
    ..WorkBudget::UNLIMITED
};

/// An index gives memory back each time that it has shrunk by this factor.
const SHRINK_FACTOR: usize = 8;
/// An index with room for no more than this many items keeps its memory.
const SMALL_CAPACITY: usize = 256;

pub(super) struct Item {
    pub id: Arc<str>,
    pub record: Record,
}

struct Node {
    item: Item,
    hash: IdHash,
    /// Of a waiting or leased record. A waiting job without one is in `due`.
    timer: Option<Key>,
    /// The index's revision when the record last changed, other than by a renewal.
    revision: u64,
}

/// An item's position, which is the same for as long as its id has a record.
pub(super) type Position = u32;

/// Where an item is in a [walk](Index::walk).
pub(super) type Place = (u64, Position);

#[derive(Default)]
pub(super) struct Index {
    /// A position is a `list` cursor, so nodes never move. Boxed, a gap between them costs little.
    nodes: Slab<Box<Node>>,
    /// The most items held since memory was last given back.
    peak_len: usize,
    ids: HashTable<(IdHash, Position)>,
    hasher: RandomState,
    /// Counts up with each change, so that a bulk call can tell what changed after it began.
    revision: u64,
    /// Due times.
    timers: Wheel<Position>,
    /// The ends of leases. Apart from `timers`, so that its first is the next task to fall due.
    expiries: Wheel<Position>,
    /// By `Ended::order_ms`, so the first are forgotten first and the last are listed first.
    done: BTreeSet<(u64, Position)>,
    dead: BTreeSet<(u64, Position)>,
    /// An ordered set serves as the heap, since any item may have to be taken out. An imported
    /// task can share its rank with one that was added here.
    due: BTreeSet<(Rank, Position)>,
    /// The same for the tasks that have a group. A claim finds those through `groups`.
    due_in_groups: BTreeSet<(Rank, Position)>,
    pub groups: Groups,
    /// No due time in those sets is later than this, so an earlier clock has been set back.
    latest_due_ms: u64,
    /// Likewise, no lease was granted or renewed later than this.
    latest_lease_ms: u64,
    /// Here `waiting` includes the due tasks.
    counts: Counts,
}

impl Index {
    pub fn hash(&self, id: &str) -> IdHash {
        IdHash::of(id, &self.hasher)
    }

    pub fn find(&self, id: &str, hash: IdHash) -> Option<Position> {
        let is_match = |&(other, position): &(IdHash, Position)| {
            other == hash && *self.get(position).id == *id
        };
        Some(self.ids.find(hash.widen(), is_match)?.1)
    }

    pub fn get(&self, position: Position) -> &Item {
        &self.nodes[position as usize].item
    }

    pub fn insert(&mut self, item: Item, hash: IdHash, now_ms: u64) {
        self.revision += 1;
        let position = self.nodes.insert(Box::new(Node {
            item,
            hash,
            timer: None,
            revision: self.revision,
        })) as Position;
        self.peak_len = self.peak_len.max(self.nodes.len());
        let rehash = |(hash, _): &(IdHash, Position)| hash.widen();
        self.ids
            .insert_unique(hash.widen(), (hash, position), rehash);
        self.link(position, now_ms);
    }

    pub fn replace(&mut self, position: Position, record: Option<Record>, now_ms: u64) {
        self.unlink(position);
        let Some(record) = record else {
            let hash = self.nodes.remove(position as usize).hash;
            if let Ok(found) = self.ids.find_entry(hash.widen(), |id| id.1 == position) {
                found.remove();
            }
            return self.shrink_if_sparse();
        };
        let node = &mut self.nodes[position as usize];
        if !record.is_renewal_of(&node.item.record) {
            self.revision += 1;
            node.revision = self.revision;
        }
        node.item.record = record;
        self.link(position, now_ms);
    }

    fn shrink_if_sparse(&mut self) {
        let len = self.nodes.len();
        if len > self.peak_len / SHRINK_FACTOR || self.nodes.capacity() <= SMALL_CAPACITY {
            return;
        }
        self.peak_len = len;
        self.nodes.shrink_to_fit();
        self.ids.shrink_to_fit(|(hash, _)| hash.widen());
        self.timers.compact();
        self.expiries.compact();
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// After the clock was set back, makes up to `limit` due items wait again. True if every item
    /// that is left in `due` is due.
    pub fn rewind(&mut self, now_ms: u64, limit: usize) -> bool {
        if self.latest_due_ms <= now_ms {
            return true;
        }
        let mut early = Vec::new();
        for priority in 0..=u8::MAX {
            let positions = self
                .due_from(priority, now_ms + 1)
                .into_iter()
                .flatten()
                .map(|(_, position)| position);
            early.extend(positions.take(limit - early.len()));
        }
        let is_finished = early.len() < limit;
        if is_finished {
            self.latest_due_ms = now_ms;
        }
        for position in early {
            self.reindex(position, now_ms);
        }
        is_finished
    }

    /// Up to `limit` leases that were granted or renewed before the clock was set back.
    pub fn leases_ahead_of(&mut self, now_ms: u64, limit: usize) -> Vec<Position> {
        if !is_set_back(self.latest_lease_ms, now_ms) {
            return Vec::new();
        }
        let is_ahead = |&position: &Position| matches!(&self.get(position).record.phase, Phase::Leased(lease) if is_set_back(lease.since_ms, now_ms));
        let leases = self.expiries.iter().map(|(.., &position)| position);
        let ahead = Vec::from_iter(leases.filter(is_ahead).take(limit));
        if ahead.is_empty() {
            self.latest_lease_ms = now_ms;
        }
        ahead
    }

    /// The due time and position of each due item of one priority, from `first_ms` on. Each of the two is in order.
    fn due_from(&self, priority: u8, first_ms: u64) -> [impl Iterator<Item = (u64, Position)>; 2] {
        let first = ((Reverse(priority), first_ms, 0), 0);
        let last = ((Reverse(priority), u64::MAX, u64::MAX), Position::MAX);
        let entry = |&((_, due_ms, _), position): &(Rank, Position)| (due_ms, position);
        [&self.due, &self.due_in_groups].map(|due| due.range(first..=last).map(entry))
    }

    /// Moves an unchanged record between `timers` and `due`, by what the time is now.
    pub fn reindex(&mut self, position: Position, now_ms: u64) {
        self.unlink(position);
        self.link(position, now_ms);
    }

    /// Counts the record, and enters it in the wheel or the map that its phase belongs to.
    fn link(&mut self, position: Position, now_ms: u64) {
        let node = &mut self.nodes[position as usize];
        let Record { job, phase, .. } = &node.item.record;
        *count_of(&mut self.counts, phase) += 1;
        node.timer = match phase {
            Phase::Waiting if job.due_ms <= now_ms => {
                match job.group {
                    None => self.due.insert((job.rank(), position)),
                    Some(_) => self.due_in_groups.insert((job.rank(), position)),
                };
                self.latest_due_ms = self.latest_due_ms.max(job.due_ms);
                None
            }
            Phase::Waiting => Some(self.timers.insert(job.due_ms, position)),
            Phase::Leased(lease) => {
                self.latest_lease_ms = self.latest_lease_ms.max(lease.since_ms);
                Some(self.expiries.insert(lease.until_ms, position))
            }
            Phase::Done(ended) => {
                self.done.insert((ended.order_ms(), position));
                None
            }
            Phase::Dead(ended) => {
                self.dead.insert((ended.order_ms(), position));
                None
            }
        };
        self.groups
            .insert(&node.item.record, node.timer.is_none(), position);
    }

    fn unlink(&mut self, position: Position) {
        let node = &self.nodes[position as usize];
        let Record { job, phase, .. } = &node.item.record;
        *count_of(&mut self.counts, phase) -= 1;
        self.groups
            .remove(&node.item.record, node.timer.is_none(), position);
        match (phase, &node.timer) {
            (Phase::Waiting, None) if job.group.is_some() => {
                self.due_in_groups.remove(&(job.rank(), position));
            }
            (Phase::Waiting, None) => _ = self.due.remove(&(job.rank(), position)),
            (Phase::Waiting, Some(key)) => _ = self.timers.remove(key),
            (Phase::Leased(_), Some(key)) => _ = self.expiries.remove(key),
            (Phase::Leased(_), None) => {}
            (Phase::Done(ended), _) => _ = self.done.remove(&(ended.order_ms(), position)),
            (Phase::Dead(ended), _) => _ = self.dead.remove(&(ended.order_ms(), position)),
        }
    }

    /// An item that has fallen due or whose lease has expired. The caller must reindex or
    /// replace it.
    pub fn next_timer(&mut self, now_ms: u64) -> Result<Position, NotYet> {
        let expiry = match self.expiries.step(now_ms, STEP_BUDGET) {
            Ok(expired) => return Ok(expired.value),
            Err(not_yet) => not_yet,
        };
        match (self.timers.step(now_ms, STEP_BUDGET), expiry) {
            (Ok(due), _) => Ok(due.value),
            (Err(NotYet::Until(due_ms)), NotYet::Until(expiry_ms)) => {
                Err(NotYet::Until(due_ms.min(expiry_ms)))
            }
            (Err(NotYet::Busy), _) | (_, NotYet::Busy) => Err(NotYet::Busy),
            (Err(NotYet::Empty), not_yet) | (Err(not_yet), NotYet::Empty) => Err(not_yet),
        }
    }

    /// A done or dead item whose time is up. The caller must replace it.
    pub fn next_to_forget(&self, now_ms: u64) -> Option<Position> {
        let firsts = [self.done.first(), self.dead.first()].into_iter().flatten();
        firsts
            .filter(|(ms, _)| *ms <= now_ms)
            .map(|&(_, position)| position)
            .next()
    }

    /// The groups of a sample of the due items.
    pub fn sample_due_groups(&self) -> impl Iterator<Item = &Arc<str>> {
        let stride = (self.due_in_groups.len().min(MOST_PASSED) / SAMPLE_SIZE).max(1);
        // By a hash, since groups that are added to in turn would fall in step with a fixed stride.
        let is_taken = move |position: Position| {
            (self.hasher.hash_one(position) as usize).is_multiple_of(stride)
        };
        let positions = self.due_in_groups.iter().map(|&(_, position)| position);
        let ends = (positions.clone().take(MOST_PASSED)).chain(positions.rev().take(MOST_PASSED));
        let sample = ends.filter(move |&position| is_taken(position));
        sample.filter_map(|position| self.get(position).record.job.group.as_ref())
    }

    /// The first due item that has no group, or the one that follows `after`.
    pub fn next_due(&self, after: Option<(Rank, Position)>) -> Option<(Rank, Position)> {
        match after {
            None => self.due.first().copied(),
            Some(after) => self.due.range((Excluded(after), Unbounded)).next().copied(),
        }
    }

    /// The earliest due time among the due items.
    pub fn oldest_due_ms(&self) -> Option<u64> {
        let sets = (0..=u8::MAX).flat_map(|priority| self.due_from(priority, 0));
        sets.filter_map(|mut due| Some(due.next()?.0)).min()
    }

    /// The earliest due time among the waiting items.
    pub fn next_due_ms(&self) -> Result<u64, NotYet> {
        let first = self.timers.first(STEP_BUDGET)?;
        self.timers.deadline(&first).ok_or(NotYet::Empty)
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn has_changed_since(&self, position: Position, revision: u64) -> bool {
        self.nodes[position as usize].revision > revision
    }

    pub fn counts(&self) -> Counts {
        let due = (self.due.len() + self.due_in_groups.len()) as u64;
        Counts {
            waiting: self.counts.waiting - due,
            due,
            ..self.counts
        }
    }

    /// From `from` on: every item that is in `state`, among others and among gaps, each with its place. The done and the dead
    /// come in the order in which they ended, or its reverse.
    pub fn walk(
        &self,
        state: State,
        from: Option<Place>,
        is_latest_first: bool,
    ) -> Box<dyn Iterator<Item = (Place, Option<&Item>)> + '_> {
        let ended = match state {
            State::Done => &self.done,
            State::Dead => &self.dead,
            _ => {
                let all = self.scan(from.map_or(0, |(_, position)| position as usize));
                return Box::new(all.map(|(position, item)| ((0, position as Position), item)));
            }
        };
        let item = |&place: &Place| (place, Some(self.get(place.1)));
        match is_latest_first {
            true => Box::new(
                ended
                    .range(..=from.unwrap_or((u64::MAX, Position::MAX)))
                    .rev()
                    .map(item),
            ),
            false => Box::new(ended.range(from.unwrap_or_default()..).map(item)),
        }
    }

    /// What is at each position from `first` on.
    pub fn scan(&self, first: usize) -> impl Iterator<Item = (usize, Option<&Item>)> {
        let item = |position| self.nodes.get(position).map(|node| &node.item);
        (first..self.nodes.capacity()).map(move |position| (position, item(position)))
    }
}

fn count_of<'a>(counts: &'a mut Counts, phase: &Phase) -> &'a mut u64 {
    match phase {
        Phase::Waiting => &mut counts.waiting,
        Phase::Leased(_) => &mut counts.leased,
        Phase::Done(_) => &mut counts.done,
        Phase::Dead(_) => &mut counts.dead,
    }
}
