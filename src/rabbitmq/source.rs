//! The messages that a consumer holds and has not yet yielded.
//!
//! The broker's `consumer_timeout` runs from when it sends a message, not from when a handler gets
//! it, and running out ends every delivery. So no message may wait here for long. When one has, the
//! source stops prefetching, hands back what it holds, and then fetches one message for each
//! request. It prefetches again when the queue is empty or the caller has become quick.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::feeder::Feeder;
use super::handle::DeliveryHandle;
use crate::error::{Error, Kind};

/// A small part of the shortest `consumer_timeout` that RabbitMQ supports, a minute, yet longer
/// than a handler's usual hiccup. A client cannot read the broker's setting.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// How many messages the caller's pace is averaged over.
const PACE_SAMPLE: u32 = 64;

pub(super) fn is_stale(handle: &DeliveryHandle) -> bool {
    handle.waiting_since.elapsed() >= LONGEST_WAIT
}

pub(super) struct Source {
    feeder: Feeder,
    /// `None` between the requests of a slow caller.
    feeding: Option<Feeding>,
    /// Why the last feeding failed.
    failure: Option<Error>,
    /// Oldest first.
    waiting: VecDeque<DeliveryHandle>,
    /// The subscription's, one for each message that is yielded.
    permits: Arc<Semaphore>,
    pace: Pace,
}

/// A running task of the feeder.
struct Feeding {
    task: JoinHandle<Result<(), Error>>,
    arrivals: mpsc::UnboundedReceiver<DeliveryHandle>,
    /// Dropped to end the task.
    stop: Option<oneshot::Sender<()>>,
}

/// How a feeding begins.
enum Start {
    Consuming(lapin::Consumer),
    Prefetch,
    /// With one message, which also ends it. If there is none, it prefetches.
    FetchOne,
}

impl Feeding {
    fn spawn(feeder: Feeder, start: Start) -> Self {
        let (sender, arrivals) = mpsc::unbounded_channel();
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let consumer = match start {
                Start::Consuming(consumer) => consumer,
                Start::Prefetch => feeder.consume().await?,
                Start::FetchOne => match feeder.fetch_one(&sender).await? {
                    true => return Ok(()),
                    false => feeder.consume().await?,
                },
            };
            feeder.prefetch(consumer, &sender, stopped).await
        });
        Self {
            task,
            arrivals,
            stop: Some(stop),
        }
    }
}

impl Source {
    pub async fn open(feeder: Feeder, permits: Arc<Semaphore>) -> Result<Self, Error> {
        let start = Start::Consuming(feeder.consume().await?);
        Ok(Self {
            feeding: Some(Feeding::spawn(feeder.clone(), start)),
            failure: None,
            waiting: VecDeque::new(),
            permits,
            pace: Pace::default(),
            feeder,
        })
    }

    /// After an error there are no more messages. Cancel-safe.
    pub async fn next(&mut self) -> Result<(DeliveryHandle, Option<OwnedSemaphorePermit>), Error> {
        loop {
            if let Some(error) = &self.failure {
                return Err(error.clone());
            }
            if self.waiting.is_empty() && self.feeding.is_some() {
                self.receive().await;
                continue;
            }
            let permit = self.permits.clone().acquire_owned().await.ok();
            match self.waiting.pop_front() {
                Some(handle) if handle.is_lost() => {
                    self.waiting.push_front(handle);
                    // The feeding's own error says more, if it has one.
                    self.stop_feeding().await;
                    let lost = || Kind::Unavailable.error("prefetched messages were taken back");
                    self.failure.get_or_insert_with(lost);
                }
                Some(handle) => {
                    self.pace.last_yield = Some(Instant::now());
                    return Ok((handle, permit));
                }
                None => {
                    let start = match self.pace.keeps_up(self.feeder.shared.options.prefetch) {
                        true => Start::Prefetch,
                        false => Start::FetchOne,
                    };
                    self.feeding = Some(Feeding::spawn(self.feeder.clone(), start));
                }
            }
        }
    }

    /// Takes a message that was never yielded, from either queue.
    pub fn put_back(&mut self, handle: DeliveryHandle) {
        self.waiting.push_front(handle);
    }

    /// Hands back every waiting message, if the oldest has waited too long. Cancel-safe.
    pub async fn hand_back_stale(&mut self) {
        if self.waiting.is_empty()
            && let Some(feeding) = &mut self.feeding
        {
            self.waiting.extend(feeding.arrivals.try_recv());
        }
        if self.waiting.front().is_some_and(is_stale) {
            let queue = &self.feeder.shared.topology.name;
            tracing::debug!(queue, "prefetching paused");
            self.pace = Pace::default();
            self.hand_back().await;
        }
    }

    /// Hands back every waiting message. One that cannot go back, as when the broker blocks
    /// publishers, can still be yielded. Cancel-safe.
    pub async fn hand_back(&mut self) {
        self.stop_feeding().await;
        let calls: Vec<_> = self.waiting.iter().map(DeliveryHandle::hand_back).collect();
        join_all(calls).await;
        self.waiting.retain(|handle| handle.acker.usable());
        for handle in &mut self.waiting {
            (handle.waiting_since, handle.is_stuck) = (Instant::now(), true);
        }
    }

    async fn stop_feeding(&mut self) {
        while let Some(feeding) = &mut self.feeding {
            feeding.stop = None;
            self.receive().await;
        }
    }

    /// Waits for a message to arrive, or for the feeding to end.
    async fn receive(&mut self) {
        let Some(feeding) = &mut self.feeding else {
            return;
        };
        if let Some(handle) = feeding.arrivals.recv().await {
            return self.waiting.push_back(handle);
        }
        self.failure = match (&mut feeding.task).await {
            Ok(outcome) => outcome.err(),
            Err(error) => Some(Kind::Unavailable.because("consuming failed", error)),
        };
        self.feeding = None;
    }
}

/// Measures the time that a caller spends between messages, which leaves out the time to fetch them.
#[derive(Default)]
struct Pace {
    last_yield: Option<Instant>,
    requests: u32,
    away: Duration,
}

impl Pace {
    /// Counts a request. True if, over a whole sample, the caller was quick enough to take
    /// `prefetch` messages in half of `LONGEST_WAIT`.
    fn keeps_up(&mut self, prefetch: u16) -> bool {
        self.away += self
            .last_yield
            .take()
            .map_or(Duration::ZERO, |at| at.elapsed());
        self.requests += 1;
        if self.requests < PACE_SAMPLE {
            return false;
        }
        let mean = std::mem::take(self).away / PACE_SAMPLE;
        mean * prefetch.into() < LONGEST_WAIT / 2
    }
}
