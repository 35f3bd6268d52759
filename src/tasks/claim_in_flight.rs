//! A claim on a durable store, from when it is sent until its caller reads the result.
//!
//! The caller polls it, since a detour through another thread would slow every claim. If the caller
//! drops it or stops polling, it is *abandoned*: the store's background thread finishes it, and its
//! tasks are given back.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use futures_core::future::BoxFuture;

use super::handle::{Handle, retry_unavailable};

/// How long to go on trying to give back a claim whose reply was lost. Each claim that fails in an
/// outage starts such a series of tries, so this bounds their number.
const LOST_CLAIM_PATIENCE: Duration = Duration::from_secs(60);

/// Dropping an `R` must give back the tasks in it.
pub(super) struct ClaimInFlight<R> {
    handle: Arc<Handle>,
    token: u64,
    state: Mutex<State<R>>,
}

struct State<R> {
    /// `None` once it has ended or been abandoned.
    future: Option<BoxFuture<'static, R>>,
    waker: Waker,
    /// The caller has been woken to show that it is still there, and has not polled since.
    is_challenged: bool,
}

/// What the heartbeat does with a claim.
pub(super) trait Watched: Send + Sync {
    /// Abandons the claim if its caller has not polled it since the last check.
    fn check(&self);

    fn abandon(&self);
}

impl<R: 'static> ClaimInFlight<R> {
    pub fn new(handle: Arc<Handle>, token: u64, future: BoxFuture<'static, R>) -> Arc<Self> {
        let state = Mutex::new(State {
            future: Some(future),
            waker: Waker::noop().clone(),
            is_challenged: false,
        });
        Arc::new(Self {
            handle,
            token,
            state,
        })
    }

    fn lock(&self) -> MutexGuard<'_, State<R>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if the claim was abandoned meanwhile.
    pub async fn result(&self) -> Option<R> {
        let _abandon_if_dropped = AbandonOnDrop(self);
        let poll = poll_fn(|cx| {
            let mut state = self.lock();
            state.waker.clone_from(cx.waker());
            state.is_challenged = false;
            let Some(future) = &mut state.future else {
                return Poll::Ready(None);
            };
            // The future may outlive the caller's runtime, so its timers must not belong to that.
            let _entered = self.handle.shared.background.enter();
            let result = ready!(future.as_mut().poll(cx));
            state.future = None;
            Poll::Ready(Some(result))
        });
        poll.await
    }
}

impl<R: 'static> Watched for ClaimInFlight<R> {
    fn check(&self) {
        let mut state = self.lock();
        let is_ignored = std::mem::replace(&mut state.is_challenged, true);
        let (waker, is_pending) = (state.waker.clone(), state.future.is_some());
        drop(state);
        if is_pending && is_ignored {
            self.abandon();
            // If the caller's runtime is blocked, so is the driver that would read the reply.
            release_by_token(&self.handle, self.token);
        } else if is_pending {
            waker.wake();
        }
    }

    fn abandon(&self) {
        let mut state = self.lock();
        let Some(future) = state.future.take() else {
            return;
        };
        let waker = state.waker.clone();
        drop(state);
        let background = &self.handle.shared.background;
        background.spawn_before_close(async move { drop(future.await) });
        waker.wake();
    }
}

struct AbandonOnDrop<'a>(&'a dyn Watched);

impl Drop for AbandonOnDrop<'_> {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

/// Gives back whatever a claim has leased, without its reply.
pub(super) fn release_by_token(handle: &Arc<Handle>, token: u64) {
    let owner = handle.clone();
    handle.shared.background.spawn_before_close(async move {
        if let Some(lost_claims) = owner.store.lost_claims() {
            let patience = owner.lease_length().min(LOST_CLAIM_PATIENCE);
            // If this fails, the leases expire as they would after a crash.
            let _ = retry_unavailable(patience, || lost_claims.release(token)).await;
        }
    });
}
