//! Whether a queue is listed, paused or being copied into.

use super::{ClaimLog, Context, Queue};
use crate::tasks::backend::{Listing, QueueChange, QueueInfo};

impl Queue {
    pub fn info(&self, context: &Context<'_>) -> QueueInfo {
        Listing::info(self.listing.as_ref(), *context.last_number)
    }

    pub fn change(&mut self, change: &QueueChange, context: &mut Context<'_>) {
        let was_stopped = self.stops_claims();
        if change.lists_queue() {
            self.listing.get_or_insert_default();
        }
        if let QueueChange::MarkCopy { last_arrival, .. } = *change {
            *context.last_number = last_arrival.max(*context.last_number);
        }
        if matches!(change, QueueChange::Forget)
            && self.index.is_empty()
            && self.schedules.is_empty()
        {
            (self.listing, self.claim_log) = (None, ClaimLog::default());
            self.index.groups = Default::default();
        }
        if let Some(listing) = &mut self.listing {
            listing.apply(change, context.now_ms());
        }
        if was_stopped && !self.stops_claims() {
            self.wake_up.send_replace(());
        }
    }

    pub fn is_copying(&self) -> bool {
        (self.listing.as_ref()).is_some_and(|listing| listing.copy_marker.is_some())
    }

    pub(super) fn stops_claims(&self) -> bool {
        self.listing.as_ref().is_some_and(Listing::stops_claims)
    }
}
