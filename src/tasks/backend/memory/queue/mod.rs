//! One queue: applies the model's rules to its records, and catches up with the clock in
//! bounded steps.
//!
//! Nothing runs in the background. A call first lets time act on the records that it needs.

mod bulk;
mod claim;
mod claim_log;
mod inspection;
mod listing;
mod schedules;

use tokio::sync::watch;

use super::context::Context;
use super::index::{Index, Item, Place, Position};
use crate::tasks::Added;
use crate::tasks::backend::Listing;
use crate::tasks::model::time::NEVER;
use crate::tasks::model::{Entry, NewTask, Phase, Policy, Record, alarms};
use crate::wheel::NotYet;
use claim_log::ClaimLog;
use schedules::Schedules;

/// Records that one step may bring up to date: about 0.2 ms of work.
const CATCH_UP_STEP: usize = 512;
/// Positions that one step may look at, for a page or a bulk call.
const SCAN_STEP: usize = 16_384;
/// Done ids forgotten for each task added. More than one, so that forgetting keeps up.
const FORGET_PER_ADD: usize = 2;

/// The step was spent on catching up with the clock, and the call must be made again.
#[derive(Debug)]
pub(super) struct CatchingUp;

#[derive(Default)]
pub(super) struct Queue {
    index: Index,
    /// `None` until the first add or pause.
    listing: Option<Listing>,
    schedules: Schedules,
    claim_log: ClaimLog,
    wake_up: watch::Sender<()>,
    /// The latest time until which a consumer may be asleep. Anything earlier must wake it.
    asleep_until_ms: u64,
}

impl Queue {
    pub fn wake_ups(&self) -> watch::Receiver<()> {
        self.wake_up.subscribe()
    }

    /// Whether it has no handle, and nothing to keep but its listing.
    pub fn is_unused(&self) -> bool {
        self.index.is_empty()
            && self.index.groups.is_empty()
            && self.schedules.is_empty()
            && self.claim_log.is_empty()
            && self.wake_up.is_closed()
    }

    pub fn with_listing(listing: Option<Listing>) -> Self {
        Self {
            listing,
            ..Self::default()
        }
    }

    pub fn listing(&self) -> Option<&Listing> {
        self.listing.as_ref()
    }

    pub fn add(
        &mut self,
        tasks: &[NewTask],
        policy: Policy,
        context: &mut Context<'_>,
    ) -> Vec<Added> {
        self.listing.get_or_insert_default();
        self.forget(FORGET_PER_ADD * tasks.len(), context);
        let add = |task: &NewTask| {
            let arrival = context.next_number();
            self.apply_to_id(&task.id, context, |entry| entry.add(task, arrival, policy))
        };
        tasks.iter().map(add).collect()
    }

    /// Ranks what has fallen due and ends expired leases. Gives the time at which there may be more.
    fn catch_up(&mut self, context: &mut Context<'_>) -> Result<u64, CatchingUp> {
        if !self.index.rewind(context.now_ms(), CATCH_UP_STEP) {
            return Err(CatchingUp);
        }
        // Making the entry is what rewinds a lease.
        let ahead = self.index.leases_ahead_of(context.now_ms(), CATCH_UP_STEP);
        if !ahead.is_empty() {
            (ahead.into_iter()).for_each(|position| self.apply(position, context, |_| ()));
            return Err(CatchingUp);
        }
        for _ in 0..CATCH_UP_STEP {
            match self.index.next_timer(context.now_ms()) {
                Ok(position) if self.index.get(position).record.phase == Phase::Waiting => {
                    self.index.reindex(position, context.now_ms());
                }
                // Making the entry is what expires its lease.
                Ok(position) => self.apply(position, context, |_| ()),
                Err(NotYet::Until(next_ms)) => return Ok(next_ms),
                Err(NotYet::Empty) => return Ok(NEVER),
                Err(NotYet::Busy) => break,
            }
        }
        Err(CatchingUp)
    }

    fn catch_up_and_forget(&mut self, context: &mut Context<'_>) -> Result<(), CatchingUp> {
        self.catch_up(context)?;
        (self.forget(CATCH_UP_STEP, context).map(drop)).ok_or(CatchingUp)
    }

    /// Frees up to `limit` done or dead records whose time is up. Gives how many, unless more may be left.
    pub fn forget(&mut self, limit: usize, context: &mut Context<'_>) -> Option<usize> {
        for freed in 0..limit {
            match self.index.next_to_forget(context.now_ms()) {
                // Making the entry is what forgets it.
                Some(position) => self.apply(position, context, |_| ()),
                None => return Some(freed),
            }
        }
        None
    }

    /// Applies a rule to an id, which may be free.
    pub fn apply_to_id<R>(
        &mut self,
        id: &str,
        context: &mut Context<'_>,
        rule: impl FnOnce(&mut Entry) -> R,
    ) -> R {
        let hash = self.index.hash(id);
        if let Some(position) = self.index.find(id, hash) {
            return self.apply(position, context, rule);
        }
        let mut entry = Entry::new(None, context.now);
        let result = rule(&mut entry);
        if let Some(record) = entry.record {
            self.wake_if_sooner(&record);
            let item = Item {
                id: id.into(),
                record,
            };
            self.index.insert(item, hash, context.now_ms());
        }
        result
    }

    fn apply<R>(
        &mut self,
        position: Position,
        context: &mut Context<'_>,
        rule: impl FnOnce(&mut Entry) -> R,
    ) -> R {
        let Item { id, record, .. } = self.index.get(position);
        let mut entry = Entry::new(Some(record.clone()), context.now);
        let result = rule(&mut entry);
        context.report(id, entry.transitions);
        if entry.record.as_ref() != Some(record) {
            if alarms(Some(record), entry.record.as_ref()).any(|(_, ms)| ms == 0) {
                self.wake_for(0);
            }
            entry
                .record
                .iter()
                .for_each(|record| self.wake_if_sooner(record));
            self.index.replace(position, entry.record, context.now_ms());
        }
        result
    }

    /// Wakes the consumers if they would sleep past this record's due time or lease expiry.
    fn wake_if_sooner(&mut self, record: &Record) {
        self.wake_for(match &record.phase {
            Phase::Waiting => record.job.due_ms,
            Phase::Leased(lease) => lease.until_ms,
            Phase::Done(_) | Phase::Dead(_) => NEVER,
        });
    }

    fn wake_for(&mut self, wake_ms: u64) {
        if wake_ms < self.asleep_until_ms {
            self.asleep_until_ms = 0;
            self.wake_up.send_replace(());
        }
    }
}
