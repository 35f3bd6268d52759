//! Lets a store's workers and consumers run one [suspect](crate::tasks::model::is_suspect) at a time. If it
//! crashes the process, no other task that is near to dying of crashes is running.
//!
//! While one has the turn, claims pass over the other suspects, and ordinary tasks go on.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::tasks::model::time::MAX_DELAY;

/// When the latest turn ends or ended.
#[derive(Default)]
pub struct Turns(watch::Sender<Option<Instant>>);

/// Dropping it ends the turn.
pub struct Turn {
    latest_end: watch::Sender<Option<Instant>>,
    /// It ends by itself then, since a suspect that hangs must not keep the others waiting for ever.
    limit: Instant,
}

impl Turns {
    pub fn is_taken(&self) -> bool {
        self.was_taken_within(Duration::ZERO)
    }

    pub fn was_taken_within(&self, time: Duration) -> bool {
        (self.0.borrow()).is_some_and(|end| Instant::now() < end + time)
    }

    pub fn try_take(&self, longest: Duration) -> Option<Turn> {
        let now = Instant::now();
        let limit = now + longest.min(MAX_DELAY);
        let take = |end: &mut Option<Instant>| {
            let is_free = end.is_none_or(|end| end <= now);
            if is_free {
                *end = Some(limit);
            }
            is_free
        };
        let latest_end = self.0.clone();
        (self.0.send_if_modified(take)).then(|| Turn { latest_end, limit })
    }

    /// Ends when the present turn does, if there is one.
    pub async fn until_over(&self) {
        let mut changes = self.0.subscribe();
        let end = *changes.borrow_and_update();
        if let Some(end) = end.filter(|&end| Instant::now() < end) {
            let _ = timeout_at(end, changes.changed()).await;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.latest_end.send_if_modified(|end| {
            let now = Instant::now();
            let is_in_force = *end == Some(self.limit) && now < self.limit;
            if is_in_force {
                *end = Some(now);
            }
            is_in_force
        });
    }
}
