//! The state that a `RabbitQueue` shares with its clones, consumers and deliveries.

use std::sync::Arc;

use super::broker::Broker;
use super::message::Message;
use super::options::Options;
use super::publisher;
use super::topology::Topology;
use crate::client::closing::Closing;
use crate::client::mailbox::Mailbox;
use crate::error::Error;

pub(super) struct Shared {
    pub broker: Arc<Broker>,
    pub topology: Arc<Topology>,
    pub options: Options,
    pub publisher: Mailbox<publisher::Call>,
    /// Refuses the user's calls, and ends the consumers.
    pub closing: Closing,
    /// Set after that, since consumers hand their messages back through the publisher.
    pub publisher_closing: Closing,
}

impl Shared {
    /// Returns once the broker has confirmed the message.
    pub async fn publish(&self, request: Message) -> Result<(), Error> {
        let call = |responder| publisher::Call { request, responder };
        self.publisher.call(call).await
    }
}
