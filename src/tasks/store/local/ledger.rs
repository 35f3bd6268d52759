//! One queue: runs its commands, and catches up with the clock in bounded steps.
//!
//! Nothing runs in the background. A command first lets time act on the records that it needs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::index::{Entry, Index, Place};
use super::record::{Job, Phase, Record};
use super::rules;
use crate::error::{Error, Kind};
use crate::tasks::store::command::{Claim, Command, NEVER, NewTask, Reply, Terms, floor_millis};
use crate::tasks::{Added, Page, State};
use crate::wheel::NotYet;

/// Records that one command may bring up to date: about 0.2 ms of work.
const CATCH_UP_STEP: usize = 512;
/// Places that one command may look at for a page.
const SCAN_STEP: usize = 16_384;
/// Ids forgotten for each task added. More than one, so that forgetting keeps up.
const FORGET_PER_ADD: usize = 2;
/// Ids forgotten by a claim that finds nothing to do.
const FORGET_WHEN_IDLE: usize = 64;

/// The circumstances of one command.
pub(super) struct Turn<'a> {
    /// Since 1970.
    pub now: Duration,
    pub granted: Option<Instant>,
    /// The last number given out, for arrivals, tokens and entries alike.
    pub last_number: &'a mut u64,
    pub on_change: &'a mut dyn FnMut(Change),
}

impl Turn<'_> {
    fn now_ms(&self) -> u64 {
        floor_millis(self.now)
    }

    fn next_number(&mut self) -> u64 {
        *self.last_number += 1;
        *self.last_number
    }
}

/// Enough to write a transition to a file, or to undo it.
#[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
pub(super) struct Change {
    pub id: Arc<str>,
    pub number: u64,
    pub before: Option<Record>,
    pub after: Option<Record>,
}

pub(super) struct Ledger {
    pub name: Arc<str>,
    index: Index,
    pub bell: watch::Sender<()>,
    /// The latest time until which a consumer may be asleep. Anything earlier rings the bell.
    horizon_ms: u64,
}

impl Ledger {
    pub fn new(name: Arc<str>) -> Self {
        Self {
            name,
            index: Index::default(),
            bell: watch::Sender::new(()),
            horizon_ms: 0,
        }
    }

    pub fn run(&mut self, command: Command, turn: &mut Turn<'_>) -> Result<Reply, Error> {
        let now = turn.now;
        Ok(match command {
            Command::Add(tasks, terms) => {
                self.forget(FORGET_PER_ADD * tasks.len(), turn);
                let add = |task| self.add(task, terms, turn);
                Reply::Added(tasks.into_iter().map(add).collect())
            }
            Command::Edit(id, edit) => {
                self.apply_to_id(&id, turn, |held| rules::edit(held, &id, edit, now))
            }
            Command::Claim(limit, terms) => {
                (self.claim(limit, terms, turn)).unwrap_or(Reply::Behind(command))
            }
            Command::Counts | Command::List { .. }
                if self.catch_up(turn).is_none() || !self.forget(CATCH_UP_STEP, turn) =>
            {
                Reply::Behind(command)
            }
            Command::Counts => Reply::Counts(self.index.counts()),
            Command::List {
                state,
                cursor,
                limit,
            } => Reply::Page(self.list(state, cursor.as_deref(), limit, turn.now_ms())?),
        })
    }

    fn add(&mut self, task: NewTask, terms: Terms, turn: &mut Turn<'_>) -> Added {
        let now = turn.now;
        let job = Job {
            payload: Some(task.payload),
            version: task.version,
            due_ms: task.when.due_ms(now),
            arrival: turn.next_number(),
            attempts: 0,
            priority: task.priority,
            fell_due: false,
            error: None,
        };
        let add = |held: &mut _| rules::add(held, job, task.on_duplicate, terms, now);
        self.apply_to_id(&task.id, turn, add)
    }

    /// `None` if it is still behind. The first task is known only once every due one is ranked.
    fn claim(&mut self, limit: usize, terms: Terms, turn: &mut Turn<'_>) -> Option<Reply> {
        let next_ms = self.catch_up(turn)?;
        let (now, now_ms) = (turn.now, turn.now_ms());
        let mut claims = Vec::new();
        while let Some(place) = self.index.first_due().filter(|_| claims.len() < limit) {
            let Entry { id, record, .. } = self.index.get(place);
            if record.job.due_ms > now_ms {
                // The clock was set back.
                self.index.refile(place, now_ms);
                return (!claims.is_empty()).then_some(Reply::Claimed(claims));
            }
            let (mut record, token) = (record.clone(), turn.next_number());
            rules::claim(&mut record, token, terms, now);
            claims.push(Claim {
                id: id.clone(),
                token,
                payload: record.job.payload.clone().unwrap_or_default(),
                version: record.job.version,
                priority: record.job.priority,
                attempt: record.job.attempts,
                due_ms: record.job.due_ms,
                granted: turn.granted,
            });
            self.put(place, Some(record), turn);
        }
        if !claims.is_empty() {
            return Some(Reply::Claimed(claims));
        }
        // Coming straight back ends a backlog soon, after which an idle queue writes nothing.
        let next_ms = match self.forget(FORGET_WHEN_IDLE, turn) {
            true => next_ms,
            false => now_ms + 1,
        };
        self.horizon_ms = self.horizon_ms.max(next_ms);
        Some(Reply::Idle(Duration::from_millis(next_ms) - now))
    }

