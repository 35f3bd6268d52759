//! One attempt at one task: decodes its payload, runs the handler, and hands the result to the completer.

use std::fmt;
use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::Instrument;

use super::settings::Settings;
use crate::client::backoff::retry_unavailable;
use crate::client::payload::{self, panic_message};
use crate::tasks::claim::{self, Unread};
use crate::tasks::handle::IN_HANDLER;
use crate::tasks::lease::{Completer, Lease, LeaseState, Registration};
use crate::tasks::model::Ending;
use crate::tasks::model::time::When;
use crate::tasks::observe::HeldSlot;

const NOT_COMMITTED: &str = "the transaction of ack_in did not commit";

/// What all the attempts of one worker share.
pub(super) struct Attempts<F> {
    pub handler: F,
    pub settings: Settings,
    pub completer: Arc<Completer>,
    /// Becomes true at the end of the shutdown grace.
    pub grace_is_over: watch::Sender<bool>,
}

enum Outcome {
    Succeeded,
    Failed(String),
    Panicked(String),
    TimedOut(Duration),
    ShutDown,
}

impl<F> Attempts<F> {
    pub async fn run<T, Fut, E>(&self, task: Unread, mut slot: HeldSlot)
    where
        T: DeserializeOwned,
        F: Fn(Lease<T>) -> Fut,
        Fut: Future<Output = Result<(), E>>,
        E: fmt::Display,
    {
        let Some((state, Some(registration))) = task.read() else {
            return;
        };
        if let Some(timeout) = self.settings.timeout {
            // A handler that blocks its thread cannot be dropped, but its lease can run out.
            registration.renew_until(Some(state.handle.shared.background.now() + timeout));
        }
        let (queue, id, attempt) = (&state.handle.name, state.id(), state.claim.attempt);
        let span = tracing::info_span!("task", queue, id, attempt);
        let lease = match span
            .in_scope(|| claim::decode(&state, |attempt| self.settings.retry.after(attempt)))
        {
            Ok(lease) => lease,
            Err(ending) => {
                let storing = async move {
                    settle(&state, ending).await;
                    drop(registration);
                };
                return self.completer.push(storing).await;
            }
        };
        let work = async {
            // Boxed, since each wrapper would otherwise hold a copy of a large future on the stack.
            let result = IN_HANDLER.scope((), Box::pin((self.handler)(lease))).await;
            result.map_err(|error| format!("{error:#}"))
        };
        let outcome = {
            let _stopwatch = state.handle.metrics.time_handler();
            catch_panic(self.within_limits(work).instrument(span)).await
        };
        if self.settings.timeout.is_some() {
            registration.renew_until(None);
        }
        slot.has_timed_out = matches!(outcome, Outcome::TimedOut(_));
        drop(slot);
        self.complete(state, registration, outcome).await;
    }

    /// Drops `work` at the timeout, or at the end of the shutdown grace.
    async fn within_limits(&self, work: impl Future<Output = Result<(), String>>) -> Outcome {
        let finished = async {
            work.await
                .map_or_else(Outcome::Failed, |()| Outcome::Succeeded)
        };
        let within_timeout = async {
            match self.settings.timeout {
                Some(limit) => (timeout(limit, finished).await).unwrap_or(Outcome::TimedOut(limit)),
                None => finished.await,
            }
        };
        let shut_down = async {
            match self.settings.shutdown_grace {
                Some(_) => drop(self.grace_is_over.subscribe().wait_for(|over| *over).await),
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            () = shut_down => Outcome::ShutDown,
            outcome = within_timeout => outcome,
        }
    }

    /// The lease is renewed until its result is stored.
    async fn complete(&self, state: Arc<LeaseState>, registration: Registration, outcome: Outcome) {
        let (queue, id, attempt) = (&state.handle.name, state.id(), state.claim.attempt);
        let retry = |error| Ending::Retry {
            when: When::After(self.settings.retry.after(attempt)),
            error: Some(payload::shorten(error)),
        };
        let was_stopped = matches!(outcome, Outcome::TimedOut(_) | Outcome::ShutDown);
        let requested = state.requested_ending();
        let is_in_doubt = requested.is_none() && state.is_acked_in_transaction();
        let ending = match outcome {
            Outcome::Succeeded if is_in_doubt => retry(NOT_COMMITTED.to_owned()),
            Outcome::Succeeded => Ending::Ack,
            Outcome::Failed(error) => {
                if requested.is_none() && !state.is_over() && !is_in_doubt {
                    state.warn_of_failed_attempt();
                }
                retry(error)
            }
            Outcome::Panicked(message) => {
                tracing::warn!(queue, id, attempt, "handler panicked");
                retry(format!("the handler panicked: {message}"))
            }
            Outcome::TimedOut(timeout) => {
                tracing::warn!(queue, id, attempt, "handler timed out");
                retry(format!(
                    "the handler timed out after {timeout:?} (Worker::timeout)"
                ))
            }
            Outcome::ShutDown => Ending::Release,
        };
        let storing = async move {
            // The handler's own ending has the last word. If that call met an outage, the error which
            // the handler passed on is the store's and not the task's.
            match requested.unwrap_or(ending) {
                ending if is_in_doubt => settle_unless_committed(&state, ending).await,
                ending => settle(&state, ending).await,
            }
            if was_stopped {
                // The handler may have passed its lease to a task or a thread that is still running.
                state.revoke();
            }
            drop(registration);
        };
        self.completer.push(storing).await;
    }
}

/// Ends the lease unless the handler has, trying through an outage for as long as it could last.
async fn settle(state: &LeaseState, ending: Ending) {
    let end = || async {
        match state.end(ending.clone()).await {
            Err(error) if error.is_lease_lost() => Ok(()),
            result => result,
        }
    };
    let handle = &state.handle;
    if !state.is_over()
        && let Err(error) = handle
            .health
            .through_outage(handle.lease_length(), end)
            .await
    {
        state.warn_of_failure(&error);
    }
}

/// After `ack_in`, the store refuses this ending exactly if the transaction has committed or the
/// lease has expired. While the transaction is still open, the call fails and is repeated.
async fn settle_unless_committed(state: &LeaseState, ending: Ending) {
    let (handle, is_failure) = (&state.handle, matches!(ending, Ending::Retry { .. }));
    let end = || state.end(ending.clone());
    if state.is_over() {
        return;
    }
    match retry_unavailable(handle.lease_length(), end).await {
        Ok(()) if is_failure => state.warn_of_failed_attempt(),
        Err(error) if !error.is_lease_lost() => state.warn_of_failure(&error),
        Err(_) => handle.metrics.task_done(),
        Ok(()) => {}
    }
}

/// `work` drops the handler within its last poll, so a destructor's panic is caught too.
async fn catch_panic(work: impl Future<Output = Outcome>) -> Outcome {
    let mut work = pin!(work);
    let poll = poll_fn(|cx| {
        catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(cx))).unwrap_or_else(|panic| {
            Poll::Ready(Outcome::Panicked(panic_message(&*panic).to_owned()))
        })
    });
    poll.await
}
