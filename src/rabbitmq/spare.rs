//! Reads the spare queue, where suspects wait for their turn.
//!
//! It is never prefetched. So a message that the broker gets back from here was running, and the
//! broker's count of its deliveries is a count of its own crashes.
//!
//! The queue also takes ordinary messages while the ready queue is missing. Those should hold up no
//! others, so turns alone are taken only once a suspect has been seen.

use std::sync::Arc;
use std::time::Duration;

use lapin::Channel;
use lapin::options::QueueDeclareOptions;
use tokio::time::{Instant, sleep_until};

use super::handle::{Cancellation, DeliveryHandle};
use super::isolation;
use super::shared::Shared;
use super::topology::FinalQueue;
use crate::error::Error;

/// With no subscription, a consumer must ask. Asking costs the broker no write.
const COUNT_EVERY: Duration = Duration::from_secs(1);

/// What the queue is thought to hold.
#[derive(Clone, Copy)]
pub(super) enum Contents {
    Nothing { as_of: Instant },
    Messages,
    Suspects,
}

impl Contents {
    fn counted(messages: u32) -> Self {
        let as_of = Instant::now();
        match messages {
            0 => Self::Nothing { as_of },
            _ => Self::Messages,
        }
    }
}

pub(super) struct Spare {
    shared: Arc<Shared>,
    /// Its own, since the broker closes a channel that asks for a deleted queue.
    channel: Channel,
    pub contents: Contents,
}

impl Spare {
    pub async fn open(shared: &Arc<Shared>, channel: Channel) -> Result<Self, Error> {
        let mut spare = Self {
            shared: shared.clone(),
            channel,
            contents: Contents::Messages,
        };
        spare.count().await?;
        Ok(spare)
    }

    /// Waits until it is time to count or to fetch.
    pub async fn until_due(&self) {
        match self.contents {
            Contents::Nothing { as_of } => sleep_until(as_of + COUNT_EVERY).await,
            Contents::Messages => isolation::until_others_may_run().await,
            Contents::Suspects => isolation::until_a_suspect_may_run().await,
        }
    }

    pub async fn count(&mut self) -> Result<(), Error> {
        let passive = QueueDeclareOptions {
            passive: true,
            ..Default::default()
        };
        let name = self.shared.topology.final_queue(FinalQueue::Spare);
        let asking = (self.channel).queue_declare(name, passive, Default::default());
        let queue = self.shared.broker.request(asking).await?;
        self.contents = Contents::counted(queue.message_count());
        Ok(())
    }

    pub async fn fetch(&mut self) -> Result<Option<DeliveryHandle>, Error> {
        let name = self.shared.topology.final_queue(FinalQueue::Spare);
        let getting = self.channel.basic_get(name, Default::default());
        let Some(message) = self.shared.broker.request(getting).await? else {
            self.contents = Contents::counted(0);
            return Ok(None);
        };
        let (shared, never) = (self.shared.clone(), Cancellation::default());
        let handle = DeliveryHandle::new(shared, FinalQueue::Spare, message.delivery, never);
        self.contents = match Contents::counted(message.message_count) {
            Contents::Messages if handle.history.is_suspect() => Contents::Suspects,
            contents => contents,
        };
        Ok(Some(handle))
    }
}
