//! A consumer's connection, and the choice between the two queues that it reads.
//!
//! This connection never publishes, so consuming goes on while the broker blocks publishers.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::connection::Connection;
use super::feeder::Feeder;
use super::handle::DeliveryHandle;
use super::isolation::{self, Turn};
use super::shared::Shared;
use super::source::Source;
use super::spare::{Contents, Spare};
use super::supervisor::Slot;
use crate::error::{Error, Kind};

/// How often to look for messages that have waited too long to be yielded.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(500);

type Found = (DeliveryHandle, Option<OwnedSemaphorePermit>, Turn);

pub(super) struct Subscription {
    shared: Arc<Shared>,
    connection: Connection,
    pub ready: Source,
    spare: Spare,
    /// Keeps yielded, unsettled messages within `prefetch`. The broker's own limit covers neither
    /// single fetches nor the messages of an earlier spell of prefetching.
    permits: Arc<Semaphore>,
    /// Counts the deliveries that still need this connection: each holds a receiver, and `end`
    /// waits until all are dropped.
    keep_open: watch::Sender<()>,
}

impl Subscription {
    pub async fn open(shared: &Arc<Shared>, redeclare: bool) -> Result<Self, Error> {
        let Shared {
            broker, topology, ..
        } = &**shared;
        let purpose = format!("consumer of {}", topology.name);
        let mut connection = Connection::open(broker, purpose).await?;
        if redeclare {
            topology.declare(broker, &connection.channel).await?;
        }
        let spare = Spare::open(shared, connection.second_channel(broker).await?).await?;
        let channel = &connection.channel;
        let limiting = channel.basic_qos(shared.options.prefetch, Default::default());
        broker.request(limiting).await?;
        let permits = Arc::new(Semaphore::new(shared.options.prefetch.into()));
        let ready = Source::open(Feeder::new(shared, channel), permits.clone()).await?;
        Ok(Self {
            shared: shared.clone(),
            connection,
            ready,
            spare,
            permits,
            keep_open: watch::Sender::new(()),
        })
    }

    /// The next message whose turn it is. After an error or a cancellation, call only `end`.
    pub async fn next(&mut self) -> Result<(DeliveryHandle, Slot), Error> {
        loop {
            self.ready.hand_back_stale().await;
            // Whatever the cause, it is an outage. The broker reports even a `consumer_timeout` as
            // `PRECONDITION_FAILED`, which elsewhere means conflicting settings.
            let found = (self.look().await)
                .map_err(|error| Kind::Unavailable.because(&self.shared.broker, error))?;
            let Some((handle, permit, turn)) = found else {
                continue;
            };
            // One that cannot be moved runs where it is: a full broker needs its queues drained.
            if handle.history.is_suspect() && !turn.is_alone() && !handle.is_stuck {
                self.ready.put_back(handle);
                self.ready.hand_back().await;
                self.spare.contents = Contents::Suspects;
                continue;
            }
            let slot = Slot {
                _permit: permit,
                _turn: turn,
                _keep_open: self.keep_open.subscribe(),
                _closing: self.shared.closing.watch(),
            };
            return Ok((handle, slot));
        }
    }

    /// Waits for either queue, for at most `CHECK_INTERVAL`.
    async fn look(&mut self) -> Result<Option<Found>, Error> {
        let spare_is_due = async {
            self.spare.until_due().await;
            self.permits.clone().acquire_owned().await.ok()
        };
        let next_ready = async {
            isolation::until_others_may_run().await;
            self.ready.next().await
        };
        tokio::select! {
            biased;
            permit = spare_is_due => self.look_in_spare(permit).await,
            next = next_ready => {
                let (handle, permit) = next?;
                let Some(turn) = Turn::shared() else {
                    self.ready.put_back(handle);
                    return Ok(None);
                };
                Ok(Some((handle, permit, turn)))
            }
            // A source that is not prefetching hears nothing of a lost connection.
            () = std::future::ready(()), if !self.connection.is_open() => {
                Err(Kind::Unavailable.error("the connection was lost"))
            }
            () = sleep(CHECK_INTERVAL) => Ok(None),
        }
    }

    /// The turn is taken first, so that a suspect is never held while it waits for one.
    async fn look_in_spare(
        &mut self,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Result<Option<Found>, Error> {
        let turn = match self.spare.contents {
            Contents::Nothing { .. } => return self.spare.count().await.map(|()| None),
            Contents::Messages => Turn::shared(),
            Contents::Suspects => Turn::alone(),
        };
        let Some(turn) = turn else { return Ok(None) };
        if turn.is_alone() {
            // A crash would make suspects of these too.
            self.ready.hand_back().await;
            turn.wait_for_others().await;
        }
        let fetched = self.spare.fetch().await?;
        Ok(fetched.map(|handle| (handle, permit, turn)))
    }

    /// Hands back the messages that were never yielded, waits for the others to be settled, and
    /// disconnects.
    pub async fn end(mut self) {
        let (closing, limit) = (&self.shared.closing, self.shared.options.timeout);
        // If this fails, the broker still requeues the messages.
        let _ = timeout(limit, self.ready.hand_back()).await;
        drop(self.ready);
        tokio::select! {
            () = self.keep_open.closed() => {}
            () = async { closing.wait().await; sleep(limit).await } => {}
        }
        self.connection.close().await;
    }
}
