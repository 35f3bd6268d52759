//! The loop that the consumer and the worker share: claim, and wait until it is worth claiming again.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::backend::Claimed;
use super::claims::{self, Unread};
use super::handle::Handle;
use super::heartbeat::LeaseList;
use super::model::Suspects;
use super::schedules::Ticker;
use crate::client::backoff::Backoff;
use crate::error::Error;

pub(super) struct Claimer {
    handle: Arc<Handle>,
    list: Option<Arc<LeaseList>>,
    wake_ups: watch::Receiver<()>,
    pause_until: Option<Instant>,
    failures: u32,
    ticker: Ticker,
}

impl Claimer {
    /// What it claims is entered in `list`.
    pub fn new(handle: Arc<Handle>, list: Option<Arc<LeaseList>>) -> Self {
        Self {
            wake_ups: handle.store.wake_ups(),
            ticker: Ticker::start(&handle),
            handle,
            list,
            pause_until: None,
            failures: 0,
        }
    }

    /// Waits until a claim is worth making. Cancel-safe.
    pub async fn pause(&mut self) {
        match self.pause_until {
            // Closing the store closes the channel, which also ends the wait.
            Some(until) if self.failures == 0 => {
                drop(timeout_at(until, self.wake_ups.changed()).await)
            }
            Some(until) => sleep_until(until).await,
            None => {}
        }
        self.pause_until = None;
    }

    /// Claims up to `limit` tasks, and sets the next pause. `None` once the store is closed.
    pub async fn claim(
        &mut self,
        limit: usize,
        suspects: Suspects,
    ) -> Option<Result<Claimed<Unread>, Error>> {
        // Cleared before the claim, so that a change which the claim misses still wakes us.
        self.wake_ups.mark_unchanged();
        self.ticker.note_claim();
        let claimed = claims::claim(&self.handle, limit, suspects, self.list.as_ref()).await;
        let failures = std::mem::take(&mut self.failures);
        match &claimed {
            Ok(Claimed::Nothing { wait }) => self.pause_until = Some(Instant::now() + *wait),
            Ok(Claimed::Tasks(_) | Claimed::SuspectIsNext | Claimed::ScheduleIsDue) => {}
            Err(error) if error.is_closed() => return None,
            Err(error) => {
                tracing::warn!(queue = self.handle.name, %error, "could not claim");
                self.failures = failures.saturating_add(1);
                self.pause_until = Some(Instant::now() + Backoff::OUTAGE.after(self.failures));
            }
        }
        Some(claimed)
    }
}
