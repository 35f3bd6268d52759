//! What a queue keeps beside its tasks: whether it is listed, paused or being copied into.

use super::{Change, Context, Listing, Queue};
use crate::tasks::backend::{QueueChange, QueueInfo};

impl Queue {
    pub fn info(&self, context: &Context<'_>) -> QueueInfo {
        let listing = self.listing.clone().unwrap_or_default();
        QueueInfo {
            is_listed: self.listing.is_some(),
            is_paused: listing.is_paused,
            copy_marker: listing.copy_marker,
            last_arrival: *context.last_number,
        }
    }

    pub fn change(&mut self, change: QueueChange, context: &mut Context<'_>) {
        let mut listing = self.listing.clone();
        match (change, &mut listing) {
            (QueueChange::Pause, listing) => listing.get_or_insert_default().is_paused = true,
            (QueueChange::Resume, Some(listing)) => listing.is_paused = false,
            (
                QueueChange::MarkCopy {
                    marker,
                    last_arrival,
                },
                listing,
            ) => {
                listing.get_or_insert_default().copy_marker = Some(marker);
                *context.last_number = last_arrival.max(*context.last_number);
            }
            (QueueChange::EndCopy, Some(listing)) => listing.copy_marker = None,
            (QueueChange::SchedulesRewound, Some(listing)) => {
                listing.scheduled_ms = context.now_ms();
            }
            (QueueChange::Forget, listing) => {
                let is_empty = self.index.is_empty() && self.schedules.is_empty();
                *listing = (!is_empty).then(Listing::default);
                if is_empty && !self.claim_log.0.is_empty() {
                    let dropped = std::mem::take(&mut self.claim_log.0).into();
                    (context.on_change)(Change::ClaimLog {
                        added: None,
                        dropped,
                    });
                }
            }
            (_, None) => {}
        }
        self.set_listing(listing, context);
    }

    pub fn is_copying(&self) -> bool {
        (self.listing.as_ref()).is_some_and(|listing| listing.copy_marker.is_some())
    }

    pub(super) fn scheduled_ms(&self) -> u64 {
        (self.listing.as_ref()).map_or(0, |listing| listing.scheduled_ms)
    }

    pub(super) fn stops_claims(&self) -> bool {
        let stops = |listing: &Listing| listing.is_paused || listing.copy_marker.is_some();
        self.listing.as_ref().is_some_and(stops)
    }

    pub(super) fn set_listing(&mut self, after: Option<Listing>, context: &mut Context<'_>) {
        if after != self.listing {
            let before = self.listing.clone();
            self.restore_listing(after.clone());
            (context.on_change)(Change::Listing { before, after });
        }
    }

    /// Sets it without reporting a change: on loading, or to undo one.
    pub fn restore_listing(&mut self, listing: Option<Listing>) {
        let was_stopped = self.stops_claims();
        self.listing = listing;
        if was_stopped && !self.stops_claims() {
            self.wake_up.send_replace(());
        }
    }
}
