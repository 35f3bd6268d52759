//! Looks after the leases of one worker or consumer, from the store's background thread.
//!
//! A third of the way through a lease, a claim that nobody has read is given back, and a running
//! handler's lease is renewed. Most leases end long before that. So a lease starts as a mere entry
//! in a list, and gets a task of its own only when its first renewal is near.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use slab::Slab;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::LeaseState;
use crate::tasks::handle::Handle;

/// A handler is reported once it has run for this many leases, and then at each doubling.
const LEASES_BEFORE_WARNING: u32 = 10;

/// Dropping it stops all renewals.
pub struct Heartbeat {
    list: Arc<LeaseList>,
    scanner: Option<JoinHandle<()>>,
}

/// The leases that a heartbeat looks after.
pub struct LeaseList {
    entries: Mutex<Slab<Entry>>,
    on_insert: Notify,
    /// Between renewals.
    interval: Duration,
}

struct Entry {
    state: Arc<LeaseState>,
    /// When renewal stops.
    limit: Option<Instant>,
    renewer: Option<JoinHandle<()>>,
}

/// Keeps one lease in the list.
pub struct Registration {
    list: Arc<LeaseList>,
    key: usize,
}

impl Heartbeat {
    pub fn start(handle: &Handle) -> Self {
        let list = Arc::new(LeaseList {
            entries: Mutex::default(),
            on_insert: Notify::new(),
            interval: handle.lease_length() / 3,
        });
        let background = &handle.shared.background;
        let (mut closing, scanned) = (background.closing.watch(), list.clone());
        let scanner = background.spawn(async move {
            tokio::select! {
                () = scanned.keep_scanning() => {}
                _ = closing.wait_for(|closing| *closing) => {}
            }
            for state in scanned.states() {
                state.release_if_unread();
            }
        });
        Self { list, scanner }
    }

    pub fn list(&self) -> &Arc<LeaseList> {
        &self.list
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        let entries = self.list.lock();
        let renewers = entries
            .iter()
            .filter_map(|(_, entry)| entry.renewer.as_ref());
        self.scanner
            .iter()
            .chain(renewers)
            .for_each(JoinHandle::abort);
    }
}

impl LeaseList {
    fn lock(&self) -> MutexGuard<'_, Slab<Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn register(self: &Arc<Self>, state: Arc<LeaseState>) -> Registration {
        let key = self.lock().insert(Entry {
            state,
            limit: None,
            renewer: None,
        });
        self.on_insert.notify_one();
        let list = self.clone();
        Registration { list, key }
    }

    pub fn states(&self) -> Vec<Arc<LeaseState>> {
        let entries = self.lock();
        (entries.iter().map(|(_, entry)| entry.state.clone())).collect()
    }

    /// Scans twice in each interval, so that each lease has its renewer in good time.
    async fn keep_scanning(self: &Arc<Self>) {
        let period = self.interval / 2;
        loop {
            while self.lock().iter().all(|(_, entry)| entry.renewer.is_some()) {
                self.on_insert.notified().await;
            }
            sleep(period).await;
            for (key, entry) in &mut *self.lock() {
                if entry.renewer.is_none() {
                    let renewer = self.clone().keep_renewing(key, entry.state.clone());
                    entry.renewer = Some(tokio::spawn(renewer));
                }
            }
        }
    }

    async fn keep_renewing(self: Arc<Self>, key: usize, state: Arc<LeaseState>) {
        let background = &state.handle.shared.background;
        let (watched_from, earlier) = (background.now(), state.age());
        let mut warn_after = state.handle.lease_length() * LEASES_BEFORE_WARNING;
        loop {
            sleep(self.interval.saturating_sub(state.age())).await;
            let now = background.now();
            let limit = self.lock().get(key).and_then(|entry| entry.limit);
            if state.release_if_unread() || state.is_over() {
                return;
            }
            let (queue, id) = (&state.handle.name, state.id());
            let running = earlier + (now - watched_from);
            if limit.is_some_and(|limit| now >= limit) {
                // If the worker can drop the handler, that ends this task within the sleep.
                sleep(self.interval).await;
                tracing::warn!(queue, id, "handler is blocking past its timeout");
                return;
            }
            if running >= warn_after {
                tracing::warn!(queue, id, ?running, "handler is still running");
                warn_after = running * 2;
            }
            if !state.renew_for_holder().await {
                return;
            }
        }
    }
}

impl Registration {
    /// Sets or lifts the time at which renewal stops.
    pub fn renew_until(&self, limit: Option<Instant>) {
        self.list.lock()[self.key].limit = limit;
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let entry = self.list.lock().remove(self.key);
        if let Some(renewer) = entry.renewer {
            renewer.abort();
        }
    }
}
