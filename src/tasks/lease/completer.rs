//! Stores the results of one worker's handlers, so that a slot is free as soon as its handler ends.
//!
//! A result waits a moment for the worker's next claim, and the two then reach the store together. So
//! they share a round trip and a commit, where each task would otherwise wait for two of each.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_core::future::BoxFuture;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::tasks::background::Background;

/// How long a result waits for a claim. It is the least that tokio's timer can.
const LINGER: Duration = Duration::from_millis(1);
/// The same while a claim is in flight. The next will follow it at once, and a result that went by itself
/// would only make that one wait for another round trip.
const LINGER_BEHIND_CLAIM: Duration = Duration::from_millis(100);

/// Dropping it sends the results that are waiting.
pub struct Completer {
    shared: Arc<Shared>,
    timer: Option<JoinHandle<()>>,
}

struct Shared {
    background: Arc<Background>,
    waiting: Mutex<Waiting>,
    on_push: Notify,
    /// The results that are waiting or on their way.
    unstored: AtomicUsize,
    on_stored: Notify,
}

#[derive(Default)]
struct Waiting {
    results: Vec<BoxFuture<'static, ()>>,
    /// When the first of them came.
    since: Option<Instant>,
    is_claim_in_flight: bool,
}

impl Completer {
    pub fn start(background: &Arc<Background>) -> Self {
        let shared = Arc::new(Shared {
            background: background.clone(),
            waiting: Mutex::default(),
            on_push: Notify::new(),
            unstored: AtomicUsize::new(0),
            on_stored: Notify::new(),
        });
        let timer = background.spawn(shared.clone().send_what_lingers());
        Self { shared, timer }
    }

    /// Hands over the call that stores one result.
    pub async fn push(&self, storing: impl Future<Output = ()> + Send + 'static) {
        if !self.shared.background.has_own_thread() {
            // `memory:` has no round trip to save.
            return storing.await;
        }
        let unstored = Unstored::count(&self.shared);
        let mut waiting = self.shared.waiting();
        waiting.results.push(Box::pin(async move {
            storing.await;
            drop(unstored);
        }));
        if waiting.since.is_none() {
            waiting.since = Some(Instant::now());
            self.shared.on_push.notify_one();
        }
    }

    /// Runs a claim on the background thread, just behind the results that are waiting. A server's
    /// driver shares that thread, so it finds them all in its mailbox at once.
    pub fn send_with(&self, claiming: impl Future<Output = ()> + Send + 'static) {
        let shared = self.shared.clone();
        self.shared.background.spawn_before_close(async move {
            shared.waiting().is_claim_in_flight = true;
            shared.send();
            let background = shared.background.clone();
            background.spawn_before_close(async move {
                claiming.await;
                shared.waiting().is_claim_in_flight = false;
            });
        });
    }

    pub fn unstored(&self) -> usize {
        self.shared.unstored.load(SeqCst)
    }

    /// Cancel-safe. Only one caller may wait at a time.
    pub async fn until_unstored_is_below(&self, count: usize) {
        while self.unstored() >= count {
            self.shared.on_stored.notified().await;
        }
    }
}

impl Drop for Completer {
    fn drop(&mut self) {
        self.timer.iter().for_each(JoinHandle::abort);
        self.shared.send();
    }
}

impl Shared {
    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send(&self) {
        let mut waiting = self.waiting();
        let results = std::mem::take(&mut waiting.results);
        waiting.since = None;
        drop(waiting);
        for storing in results {
            self.background.spawn_before_close(storing);
        }
    }

    /// It does not depend on the worker's loop, which a blocking handler may be keeping from its thread.
    async fn send_what_lingers(self: Arc<Self>) {
        loop {
            self.on_push.notified().await;
            loop {
                sleep(LINGER).await;
                let may_wait_on = self.waiting().may_wait_on();
                match may_wait_on {
                    Some(true) => {}
                    Some(false) => break self.send(),
                    None => break,
                }
            }
        }
    }
}

impl Waiting {
    /// `None` if no result is waiting.
    fn may_wait_on(&self) -> Option<bool> {
        let longest = match self.is_claim_in_flight {
            true => LINGER_BEHIND_CLAIM,
            false => LINGER,
        };
        Some(self.since?.elapsed() < longest)
    }
}

/// Counts one result until it is dropped.
struct Unstored(Arc<Shared>);

impl Unstored {
    fn count(shared: &Arc<Shared>) -> Self {
        shared.unstored.fetch_add(1, SeqCst);
        Self(shared.clone())
    }
}

impl Drop for Unstored {
    fn drop(&mut self) {
        self.0.unstored.fetch_sub(1, SeqCst);
        self.0.on_stored.notify_one();
    }
}
