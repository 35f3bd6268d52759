//! Carries calls from any number of callers to the one driver that talks to a store.
//!
//! This is not a bounded channel, because consumers and leases keep a call's future between polls.
//! Such a future could be given a place in a channel and never fill it, and enough of them would
//! stop the store. The queue is bounded by its callers instead: each waits for its answer, and
//! a long queue is cleared of the calls whose callers gave up.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use super::closing::Closing;
use crate::error::{Error, Kind};

/// A queue shorter than this is not searched for abandoned calls.
const SMALLEST_PURGE: usize = 1024;

/// Where the answer to one call goes.
pub(crate) struct Responder<A>(oneshot::Sender<Result<A, Error>>);

impl<A> Responder<A> {
    pub fn answer(self, answer: Result<A, Error>) {
        // The caller may have given up.
        let _ = self.0.send(answer);
    }

    pub fn is_abandoned(&self) -> bool {
        self.0.is_closed()
    }
}

/// A request together with its [`Responder`].
pub(crate) trait Call {
    /// Whether the caller has stopped waiting, so that the call need not be made.
    fn is_abandoned(&self) -> bool;

    /// Whether it goes before the other calls. Calls on a lease do, since a lease would run out
    /// behind a burst of adds. They cannot starve the rest: each needs a claim, which is not urgent.
    fn is_urgent(&self) -> bool {
        false
    }
}

/// The callers' end.
pub(crate) struct Mailbox<C> {
    shared: Arc<Shared<C>>,
    closing: Closing,
}

/// The driver's end. Dropping it fails the calls that are left.
pub(crate) struct Inbox<C> {
    shared: Arc<Shared<C>>,
    closing: watch::Receiver<bool>,
}

struct Shared<C> {
    state: Mutex<State<C>>,
    /// Wakes the driver for a new call, or when the mailbox is dropped.
    changed: Notify,
    time_limit: Option<Duration>,
}

struct State<C> {
    urgent: VecDeque<C>,
    /// Each with the end of its time limit, if there is one.
    calls: VecDeque<(C, Option<Instant>)>,
    /// The length at which abandoned calls are next thrown away.
    purge_at: usize,
    /// The driver is not woken for fewer calls.
    wake_at: usize,
    /// False once either end has finished.
    is_open: bool,
    /// Why calls are being held up, to tell the callers that run out of time.
    outage: Option<Error>,
}

pub(crate) fn open<C>(closing: &Closing, time_limit: Option<Duration>) -> (Mailbox<C>, Inbox<C>) {
    let state = State {
        urgent: VecDeque::new(),
        calls: VecDeque::new(),
        purge_at: SMALLEST_PURGE,
        wake_at: 1,
        is_open: true,
        outage: None,
    };
    let shared = Arc::new(Shared {
        state: Mutex::new(state),
        changed: Notify::new(),
        time_limit,
    });
    let inbox = Inbox {
        shared: shared.clone(),
        closing: closing.watch(),
    };
    let mailbox = Mailbox {
        shared,
        closing: closing.clone(),
    };
    (mailbox, inbox)
}

impl<C> State<C> {
    fn len(&self) -> usize {
        self.urgent.len() + self.calls.len()
    }

    fn pop(&mut self) -> Option<C> {
        self.urgent
            .pop_front()
            .or_else(|| Some(self.calls.pop_front()?.0))
    }
}

impl<C> Shared<C> {
    fn lock(&self) -> MutexGuard<'_, State<C>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<C: Call> Mailbox<C> {
    /// Sends the call that `make` builds around its responder, and waits for the answer.
    pub async fn call<A>(&self, make: impl FnOnce(Responder<A>) -> C) -> Result<A, Error> {
        if self.closing.is_set() {
            return Err(Error::closed());
        }
        let (responder, answer) = oneshot::channel();
        let deadline = self.shared.time_limit.map(|limit| Instant::now() + limit);
        self.push(make(Responder(responder)), deadline);
        let answer = match self.shared.time_limit.zip(deadline) {
            Some((limit, deadline)) => {
                (timeout_at(deadline, answer).await).map_err(|_| self.timed_out(limit))?
            }
            None => answer.await,
        };
        answer.unwrap_or_else(|_| Err(self.stopped()))
    }

