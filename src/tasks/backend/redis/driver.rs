//! The task that sends one queue's calls. A *round* is one batch of calls, sent in one round trip.
//! Two rounds may be in flight on its connection, so that the server works on one while the client
//! prepares the other.
//!
//! This file decides when to send a round. `session` sends it and deals with the outcome.

use futures_core::future::BoxFuture;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::task::yield_now;

use super::script_run::Call;
use super::session::{Round, Session};

/// A script's fixed cost is that of a few calls, so smaller rounds are not worth splitting.
const SMALLEST_SPLIT: usize = 16;

enum State {
    /// Nothing is in flight. Only now may the driver connect, or retry calls.
    Idle,
    /// One round of this many calls is in flight, and a second may follow it.
    OneInFlight {
        calls: usize,
    },
    /// Two rounds are in flight, the later with this many calls.
    TwoInFlight {
        calls: usize,
    },
    /// Nothing more may be sent until every round in flight has ended.
    Draining,
    Closed,
}

pub(super) struct Driver {
    session: Session,
    in_flight: FuturesOrdered<BoxFuture<'static, Round>>,
}

impl Driver {
    pub fn new(session: Session) -> Self {
        Self {
            session,
            in_flight: FuturesOrdered::new(),
        }
    }

    /// Returns once the queue is closed or dropped, and every call is answered.
    pub async fn run(mut self) {
        let mut state = State::Idle;
        loop {
            state = match state {
                State::Idle => self.send_first().await,
                State::OneInFlight { calls } => self.send_second_or_finish(calls).await,
                State::TwoInFlight { calls } => {
                    self.finish_oldest().await;
                    match self.session.can_overlap() {
                        true => State::OneInFlight { calls },
                        false => State::Draining,
                    }
                }
                State::Draining if self.in_flight.is_empty() => State::Idle,
                State::Draining => {
                    self.finish_oldest().await;
                    State::Draining
                }
                State::Closed => return,
            };
        }
    }

    async fn send_first(&mut self) -> State {
        let can_overlap = self.session.can_overlap();
        let size = |waiting| match can_overlap {
            true => half_of(waiting),
            false => waiting,
        };
        let is_retry = self.session.batcher.has_retries();
        let Some(batch) = self.session.batcher.next_batch(size).await else {
            return State::Closed;
        };
        let calls = batch.len();
        // A retry goes alone, since a round of new calls would reset its backoff.
        match self.send(batch).await && !is_retry && self.session.can_overlap() {
            true => State::OneInFlight { calls },
            false => State::Draining,
        }
    }

    async fn send_second_or_finish(&mut self, first_calls: usize) -> State {
        let next_batch = async {
            // The first round must be on its way, or the server would answer both together.
            yield_now().await;
            let size = |waiting| half_of(first_calls + waiting);
            self.session.batcher.next_batch(size).await
        };
        let batch = tokio::select! {
            biased;
            Some(round) = self.in_flight.next() => {
                self.session.finish(round);
                return State::Idle;
            }
            batch = next_batch => batch,
        };
        let Some(batch) = batch else {
            return State::Draining;
        };
        self.session.drop_stale_connection();
        if !self.session.is_connected() {
            // If we reconnected now, the first round's failure would drop the new connection.
            self.session.batcher.retry(batch);
            return State::Draining;
        }
        let calls = batch.len();
        match self.send(batch).await {
            true => State::TwoInFlight { calls },
            false => State::Draining,
        }
    }

    /// False if nothing could be sent.
    async fn send(&mut self, calls: Vec<Call>) -> bool {
        let round = self.session.start(calls).await;
        round.map(|round| self.in_flight.push_back(round)).is_some()
    }

    async fn finish_oldest(&mut self) {
        if let Some(round) = self.in_flight.next().await {
            self.session.finish(round);
        }
    }
}

/// The size of a round, if the outstanding calls are to be spread over two.
fn half_of(calls: usize) -> usize {
    calls.div_ceil(2).max(SMALLEST_SPLIT)
}
