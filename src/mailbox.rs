//! Carries calls to the task that talks to a server, with backpressure and a time limit.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::backoff::Backoff;
use crate::error::{Error, Kind};
use crate::post::post;

/// Calls that may wait for the task. Further callers wait to send theirs.
const CAPACITY: usize = 1024;
/// Calls that share one round trip.
const ROUND: usize = 256;

pub(crate) struct Call<C, R> {
    pub command: C,
    pub responder: oneshot::Sender<Result<R, Error>>,
}

impl<C, R> Call<C, R> {
    pub fn answer(self, answer: Result<R, Error>) {
        // The caller may have given up.
        let _ = self.responder.send(answer);
    }
}

/// Set once. Every [`Desk`] watches it for as long as it lives.
#[derive(Clone, Default)]
pub(crate) struct Closing(watch::Sender<bool>);

impl Closing {
    pub fn is_set(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits until every desk has finished its calls. After `limit` their callers have given up.
    pub async fn close(&self, limit: Duration) {
        self.0.send_replace(true);
        let _ = timeout(limit, self.0.closed()).await;
    }

    #[cfg(feature = "rabbitmq")]
    pub async fn wait(&self) {
        let _ = self.watch().wait_for(|closing| *closing).await;
    }

    pub fn watch(&self) -> watch::Receiver<bool> {
        self.0.subscribe()
    }
}

/// The callers' end.
pub(crate) struct Mailbox<C, R> {
    calls: mpsc::Sender<Call<C, R>>,
    trouble: watch::Receiver<Option<Error>>,
    closing: Closing,
    limit: Duration,
}

/// The task's end.
pub(crate) struct Desk<C, R> {
    pub queue: String,
    calls: mpsc::Receiver<Call<C, R>>,
    /// Why calls are waiting, for those that run out of time.
    trouble: watch::Sender<Option<Error>>,
    closing: watch::Receiver<bool>,
    refusals: u32,
}

pub(crate) fn open<C, R>(
    queue: &str,
    closing: &Closing,
    limit: Duration,
) -> (Mailbox<C, R>, Desk<C, R>) {
    let (sender, calls) = mpsc::channel(CAPACITY);
    let desk = Desk {
        queue: queue.to_owned(),
        calls,
        trouble: watch::Sender::new(None),
        closing: closing.watch(),
        refusals: 0,
    };
    let mailbox = Mailbox {
        calls: sender,
        trouble: desk.trouble.subscribe(),
        closing: closing.clone(),
        limit,
    };
    (mailbox, desk)
}

impl<C: Send + 'static, R: Send + 'static> Mailbox<C, R> {
    pub async fn ask(&self, command: C) -> Result<R, Error> {
        if self.closing.is_set() {
            return Err(Error::closed());
        }
        let (responder, answer) = oneshot::channel();
        let exchange = async {
            post(&self.calls, Call { command, responder }).await;
            answer.await.ok()
        };
        match timeout(self.limit, exchange).await {
            Ok(Some(answer)) => answer,
            Ok(None) if self.closing.is_set() => Err(Error::closed()),
            Ok(None) => Err(Kind::Unavailable.error("the runtime that opened the queue has ended")),
            Err(_) => {
                let message = format!("no answer within the time limit of {:?}", self.limit);
                Err(match self.trouble.borrow().clone() {
                    Some(cause) => Kind::Unavailable.because(message, cause),
                    None => Kind::Unavailable.error(message),
                })
            }
        }
    }

    #[cfg(feature = "redis")]
    pub fn is_served(&self) -> bool {
        !self.calls.is_closed()
    }
}

impl<C, R> Desk<C, R> {
    /// Makes `calls` the next round. Those left in it from the last round are tried again, after
    /// a pause, until their callers give up.
    ///
    /// `share` says how many to take of those that are waiting. Cancel-safe if `calls` is empty.
    ///
    /// False once every mailbox is gone, or the queue is closing and no call is left.
    pub async fn next_round(
        &mut self,
        calls: &mut Vec<Call<C, R>>,
        share: impl Fn(usize) -> usize,
    ) -> bool {
        self.refusals = match calls.is_empty() {
            true => 0,
            false => self.refusals.saturating_add(1),
        };
        // A redirection and then a missing script are routine.
        if self.refusals > 2 {
            sleep(Backoff::OUTAGE.after(self.refusals - 2)).await;
        }
        loop {
            calls.retain(|call| !call.responder.is_closed());
            if !calls.is_empty() {
                return true;
            }
            let is_open = !self.calls.is_closed();
            tokio::select! {
                biased;
                _ = self.closing.wait_for(|closing| *closing), if is_open => self.calls.close(),
                first = self.calls.recv() => match first {
                    Some(call) => calls.push(call),
                    None => return false,
                },
            }
            let size = share(calls.len() + self.calls.len()).min(ROUND);
            while calls.len() < size
                && let Ok(call) = self.calls.try_recv()
            {
                calls.push(call);
            }
        }
    }

    pub fn report(&self, error: Error) {
        if self.trouble.borrow().is_none() {
            tracing::warn!(queue = self.queue, %error, "server unavailable");
        }
        self.trouble.send_replace(Some(error));
    }

    pub fn report_success(&self) {
        if (self.trouble).send_if_modified(|trouble| trouble.take().is_some()) {
            tracing::debug!(queue = self.queue, "server is back");
        }
    }
}