    fn list(
        &self,
        state: State,
        cursor: Option<&str>,
        limit: usize,
        now_ms: u64,
    ) -> Result<Page, Error> {
        let first = cursor.map_or(Ok(0), str::parse);
        let first = first.map_err(|error| Kind::InvalidInput.because("bad cursor", error))?;
        let mut page = Page::default();
        for (place, entry) in self.index.scan(first) {
            if page.tasks.len() == limit || place - first == SCAN_STEP {
                page.next = Some(place.to_string());
                break;
            }
            let entry = entry.filter(|entry| entry.record.state(now_ms) == state);
            let status = entry.map(|entry| entry.record.status(&entry.id, now_ms));
            page.tasks.extend(status);
        }
        Ok(page)
    }

    /// Ranks what has fallen due and ends expired leases. Once there are none left, it returns
    /// when to look again.
    fn catch_up(&mut self, turn: &mut Turn<'_>) -> Option<u64> {
        for _ in 0..CATCH_UP_STEP {
            match self.index.next_ripe(turn.now_ms()) {
                Ok(place) if self.index.get(place).record.phase == Phase::Waiting => {
                    self.index.refile(place, turn.now_ms());
                }
                Ok(place) => self.apply(place, turn, |_| ()),
                Err(NotYet::Until(next_ms)) => return Some(next_ms),
                Err(NotYet::Empty) => return Some(NEVER),
                Err(NotYet::Busy) => break,
            }
        }
        None
    }

    /// Frees up to `limit` done records whose time is up. True if none is left.
    fn forget(&mut self, limit: usize, turn: &mut Turn<'_>) -> bool {
        for _ in 0..limit {
            match self.index.next_to_forget(turn.now_ms()) {
                Ok(place) => self.put(place, None, turn),
                Err(not_yet) => return not_yet != NotYet::Busy,
            }
        }
        false
    }

    fn apply_to_id<R>(
        &mut self,
        id: &str,
        turn: &mut Turn<'_>,
        rule: impl FnOnce(&mut Option<Record>) -> R,
    ) -> R {
        let hash = self.index.hash(id);
        if let Some(place) = self.index.find(id, hash) {
            return self.apply(place, turn, rule);
        }
        let mut held = None;
        let outcome = rule(&mut held);
        if let Some(record) = held {
            let (id, number) = (Arc::<str>::from(id), turn.next_number());
            (turn.on_change)(Change {
                id: id.clone(),
                number,
                before: None,
                after: Some(record.clone()),
            });
            self.ring_for(&record);
            let entry = Entry { id, number, record };
            self.index.insert(entry, hash, turn.now_ms());
        }
        outcome
    }

    fn apply<R>(
        &mut self,
        place: Place,
        turn: &mut Turn<'_>,
        rule: impl FnOnce(&mut Option<Record>) -> R,
    ) -> R {
        let Entry { id, record, .. } = self.index.get(place);
        let (queue, id) = (&*self.name, &**id);
        let mut held = Some(record.clone());
        if rules::lapse(&mut held, turn.now_ms()) {
            tracing::warn!(queue, id, "lease expired");
        }
        let outcome = rule(&mut held);
        if held.as_ref() != Some(record) {
            if held.as_ref().is_some_and(|new| new.phase == Phase::Dead) {
                tracing::warn!(queue, id, "task is dead");
            }
            self.put(place, held, turn);
        }
        outcome
    }

    fn put(&mut self, place: Place, after: Option<Record>, turn: &mut Turn<'_>) {
        if let Some(record) = &after {
            self.ring_for(record);
        }
        let Entry { id, number, .. } = self.index.get(place);
        let (id, number) = (id.clone(), *number);
        let before = Some(self.index.replace(place, after.clone(), turn.now_ms()));
        (turn.on_change)(Change {
            id,
            number,
            before,
            after,
        });
    }

    /// Sets an id's record outside any command: on loading, or to undo a change.
    #[cfg(feature = "sqlite")]
    pub fn restore(&mut self, id: Arc<str>, number: u64, record: Option<Record>) {
        if let Some(record) = &record {
            self.ring_for(record);
        }
        // At time 0 everything goes to the wheel, to be ranked in steps.
        let hash = self.index.hash(&id);
        match (self.index.find(&id, hash), record) {
            (Some(place), record) => drop(self.index.replace(place, record, 0)),
            (None, Some(record)) => self.index.insert(Entry { id, number, record }, hash, 0),
            (None, None) => {}
        }
    }

    fn ring_for(&mut self, record: &Record) {
        let wake_ms = match &record.phase {
            Phase::Waiting => record.job.due_ms,
            Phase::Leased(hold) => hold.until_ms,
            Phase::Done { .. } | Phase::Dead => NEVER,
        };
        if wake_ms < self.horizon_ms {
            self.horizon_ms = 0;
            self.bell.send_replace(());
        }
    }
}
