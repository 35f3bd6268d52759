//! What a store in this process keeps of a queue that it lists, beside its tasks.

use super::{QueueChange, QueueInfo};
use crate::tasks::model::time::is_set_back;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Listing {
    pub is_paused: bool,
    pub copy_marker: Option<String>,
    /// The latest time from which a schedule was worked out, in whole seconds so that it seldom changes.
    pub scheduled_ms: u64,
}

impl Listing {
    pub fn info(listing: Option<&Self>, last_arrival: u64) -> QueueInfo {
        QueueInfo {
            is_listed: listing.is_some(),
            is_paused: listing.is_some_and(|listing| listing.is_paused),
            copy_marker: listing.and_then(|listing| listing.copy_marker.clone()),
            last_arrival,
        }
    }

    pub fn apply(&mut self, change: &QueueChange, now_ms: u64) {
        match change {
            QueueChange::Pause => self.is_paused = true,
            QueueChange::Resume => self.is_paused = false,
            QueueChange::MarkCopy { marker, .. } => self.copy_marker = Some(marker.clone()),
            QueueChange::EndCopy => self.copy_marker = None,
            QueueChange::SchedulesRewound => self.scheduled_ms = now_ms,
            QueueChange::Forget => *self = Self::default(),
        }
    }

    pub fn stops_claims(&self) -> bool {
        self.is_paused || self.copy_marker.is_some()
    }

    pub fn note_scheduled(&mut self, as_of_ms: u64) {
        self.scheduled_ms = self.scheduled_ms.max(as_of_ms / 1000 * 1000);
    }

    /// Whether the clock has been set back since a schedule was worked out, for a claim that ignores those up to `floor_ms`.
    pub fn has_schedules_to_rewind(&self, floor_ms: u64, now_ms: u64) -> bool {
        is_set_back(self.scheduled_ms, now_ms) && now_ms > floor_ms
    }
}

impl QueueChange {
    pub fn lists_queue(&self) -> bool {
        matches!(self, Self::Pause | Self::MarkCopy { .. })
    }
}
