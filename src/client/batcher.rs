//! Hands a server's driver its calls in batches, and brings back those that it could not send.
//!
//! A driver connects when it has a batch and no connection. So retrying a batch, with a growing
//! pause, is also how every driver reconnects.

use std::ops::Range;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::backoff::Backoff;
use super::mailbox::{Call, Inbox, Responder};
use crate::error::{Error, Kind};

/// The most calls that share one round trip.
const LARGEST_BATCH: usize = 256;
/// An overload is warned of again only after this long without one.
const OVERLOAD_ENDS_AFTER: Duration = Duration::from_secs(60);

/// What a batcher needs to know about a request.
pub(crate) trait Request {
    /// A batch takes no more requests once their loads add up to 1. This bounds how long an urgent
    /// call can be held up by a batch in flight.
    fn load(&self) -> f32 {
        0.0
    }

    /// See [`Call::is_urgent`].
    fn is_urgent(&self) -> bool {
        false
    }
}

/// A call whose request is `Q` and whose answer is `A`.
pub(crate) struct ServerCall<Q, A> {
    pub request: Q,
    pub responder: Responder<A>,
}

impl<Q: Request, A> Call for ServerCall<Q, A> {
    fn is_abandoned(&self) -> bool {
        self.responder.is_abandoned()
    }

    fn is_urgent(&self) -> bool {
        self.request.is_urgent()
    }
}

/// Answers each of the calls with `error`.
pub(crate) fn fail<Q, A>(calls: impl IntoIterator<Item = ServerCall<Q, A>>, error: &Error) {
    for call in calls {
        call.responder.answer(Err(error.clone()));
    }
}

pub(crate) struct Batcher<Q, A> {
    /// For logs. `None` if it serves every queue of a store.
    queue: Option<String>,
    inbox: Inbox<ServerCall<Q, A>>,
    /// Calls that are known not to have run. They make up the next batch.
    to_retry: Vec<ServerCall<Q, A>>,
    /// How many batches in a row have been retries.
    retries: u32,
    retries_without_pause: u32,
    /// The latest run of full batches, with no stall between them.
    full_batches: Option<Range<Instant>>,
    last_overload: Option<Instant>,
}

impl<Q: Request, A> Batcher<Q, A> {
    /// `retries_without_pause` is how many refusals in a row a healthy server may give.
    pub fn new(
        queue: Option<&str>,
        inbox: Inbox<ServerCall<Q, A>>,
        retries_without_pause: u32,
    ) -> Self {
        Self {
            queue: queue.map(str::to_owned),
            inbox,
            to_retry: Vec::new(),
            retries: 0,
            retries_without_pause,
            full_batches: None,
            last_overload: None,
        }
    }

    /// The calls to retry if there are any, and otherwise new ones. `size` is told how many are
    /// waiting, and says how many to take. `None` once the mailbox has closed and is empty.
    ///
    /// Cancel-safe, but a retry's pause starts afresh.
    pub async fn next_batch(
        &mut self,
        size: impl FnOnce(usize) -> usize,
    ) -> Option<Vec<ServerCall<Q, A>>> {
        if self.to_retry.is_empty() {
            self.retries = 0;
        } else {
            self.retries = self.retries.saturating_add(1);
            if self.retries > self.retries_without_pause {
                sleep(Backoff::OUTAGE.after(self.retries - self.retries_without_pause)).await;
            }
            self.to_retry.retain(|call| !call.is_abandoned());
            if !self.to_retry.is_empty() {
                return Some(std::mem::take(&mut self.to_retry));
            }
        }
        let first = loop {
            let call = self.inbox.next().await?;
            if !call.is_abandoned() {
                break call;
            }
        };
        let mut batch = vec![first];
        let size = size(1 + self.inbox.len()).min(LARGEST_BATCH);
        let mut load = batch[0].request.load();
        while batch.len() < size
            && load < 1.0
            && let Some(call) = self.inbox.try_next()
        {
            if !call.is_abandoned() {
                load += call.request.load();
                batch.push(call);
            }
        }
        if load >= 1.0 || batch.len() == LARGEST_BATCH {
            self.shed_load();
        }
        Some(batch)
    }

