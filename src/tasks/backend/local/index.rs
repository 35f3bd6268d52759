//! One queue's records, findable by id, by time and by rank. It knows none of the rules.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::RandomState;
use std::sync::Arc;

use hashbrown::HashTable;
use slab::Slab;

use crate::id_hash::IdHash;
use crate::tasks::Counts;
use crate::tasks::model::time::NEVER;
use crate::tasks::model::{Phase, Rank, Record};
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
    /// The key of the id's rows in a file, for as long as it has a record.
    pub number: u64,
    pub record: Record,
}

struct Node {
    item: Item,
    hash: IdHash,
    /// In `retention` if it is done, otherwise in `timers`. A waiting job without one is in `due`.
    timer: Option<Key>,
}

/// An item's position, which is the same for as long as its id has a record.
pub(super) type Position = u32;

#[derive(Default)]
pub(super) struct Index {
    /// A position is a `list` cursor, so nodes never move. Boxed, a gap between them costs little.
    nodes: Slab<Box<Node>>,
    /// The most items held since memory was last given back.
    peak_len: usize,
    ids: HashTable<(IdHash, Position)>,
    hasher: RandomState,
    /// Due times and lease expiries.
    timers: Wheel<Position>,
    /// Apart from `timers`, so that a backlog of ids to forget never delays a claim.
    retention: Wheel<Position>,
    /// An ordered map serves as the heap, since any item may have to be taken out.
    due: BTreeMap<Rank, Position>,
    /// No due time in `due` is later than this, so an earlier clock has been set back.
    latest_due_ms: u64,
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
        let timer = None;
        let position = self.nodes.insert(Box::new(Node { item, hash, timer })) as Position;
        self.peak_len = self.peak_len.max(self.nodes.len());
        let rehash = |(hash, _): &(IdHash, Position)| hash.widen();
        self.ids
            .insert_unique(hash.widen(), (hash, position), rehash);
        self.link(position, now_ms);
    }

    /// Returns the record that was there.
    pub fn replace(&mut self, position: Position, record: Option<Record>, now_ms: u64) -> Record {
        self.unlink(position);
        let Some(record) = record else {
            let Node { item, hash, .. } = *self.nodes.remove(position as usize);
            if let Ok(found) = self.ids.find_entry(hash.widen(), |id| id.1 == position) {
                found.remove();
            }
            self.shrink_if_sparse();
            return item.record;
        };
        let old = std::mem::replace(&mut self.nodes[position as usize].item.record, record);
        self.link(position, now_ms);
        old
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
        self.retention.compact();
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
        for priority in (0..=u8::MAX).map(Reverse) {
            let ranks = (priority, now_ms + 1, 0)..=(priority, u64::MAX, u64::MAX);
            let positions = self.due.range(ranks).map(|(_, &position)| position);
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
                self.due.insert(job.rank(), position);
                self.latest_due_ms = self.latest_due_ms.max(job.due_ms);
                None
            }
            Phase::Waiting => Some(self.timers.insert(job.due_ms, position)),
            Phase::Leased(lease) => Some(self.timers.insert(lease.until_ms, position)),
            Phase::Done { forget_ms: NEVER } | Phase::Dead => None,
            Phase::Done { forget_ms } => Some(self.retention.insert(*forget_ms, position)),
        };
    }

    fn unlink(&mut self, position: Position) {
        let node = &self.nodes[position as usize];
        let Record { job, phase, .. } = &node.item.record;
        *count_of(&mut self.counts, phase) -= 1;
        match (phase, &node.timer) {
            (Phase::Done { .. }, Some(key)) => self.retention.remove(key),
            (_, Some(key)) => self.timers.remove(key),
            (Phase::Waiting, None) => self.due.remove(&job.rank()),
            (_, None) => None,
        };
    }

    /// An item that has fallen due or whose lease has expired. The caller must reindex or
    /// replace it.
    pub fn next_timer(&mut self, now_ms: u64) -> Result<Position, NotYet> {
        Ok(self.timers.step(now_ms, STEP_BUDGET)?.value)
    }

    /// A done item whose time is up. The caller must take it out.
    pub fn next_to_forget(&mut self, now_ms: u64) -> Result<Position, NotYet> {
        Ok(self.retention.step(now_ms, STEP_BUDGET)?.value)
    }

    pub fn first_due(&self) -> Option<Position> {
        self.due.first_key_value().map(|(_, &position)| position)
    }

    pub fn counts(&self) -> Counts {
        let due = self.due.len() as u64;
        Counts {
            waiting: self.counts.waiting - due,
            due,
            ..self.counts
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
        Phase::Done { .. } => &mut counts.done,
        Phase::Dead => &mut counts.dead,
    }
}
