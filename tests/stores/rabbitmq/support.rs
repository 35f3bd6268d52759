//! The shared broker, and a view of one name's queues that does not go through duewheel.

use std::fmt::Debug;
use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use duewheel::rabbitmq::{Consumer, Delivery, Error, Options, RabbitQueue};
use duewheel_support::rabbitmq_server::Rabbit;
use duewheel_support::server::free_port;
use duewheel_support::wait::{PATIENCE, wait_until, within};
use futures::StreamExt;
use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::sleep;

pub const NOW: Duration = Duration::ZERO;
pub const HOUR: Duration = Duration::from_secs(60 * 60);
pub const MAX_MESSAGE_SIZE: usize = 2 << 20;

pub static TLS_PORT: LazyLock<u16> = LazyLock::new(free_port);
pub static SHARED: LazyLock<Rabbit> = LazyLock::new(|| {
    let rabbit = Rabbit::start_with(|directory| {
        write_certificates(directory);
        let (port, directory) = (*TLS_PORT, directory.display());
        format!(
            "max_message_size = {MAX_MESSAGE_SIZE}\n\
             listeners.ssl.1 = 127.0.0.1:{port}\n\
             ssl_options.certfile = {directory}/server.pem\n\
             ssl_options.keyfile = {directory}/server.key\n\
             ssl_options.cacertfile = {directory}/ca.pem\n\
             ssl_options.verify = verify_peer\n\
             ssl_options.fail_if_no_peer_cert = false"
        )
    });
    wait_until("RabbitMQ listens for TLS too", || {
        TcpStream::connect(("127.0.0.1", *TLS_PORT)).is_ok()
    });
    rabbit
});

/// For tests that change a setting of the whole broker. They take turns, and each puts it back.
pub static EXCLUSIVE: LazyLock<Mutex<Rabbit>> = LazyLock::new(|| Mutex::new(Rabbit::start("")));

/// `ca.pem`, and the `server.pem` for 127.0.0.1 and `client.pem` that it signed, each with its
/// `.key`.
pub fn write_certificates(directory: &Path) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    (params.distinguished_name).push(DnType::CommonName, "test CA");
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let write = |file: &str, pem: String| fs::write(directory.join(file), pem).unwrap();
    write("ca.pem", ca.pem());
    for (role, name) in [("server", "127.0.0.1"), ("client", "shop.invalid")] {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        write(
            &format!("{role}.pem"),
            params.signed_by(&key, &ca).unwrap().pem(),
        );
        write(&format!("{role}.key"), key.serialize_pem());
    }
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A message's properties, with these numbers as its headers.
pub fn counts<const N: usize>(headers: [(&str, u32); N]) -> BasicProperties {
    let mut table = FieldTable::default();
    for (name, count) in headers {
        table.insert(name.into(), AMQPValue::LongLongInt(count.into()));
    }
    BasicProperties::default().with_headers(table)
}

pub async fn next<T: DeserializeOwned + Send + 'static>(consumer: &mut Consumer<T>) -> Delivery<T> {
    within(PATIENCE, consumer.next())
        .await
        .expect("not closed")
        .unwrap()
}

/// Acknowledges the next delivery, and returns its payload and attempt.
pub async fn take(consumer: &mut Consumer<u32>) -> (u32, u32) {
    let delivery = next(consumer).await;
    delivery.ack().await.unwrap();
    let attempt = delivery.attempt();
    (delivery.into_payload(), attempt)
}

#[track_caller]
pub fn assert_fails<T: Debug>(outcome: Result<T, Error>, is: fn(&Error) -> bool, words: &str) {
    let error = outcome.unwrap_err();
    println!("{error}");
    assert!(is(&error) && error.to_string().contains(words), "{error:?}");
}

/// One name on one broker, as an operator with an ordinary client sees it.
pub struct Site {
    pub url: String,
    pub name: String,
    pub channel: Channel,
    _connection: Connection,
}

impl Site {
    /// A fresh name on the shared broker.
    pub async fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        Self::at(&SHARED, &name).await
    }

    pub async fn at(rabbit: &Rabbit, name: &str) -> Self {
        Self::connect(rabbit.url(), name).await
    }

    pub async fn connect(url: String, name: &str) -> Self {
        let connection = Connection::connect(&url, Default::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.confirm_select(Default::default()).await.unwrap();
        Self {
            url,
            name: name.to_owned(),
            channel,
            _connection: connection,
        }
    }

    pub async fn open(&self) -> RabbitQueue<u32> {
        self.open_with(Options::default()).await
    }

    pub async fn open_with<T>(&self, options: Options) -> RabbitQueue<T> {
        let opening = RabbitQueue::open_with(&self.url, &self.name, options);
        opening.await.unwrap()
    }

    pub fn part(&self, part: &str) -> lapin::types::ShortString {
        format!("duewheel.v1.{}.{part}", self.name).into()
    }

    /// How many messages of the queue no consumer holds.
    pub async fn count(&self, part: &str) -> u32 {
        let passive = QueueDeclareOptions {
            passive: true,
            ..Default::default()
        };
        let asking = (self.channel).queue_declare(self.part(part), passive, Default::default());
        asking.await.unwrap().message_count()
    }

    pub async fn wait_for_count(&self, part: &str, expected: u32) {
        within(PATIENCE, async {
            while self.count(part).await != expected {
                sleep(ms(5)).await;
            }
        })
        .await;
    }

    pub async fn delete_queue(&self, part: &str) {
        let deleting = (self.channel).queue_delete(self.part(part), Default::default());
        deleting.await.unwrap();
    }

    pub async fn publish_raw(&self, part: &str, key: &str, body: &[u8], with: BasicProperties) {
        let (exchange, options) = (self.part(part), Default::default());
        let sending = (self.channel).basic_publish(exchange, key.into(), options, body, with);
        assert!(sending.await.unwrap().await.unwrap().is_ack());
    }

    /// Waits for a message in the queue, and removes it.
    pub async fn get(&self, part: &str) -> lapin::message::Delivery {
        let options = BasicGetOptions { no_ack: true };
        within(PATIENCE, async {
            loop {
                let getting = self.channel.basic_get(self.part(part), options);
                match getting.await.unwrap() {
                    Some(message) => return message.delivery,
                    None => sleep(ms(5)).await,
                }
            }
        })
        .await
    }

    /// Takes a dead message, and returns its body and reason.
    pub async fn dead(&self) -> (Vec<u8>, String) {
        let message = self.get("dead").await;
        let headers = message.properties.headers().as_ref().unwrap().inner();
        let reason = headers["duewheel-reason"].as_long_string().unwrap();
        (message.data, reason.to_string())
    }

    /// Closes the queue, which returns whatever it has not settled. A marker that is then sent
    /// down the ladder must be the first to arrive.
    pub async fn assert_drained<T>(&self, queue: RabbitQueue<T>) {
        queue.close().await.unwrap();
        let marker = b"marker";
        let key = "0.0.0.1";
        (self.publish_raw("level-03", key, marker, Default::default())).await;
        assert_eq!(self.get("ready").await.data, marker);
        assert_eq!(self.count("spare").await + self.count("dead").await, 0);
    }
}