    /// Refuses the calls that have waited behind full batches for half their time limit. Otherwise,
    /// under overload, every call would reach the server just as its caller gave up: all the work
    /// done, and none acknowledged.
    fn shed_load(&mut self) {
        let Some(limit) = self.inbox.time_limit() else {
            return;
        };
        // Calls that piled up while the server stalled are no sign of overload, and may soon clear.
        let now = Instant::now();
        let unbroken = self
            .full_batches
            .take()
            .filter(|run| now - run.end < limit / 4);
        let since = unbroken.map_or(now, |run| run.start);
        self.full_batches = Some(since..now);
        if now - since < limit / 2 {
            return;
        }
        let stale = self.inbox.take_stale(now + limit / 2);
        if stale.is_empty() {
            return;
        }
        let previous = self.last_overload.replace(Instant::now());
        if previous.is_none_or(|time| time.elapsed() > OVERLOAD_ENDS_AFTER) {
            tracing::warn!(queue = self.queue, "overloaded, so refusing calls");
        }
        let message = "overloaded: calls come faster than the server takes them";
        fail(stale, &Kind::Unavailable.error(message));
    }

    /// Waits until this many new calls are waiting. Cancel-safe.
    #[cfg(any(feature = "redis", feature = "postgres"))]
    pub async fn gather(&mut self, calls: usize) {
        self.inbox.until_holds(calls).await;
    }

    /// Has the calls tried again until their callers give up. They must be known not to have run.
    pub fn retry(&mut self, calls: impl IntoIterator<Item = ServerCall<Q, A>>) {
        self.to_retry.extend(calls);
    }

    #[cfg(any(feature = "redis", feature = "postgres"))]
    pub fn has_retries(&self) -> bool {
        !self.to_retry.is_empty()
    }

    /// For calls that were not sent because no connection could be made. They wait out an outage,
    /// but any other error, such as a refused password, is their answer.
    pub fn could_not_connect(&mut self, calls: Vec<ServerCall<Q, A>>, error: Error) {
        if error.is_unavailable() {
            self.report_outage(error);
            self.retry(calls);
        } else {
            fail(calls, &error);
        }
    }

    /// Warns at the start of an outage, and keeps the cause for the callers that run out of time.
    pub fn report_outage(&self, error: Error) {
        if self.inbox.set_outage(Some(error.clone())).is_none() {
            tracing::warn!(queue = self.queue, %error, "server unavailable");
        }
    }

    pub fn report_success(&self) {
        if self.inbox.set_outage(None).is_some() {
            tracing::debug!(queue = self.queue, "server is back");
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;
    use crate::client::closing::Closing;
    use crate::client::mailbox;

    struct FullBatch;

    impl Request for FullBatch {
        fn load(&self) -> f32 {
            1.0
        }
    }

    #[tokio::test(start_paused = true)]
    async fn under_overload_the_excess_is_refused_early_and_all_the_rest_is_acknowledged() {
        const LIMIT: Duration = Duration::from_secs(5);
        let closing = Closing::default();
        let (mailbox, inbox) = mailbox::open(&closing, Some(LIMIT));
        let server = tokio::spawn(async move {
            let (mut batcher, mut served) = (Batcher::new(None, inbox, 0), 0);
            while let Some(batch) = batcher.next_batch(|waiting| waiting).await {
                sleep(Duration::from_millis(100)).await;
                served += batch.len();
                batch
                    .into_iter()
                    .for_each(|call| call.responder.answer(Ok(())));
            }
            served
        });
        let caller = async |_| {
            let mut acknowledged = 0;
            for _ in 0..4 {
                let (sent, request) = (Instant::now(), FullBatch);
                match mailbox
                    .call(|responder| ServerCall { request, responder })
                    .await
                {
                    Ok(()) => acknowledged += 1,
                    Err(error) => assert!(error.to_string().contains("overloaded"), "{error}"),
                }
                assert!(sent.elapsed() < LIMIT * 3 / 5);
            }
            acknowledged
        };
        let acknowledged: usize = join_all((0..200).map(caller)).await.into_iter().sum();
        drop(mailbox);
        assert!((100..200).contains(&acknowledged), "{acknowledged}");
        assert_eq!(server.await.unwrap(), acknowledged);
    }
}
