//! What both designs do.

use std::time::Duration;

use anyhow::Result;
use duewheel::rabbitmq::RabbitQueue;
use futures_util::{Stream, StreamExt};

pub trait Contender {
    /// Returns once the broker has confirmed it.
    async fn send(&self, number: u64, delay: Duration) -> Result<()>;

    /// The numbers of the messages that fall due, each acknowledged.
    async fn arrivals(&self) -> Result<impl Stream<Item = Result<u64>>>;
}

impl Contender for RabbitQueue<u64> {
    async fn send(&self, number: u64, delay: Duration) -> Result<()> {
        Ok(self.publish(&number, delay).await?)
    }

    async fn arrivals(&self) -> Result<impl Stream<Item = Result<u64>>> {
        Ok(self.consumer().then(async |delivery| {
            let delivery = delivery?;
            delivery.ack().await?;
            Ok(*delivery.payload())
        }))
    }
}
