//! One queue's records, findable by id, by time and by rank. It knows none of the rules.

use std::collections::BTreeMap;
use std::hash::RandomState;
use std::sync::Arc;

use hashbrown::HashTable;
use slab::Slab;

use super::record::{Phase, Rank, Record};
use crate::id_hash::IdHash;
use crate::tasks::Counts;
use crate::tasks::store::command::NEVER;
use crate::wheel::{Key, NotYet, Pace, Wheel};

const PACE: Pace = Pace {
    moves: 2_048,
    ..Pace::UNLIMITED
};

pub(super) struct Entry {
    pub id: Arc<str>,
    /// Names the id in a durable store for as long as it has a record.
    pub number: u64,
    pub record: Record,
}

struct Slot {
    entry: Entry,
    hash: IdHash,
    /// In `retention` if it is done, otherwise in `timers`. A waiting job without one is in `due`.
    timer: Option<Key>,
}

/// An entry's place, which is the same for as long as its id has a record.
pub(super) type Place = u32;

#[derive(Default)]
pub(super) struct Index {
    slots: Slab<Slot>,
    ids: HashTable<(IdHash, Place)>,
    hasher: RandomState,
    /// Due times and lease expiries.
    timers: Wheel<Place>,
    /// Apart from `timers`, so that a backlog of ids to forget never delays a claim.
    retention: Wheel<Place>,
    /// An ordered map serves as the heap, since any entry may have to be taken out.
    due: BTreeMap<Rank, Place>,
    /// Its `waiting` includes the due.
    counts: Counts,
}

impl Index {
    pub fn hash(&self, id: &str) -> IdHash {
        IdHash::of(id, &self.hasher)
    }

    pub fn find(&self, id: &str, hash: IdHash) -> Option<Place> {
        let is_match =
            |&(other, place): &(IdHash, Place)| other == hash && *self.get(place).id == *id;
        Some(self.ids.find(hash.widen(), is_match)?.1)
    }

    pub fn get(&self, place: Place) -> &Entry {
        &self.slots[place as usize].entry
    }

    pub fn insert(&mut self, entry: Entry, hash: IdHash, now_ms: u64) {
        let timer = None;
        let place = self.slots.insert(Slot { entry, hash, timer }) as Place;
        let rehash = |(hash, _): &(IdHash, Place)| hash.widen();
        self.ids.insert_unique(hash.widen(), (hash, place), rehash);
        self.file(place, now_ms);
    }

    /// Returns the record that was there.
    pub fn replace(&mut self, place: Place, record: Option<Record>, now_ms: u64) -> Record {
        self.unfile(place);
        let Some(record) = record else {
            let Slot { entry, hash, .. } = self.slots.remove(place as usize);
            if let Ok(link) = self.ids.find_entry(hash.widen(), |link| link.1 == place) {
                link.remove();
            }
            return entry.record;
        };
        let old = std::mem::replace(&mut self.slots[place as usize].entry.record, record);
        self.file(place, now_ms);
        old
    }

    /// Files an unchanged record again, by what the time is now.
    pub fn refile(&mut self, place: Place, now_ms: u64) {
        self.unfile(place);
        self.file(place, now_ms);
    }

    fn file(&mut self, place: Place, now_ms: u64) {
        let slot = &mut self.slots[place as usize];
        let Record { job, phase, .. } = &slot.entry.record;
        *count_of(&mut self.counts, phase) += 1;
        slot.timer = match phase {
            Phase::Waiting if job.due_ms <= now_ms => {
                self.due.insert(job.rank(), place);
                None
            }
            Phase::Waiting => Some(self.timers.insert(job.due_ms, place)),
            Phase::Leased(hold) => Some(self.timers.insert(hold.until_ms, place)),
            Phase::Done { forget_ms: NEVER } | Phase::Dead => None,
            Phase::Done { forget_ms } => Some(self.retention.insert(*forget_ms, place)),
        };
    }

    fn unfile(&mut self, place: Place) {
        let slot = &self.slots[place as usize];
        let Record { job, phase, .. } = &slot.entry.record;
        *count_of(&mut self.counts, phase) -= 1;
        match (phase, &slot.timer) {
            (Phase::Done { .. }, Some(key)) => self.retention.remove(key),
            (_, Some(key)) => self.timers.remove(key),
            (Phase::Waiting, None) => self.due.remove(&job.rank()),
            (_, None) => None,
        };
    }

    /// An entry that has fallen due or whose lease has expired. The caller must file it again.
    pub fn next_ripe(&mut self, now_ms: u64) -> Result<Place, NotYet> {
        Ok(self.timers.step(now_ms, PACE)?.value)
    }

    /// A done entry whose time is up. The caller must take it out.
    pub fn next_to_forget(&mut self, now_ms: u64) -> Result<Place, NotYet> {
        Ok(self.retention.step(now_ms, PACE)?.value)
    }

    pub fn first_due(&self) -> Option<Place> {
        self.due.first_key_value().map(|(_, &place)| place)
    }

    pub fn counts(&self) -> Counts {
        let due = self.due.len() as u64;
        Counts {
            waiting: self.counts.waiting - due,
            due,
            ..self.counts
        }
    }

    /// What is at each place from `first` on.
    pub fn scan(&self, first: usize) -> impl Iterator<Item = (usize, Option<&Entry>)> {
        let entry = |place| self.slots.get(place).map(|slot| &slot.entry);
        (first..self.slots.capacity()).map(move |place| (place, entry(place)))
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
