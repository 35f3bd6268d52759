//! Keeps a queue's schedules going while its worker or consumer is too busy to claim.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::{advance_or_warn, keeper};
use crate::tasks::backend::ScheduleQuery;
use crate::tasks::handle::Handle;

/// Longer than an idle consumer of `sqlite:` sleeps, so that this asks nothing then. Twice
/// this is well within the minute after which an occurrence is missed.
const TICK: Duration = Duration::from_secs(10);

/// Dropping it stops it.
pub struct Ticker {
    has_claimed: Arc<AtomicBool>,
    task: Option<JoinHandle<()>>,
}

impl Ticker {
    pub fn start(handle: &Arc<Handle>) -> Self {
        // The handle through which the schedules were stored may have been dropped.
        keeper::start(handle);
        let has_claimed = Arc::new(AtomicBool::new(false));
        let (background, ticking) = (
            &handle.shared.background,
            tick(handle.clone(), has_claimed.clone()),
        );
        Self {
            has_claimed,
            task: background.spawn(ticking),
        }
    }

    /// A claim advances the schedules itself.
    pub fn note_claim(&self) {
        self.has_claimed.store(true, Relaxed);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.task.iter().for_each(JoinHandle::abort);
    }
}

async fn tick(handle: Arc<Handle>, has_claimed: Arc<AtomicBool>) {
    let background = &handle.shared.background;
    let mut wake_ups = handle.store.wake_ups();
    loop {
        if handle.store.keeps_watch() {
            // No schedule is due without one, so an idle queue asks nothing.
            let _ = wake_ups.changed().await;
        }
        sleep(TICK).await;
        if background.closing.is_set() {
            return;
        }
        if has_claimed.swap(false, Relaxed) {
            wake_ups.mark_unchanged();
            continue;
        }
        advance_or_warn(&handle).await;
        if !background.has_own_thread() {
            sleep_until_next(&handle).await;
        }
    }
}

/// For `memory:`, where a test may skip a year of paused time, and where no wake-up is ever lost.
async fn sleep_until_next(handle: &Handle) {
    let mut wake_ups = handle.store.wake_ups();
    wake_ups.mark_unchanged();
    let query = ScheduleQuery::Due {
        after_ms: handle.schedules.floor_ms(&handle.shared.background),
        skip: 0,
    };
    if let Ok(page) = handle.store.read_schedules(query).await {
        match page.schedules.first() {
            Some(first) => {
                let wait = Duration::from_millis(first.next_ms).saturating_sub(page.now);
                let _ = timeout(wait, wake_ups.changed()).await;
            }
            None => drop(wake_ups.changed().await),
        }
    }
}
