//! The task that sends one lane's calls. A *round* is one batch of calls, sent in one round trip.
//!
//! This file decides when to connect and when to send. The server's [`Session`] sends the round and reads
//! what comes back. A call is sent again only if the server said that it did not run it. After a timeout or
//! a broken connection its outcome is unknown, and its caller is told so.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_core::future::BoxFuture;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout};

use super::Lane;
use crate::client::batcher::{Batcher, Request, ServerCall};
use crate::client::mailbox::Inbox;
use crate::error::Error;

/// A round's fixed cost is that of a few calls, so smaller ones are not worth splitting.
const SMALLEST_SPLIT: usize = 16;
/// How long calls wait for others, while a round is in flight.
const GATHERING: Duration = Duration::from_millis(1);
/// How often a lane that has borrowed a connection asks the server for its own again.
const BORROW_FOR: Duration = Duration::from_secs(60);

/// One lane's dealings with its server.
pub(crate) trait Session: Send + Sized + 'static {
    type Request: Request + Send;
    type Answer: Send;
    /// Clones share it.
    type Connection: Clone + Send;
    /// A round that was sent, and what came back.
    type Round: Send;

    /// An idle connection is closed after this long, since a gateway may drop it without a word.
    const IDLE_LIMIT: Duration;
    /// How many refusals in a row a healthy server may give.
    const RETRIES_WITHOUT_PAUSE: u32;

    fn connect(&mut self) -> impl Future<Output = Result<Self::Connection, Error>> + Send;

    /// False if it is known to be broken, or to lead to the wrong server.
    fn is_usable(&mut self, connection: &Self::Connection) -> bool;

    /// Whether a round may be sent while another is in flight, so that the server works on one while the
    /// client prepares the other.
    fn can_overlap(&self) -> bool;

    /// The round is sent when the future is first polled.
    fn send(
        &self,
        connection: Self::Connection,
        calls: Vec<Call<Self>>,
    ) -> BoxFuture<'static, Self::Round>;

    /// Answers every call that is not to be retried.
    fn finish(&mut self, round: Self::Round) -> Outcome<Self>;

    fn close(connection: Self::Connection) -> impl Future<Output = ()> + Send;
}

pub(crate) type Call<S> = ServerCall<<S as Session>::Request, <S as Session>::Answer>;

/// What a round leaves for the driver to do.
pub(crate) struct Outcome<S: Session> {
    /// Calls that are known not to have run.
    pub retry: Vec<Call<S>>,
    /// Whether the server is serving, or else why not. `None` if the round did not show it.
    pub service: Option<Result<(), Error>>,
    pub must_reconnect: bool,
}

impl<S: Session> Default for Outcome<S> {
    fn default() -> Self {
        Self {
            retry: Vec::new(),
            service: None,
            must_reconnect: false,
        }
    }
}

/// The connection of each lane, in the order of [`Lane`].
type Connections<S> = [Option<<S as Session>::Connection>; 4];

pub(super) struct Driver<S: Session> {
    lane: Lane,
    session: S,
    batcher: Batcher<S::Request, S::Answer>,
    connections: Arc<Mutex<Connections<S>>>,
    /// When it took its connection from another lane, if it did.
    borrowed: Option<Instant>,
    /// At most two.
    in_flight: FuturesOrdered<BoxFuture<'static, S::Round>>,
}

impl<S: Session> Driver<S> {
    pub fn new(
        lane: Lane,
        session: S,
        inbox: Inbox<Call<S>>,
        connections: Arc<Mutex<Connections<S>>>,
    ) -> Self {
        Self {
            lane,
            session,
            batcher: Batcher::new(None, inbox, S::RETRIES_WITHOUT_PAUSE),
            connections,
            borrowed: None,
            in_flight: FuturesOrdered::new(),
        }
    }

    /// Returns once the store is closed or dropped, and every call is answered.
    pub async fn run(mut self) {
        loop {
            // A retry goes alone, since a round of new calls would reset its backoff.
            let may_overlap = self.session.can_overlap() && !self.batcher.has_retries();
            let splits = may_overlap && self.lane == Lane::Calls;
            let next = self
                .batcher
                .next_batch(|waiting| round_size(waiting, splits));
            let mut calls = match timeout(S::IDLE_LIMIT, next).await {
                Ok(Some(calls)) => calls,
                Ok(None) => return self.disconnect().await,
                Err(_) => {
                    self.disconnect().await;
                    continue;
                }
            };
            match self.connect().await {
                Ok(connection) => {
                    // Connecting may have taken long.
                    calls.retain(|call| !call.responder.is_abandoned());
                    let size = calls.len();
                    if size > 0 {
                        self.send(connection, calls);
                    }
                    if may_overlap {
                        self.overlap(size, splits).await;
                    }
                    while let Some(round) = self.in_flight.next().await {
                        self.finish(round);
                    }
                }
                Err(error) => self.batcher.could_not_connect(calls, error),
            }
        }
    }

