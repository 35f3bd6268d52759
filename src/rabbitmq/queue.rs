//! `RabbitQueue`: opening, publishing and closing.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::broker::Broker;
use super::connection::Connection;
use super::consumer::Consumer;
use super::ladder::check_delay;
use super::message::{Destination, History, Message};
use super::options::Options;
use super::publisher::{self, Publisher};
use super::shared::Shared;
use super::topology::Topology;
use super::version;
use crate::client::batcher::Batcher;
use crate::client::closing::Closing;
use crate::client::mailbox;
use crate::client::payload;
use crate::error::Error;

/// Messages of type `T` that a RabbitMQ broker holds until they are due. They are stored as JSON.
///
/// Clones share one connection for publishing, which reconnects for as long as it takes. The
/// [module's page](super) has an example.
pub struct RabbitQueue<T> {
    shared: Arc<Shared>,
    payload: PhantomData<fn(T) -> T>,
}

impl<T> RabbitQueue<T> {
    /// As [`open_with`](Self::open_with), with the default [`Options`].
    pub async fn open(url: &str, name: &str) -> Result<Self, Error> {
        Self::open_with(url, name, Options::default()).await
    }

    /// Connects, and declares the exchanges and queues of `name` unless they exist. The first time
    /// takes a few seconds.
    ///
    /// The URL is `amqp://USER:PASSWORD@HOST:PORT/VHOST`, in which only the host is needed. For
    /// TLS write `amqps`, and add `?ca=PATH` to trust a private CA, or `?cert=PATH&key=PATH` to
    /// present a client certificate. A name is any text of 1 to 128 bytes with no control character.
    ///
    /// # Errors
    ///
    /// - [`Error::is_invalid_input`]: a bad URL, name or option.
    /// - [`Error::is_unavailable`]: the broker cannot be reached.
    /// - [`Error::is_full`]: its limit on queues leaves no room for this name's, or it stayed at
    ///   its limit on connections for the whole time limit.
    /// - [`Error::is_denied`]: it refused the credentials, the vhost or a permission, or a
    ///   certificate was refused.
    /// - [`Error::is_incompatible`]: it is older than 3.10, or one of the names is taken by an
    ///   exchange or queue with other settings.
    ///
    /// It works in steps. After any error, the queues that it had declared remain until
    /// [`remove_topology`].
    pub async fn open_with(url: &str, name: &str, options: Options) -> Result<Self, Error> {
        options.check()?;
        let topology = Arc::new(Topology::of(name)?);
        let broker = Arc::new(Broker::parse(url, options.timeout).await?);
        version::check_version(&broker).await?;
        let connection = Connection::open_when_free(&broker, publisher::purpose(&topology)).await?;
        topology.declare(&broker, &connection.channel).await?;
        let publisher_closing = Closing::default();
        let (mailbox, inbox) = mailbox::open(&publisher_closing, Some(options.timeout));
        let publisher = Publisher {
            batcher: Batcher::new(Some(name), inbox, publisher::RETRIES_WITHOUT_PAUSE),
            broker: broker.clone(),
            topology: topology.clone(),
            connection: Some(connection),
            must_reconnect: false,
        };
        tokio::spawn(publisher.run());
        let shared = Shared {
            broker,
            topology,
            options,
            publisher: mailbox,
            closing: Closing::default(),
            publisher_closing,
        };
        Ok(Self {
            shared: Arc::new(shared),
            payload: PhantomData,
        })
    }

    /// The name that it was opened with.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.shared.topology.name
    }

    /// Has `payload` delivered after `delay`, rounded up to whole milliseconds. `Ok` means that
    /// the broker has confirmed a persistent message in a queue. Concurrent calls share that wait.
    ///
    /// # Errors
    ///
    /// - [`Error::is_invalid_input`]: the delay is over [`MAX_DELAY`](super::MAX_DELAY), or the
    ///   payload is too large, cannot be JSON, would be changed by it (as a NaN is), or is nested
    ///   more than 127 levels deep.
    /// - [`Error::is_unavailable`]: no confirmation came in time. The message may be stored all
    ///   the same. [`Error::is_full`] holds too if the broker is low on memory or disk, or at
    ///   its limit on connections or queues.
    ///
    /// # Cancel safety
    ///
    /// A dropped call publishes the message once or not at all.
    pub fn publish<'a>(
        &'a self,
        payload: &T,
        delay: Duration,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, T>
    where
        T: Serialize,
    {
        // Encode before the `async` block, so that the future does not hold `&T` and is `Send` for
        // any `T`.
        let json = payload::encode(payload, self.shared.options.max_payload);
        async move {
            check_delay(delay)?;
            let message = Message {
                body: json?.into_bytes().into(),
                destination: Destination::after(delay, History::default()),
            };
            if self.shared.closing.is_set() {
                return Err(Error::closed());
            }
            self.shared.publish(message).await?;
            tracing::debug!(queue = self.name(), ?delay, "message published");
            Ok(())
        }
    }

    /// A stream of the messages that are due. Consumers of one name, in any process, share them.
    pub fn consumer(&self) -> Consumer<T>
    where
        T: DeserializeOwned + Send + 'static,
    {
        Consumer::new(self.shared.clone())
    }

    /// Finishes the publishes in flight, ends its consumers and disconnects. Later calls on any
    /// clone fail with [`Error::is_closed`]; closing again is `Ok`.
    ///
    /// It waits for at most the time limit of a call, and for no handler. Deliveries that are not
    /// settled are logged and go back to the broker, without using an attempt. Dropping every
    /// handle, consumer and delivery disconnects too, but without waiting.
    pub async fn close(&self) -> Result<(), Error> {
        // After the time limit, the callers of any calls that are left have given up.
        let deadline = Instant::now() + self.shared.options.timeout;
        for closing in [&self.shared.closing, &self.shared.publisher_closing] {
            let _ = timeout_at(deadline, closing.close()).await;
        }
        Ok(())
    }
}

/// Deletes every exchange and queue of `name`, **with the messages in them**, dead ones included.
/// It is `Ok` if there are none. Close the queue everywhere first: an open one declares them again.
///
/// # Errors
///
/// As [`RabbitQueue::open_with`]. It works in steps, so after an error some may be gone.
pub async fn remove_topology(url: &str, name: &str) -> Result<(), Error> {
    let topology = Topology::of(name)?;
    let broker = Broker::parse(url, Options::default().timeout).await?;
    let connection = Connection::open_when_free(&broker, format!("remover of {name}")).await?;
    topology.remove(&broker, &connection.channel).await?;
    connection.close().await;
    Ok(())
}

impl<T> Clone for RabbitQueue<T> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            payload: PhantomData,
        }
    }
}

impl<T> fmt::Debug for RabbitQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RabbitQueue")
            .field("name", &self.name())
            .field("options", &self.shared.options)
            .finish_non_exhaustive()
    }
}