    /// If the driver has gone, the call is dropped, which its caller notices.
    fn push(&self, call: C, deadline: Option<Instant>) {
        let mut state = self.shared.lock();
        if !state.is_open {
            return;
        }
        if state.len() >= state.purge_at {
            state.urgent.retain(|call| !call.is_abandoned());
            state.calls.retain(|(call, _)| !call.is_abandoned());
            state.purge_at = SMALLEST_PURGE.max(2 * state.len());
        }
        match call.is_urgent() {
            true => state.urgent.push_back(call),
            false => state.calls.push_back((call, deadline)),
        }
        let is_wanted = state.len() >= state.wake_at;
        drop(state);
        if is_wanted {
            self.shared.changed.notify_one();
        }
    }

    fn timed_out(&self, limit: Duration) -> Error {
        let message = format!("no answer within the time limit of {limit:?}");
        match self.shared.lock().outage.clone() {
            Some(cause) if cause.is_full() => Kind::Full.because(message, cause),
            Some(cause) => Kind::Unavailable.because(message, cause),
            None => Kind::Unavailable.error(message),
        }
    }

    fn stopped(&self) -> Error {
        if self.closing.is_set() {
            return Error::closed();
        }
        Kind::Closed.error(
            "the driver has panicked or its runtime has ended; open the store or the broker again",
        )
    }
}

impl<C> Drop for Mailbox<C> {
    fn drop(&mut self) {
        self.shared.lock().is_open = false;
        self.shared.changed.notify_one();
    }
}

impl<C: Call> Inbox<C> {
    /// Waits for a call. `None` once the mailbox is dropped or closing, and no call is left.
    /// Cancel-safe.
    pub async fn next(&mut self) -> Option<C> {
        self.shared.lock().wake_at = 1;
        loop {
            // Read first, so that no call can arrive between the last look and the end.
            let was_open = self.shared.lock().is_open;
            match self.try_next() {
                None if was_open => {}
                call => return call,
            }
            tokio::select! {
                biased;
                () = self.shared.changed.notified() => {}
                _ = self.closing.wait_for(|closing| *closing) => self.shared.lock().is_open = false,
            }
        }
    }

    pub fn try_next(&mut self) -> Option<C> {
        self.shared.lock().pop()
    }

    #[cfg(feature = "sqlite")]
    pub fn try_next_urgent(&mut self) -> Option<C> {
        self.shared.lock().urgent.pop_front()
    }
}

#[cfg(any(feature = "redis", feature = "postgres", feature = "rabbitmq"))]
impl<C> Inbox<C> {
    /// How many calls are waiting.
    pub fn len(&self) -> usize {
        self.shared.lock().len()
    }

    /// Waits until this many are. Cancel-safe.
    #[cfg(any(feature = "redis", feature = "postgres"))]
    pub async fn until_holds(&mut self, calls: usize) {
        self.shared.lock().wake_at = calls;
        while self.len() < calls {
            self.shared.changed.notified().await;
        }
    }

    pub fn time_limit(&self) -> Option<Duration> {
        self.shared.time_limit
    }

    /// Removes the calls whose time limit ends before `cutoff`, except for urgent ones.
    pub fn take_stale(&self, cutoff: Instant) -> Vec<C> {
        let calls = &mut self.shared.lock().calls;
        let stale = calls
            .iter()
            .take_while(|(_, deadline)| *deadline < Some(cutoff))
            .count();
        calls.drain(..stale).map(|(call, _)| call).collect()
    }

    /// Records why calls are held up, or that they no longer are. Returns the previous cause.
    pub fn set_outage(&self, cause: Option<Error>) -> Option<Error> {
        std::mem::replace(&mut self.shared.lock().outage, cause)
    }
}

impl<C> Drop for Inbox<C> {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.is_open = false;
        let left = (take(&mut state.urgent), take(&mut state.calls));
        // A call may own the last handle to the mailbox, which takes the lock as it is dropped.
        drop(state);
        drop(left);
    }
}