    /// Keeps a second round behind the one in flight, which has `size` calls, for as long as all goes well.
    async fn overlap(&mut self, mut size: usize, splits: bool) {
        while !self.in_flight.is_empty() && !self.batcher.has_retries() {
            let next = async {
                // The first round must be on its way, or the server would answer both together.
                yield_now().await;
                if splits {
                    // Callers on other threads come back one by one, and each would get a round to itself.
                    let _ = timeout(GATHERING, self.batcher.gather(size.max(SMALLEST_SPLIT))).await;
                }
                self.batcher
                    .next_batch(|waiting| round_size(size + waiting, splits))
                    .await
            };
            let calls = tokio::select! {
                biased;
                Some(round) = self.in_flight.next() => return self.finish(round),
                calls = next => calls,
            };
            let Some(calls) = calls else {
                return;
            };
            // If we reconnected now, the first round's failure would drop the new connection.
            let Some(connection) = self.usable_connection() else {
                return self.batcher.retry(calls);
            };
            size = calls.len();
            self.send(connection, calls);
            if let Some(round) = self.in_flight.next().await {
                self.finish(round);
            }
        }
    }

    fn send(&mut self, connection: S::Connection, calls: Vec<Call<S>>) {
        self.in_flight
            .push_back(self.session.send(connection, calls));
    }

    fn finish(&mut self, round: S::Round) {
        let outcome = self.session.finish(round);
        match outcome.service {
            Some(Ok(())) => self.batcher.report_success(),
            Some(Err(error)) => self.batcher.report_outage(error),
            None => {}
        }
        self.batcher.retry(outcome.retry);
        if outcome.must_reconnect {
            self.set_connection(None);
        }
    }

    /// A server that turns a new connection away, as for a changed password or at its limit, goes on serving
    /// the open ones. So the lane then borrows another's.
    async fn connect(&mut self) -> Result<S::Connection, Error> {
        let open = self.usable_connection();
        if let Some(open) = &open
            && self.borrowed.is_none_or(|time| time.elapsed() < BORROW_FOR)
        {
            return Ok(open.clone());
        }
        let (connection, borrowed) = match self.session.connect().await {
            Ok(own) => (own, None),
            Err(error) if error.is_denied() || error.is_full() => {
                let others = self.connections().clone();
                let mut others = others.into_iter().flatten();
                let other = others.find(|other| self.session.is_usable(other));
                let other = other.ok_or_else(|| error.clone())?;
                tracing::warn!(%error, "sharing a connection, since the server refused another");
                (other, Some(Instant::now()))
            }
            Err(error) => (open.ok_or(error)?, Some(Instant::now())),
        };
        self.borrowed = borrowed;
        self.set_connection(Some(connection.clone()));
        Ok(connection)
    }

    fn usable_connection(&mut self) -> Option<S::Connection> {
        let mut connections = self
            .connections
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let own = &mut connections[self.lane as usize];
        own.take_if(|open| !self.session.is_usable(open));
        own.clone()
    }

    async fn disconnect(&mut self) {
        if let Some(connection) = self.set_connection(None) {
            S::close(connection).await;
        }
    }

    /// Returns the one before.
    fn set_connection(&self, connection: Option<S::Connection>) -> Option<S::Connection> {
        std::mem::replace(&mut self.connections()[self.lane as usize], connection)
    }

    fn connections(&self) -> MutexGuard<'_, Connections<S>> {
        (self.connections.lock()).unwrap_or_else(PoisonError::into_inner)
    }
}

/// How many of the outstanding calls go in one round. Only a flood of calls is spread over two: a worker's
/// results and its claim belong together.
fn round_size(outstanding: usize, splits: bool) -> usize {
    match splits {
        true => outstanding.div_ceil(2).max(SMALLEST_SPLIT),
        false => outstanding,
    }
}
