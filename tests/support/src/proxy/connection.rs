//! One client's connection through the proxy, and the threads that carry its bytes.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::Instant;

use super::link::{Link, sharpen_sleeps, sleep_until};

/// Reads that may be on their way at once: enough for any delay that a test uses, yet a receiver
/// that stops reading still stops the sender in the end.
const READS_IN_FLIGHT: usize = 1024;

/// What all of a proxy's connections share.
#[derive(Default)]
pub struct Network {
    pub to_server: Link,
    pub to_client: Link,
    pub round_trips: AtomicU64,
}

pub struct Connection {
    pub client: End,
    pub server: End,
    network: Arc<Network>,
    /// The client has heard the server since it last spoke, or has not yet spoken.
    is_answered: AtomicBool,
}

pub struct End {
    pub socket: TcpStream,
    /// Nothing more reaches this end, not even the other's closing.
    pub is_deaf: AtomicBool,
    has_closed: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    ToServer,
    ToClient,
}

impl End {
    pub fn new(socket: TcpStream, is_deaf: bool) -> Self {
        let _ = socket.set_nodelay(true);
        Self {
            socket,
            is_deaf: is_deaf.into(),
            has_closed: false.into(),
        }
    }
}

impl Connection {
    pub fn start(client: End, server: End, network: Arc<Network>) -> Arc<Self> {
        let connection = Arc::new(Self {
            client,
            server,
            network,
            is_answered: true.into(),
        });
        for way in [Way::ToServer, Way::ToClient] {
            let connection = connection.clone();
            thread::spawn(move || {
                let _ = connection.forward(way);
                connection.ends(way).0.has_closed.store(true, SeqCst);
            });
        }
        connection
    }

    pub fn is_open(&self) -> bool {
        !self.client.has_closed.load(SeqCst) && !self.server.has_closed.load(SeqCst)
    }

    /// Whether its sockets may be dropped, which a deaf end would hear.
    pub fn is_over(&self) -> bool {
        let is_over = |end: &End| end.has_closed.load(SeqCst) && !end.is_deaf.load(SeqCst);
        is_over(&self.client) && is_over(&self.server)
    }

    /// The sender and the receiver.
    fn ends(&self, way: Way) -> (&End, &End) {
        match way {
            Way::ToServer => (&self.client, &self.server),
            Way::ToClient => (&self.server, &self.client),
        }
    }

    fn forward(self: &Arc<Self>, way: Way) -> io::Result<()> {
        let link = match way {
            Way::ToServer => &self.network.to_server,
            Way::ToClient => &self.network.to_client,
        };
        let mut buffer = [0; 16 * 1024];
        let mut courier = None;
        loop {
            let room = buffer.len().min(link.turn_bytes());
            let count = (&self.ends(way).0.socket).read(&mut buffer[..room]);
            let bytes = &buffer[..count.unwrap_or(0)];
            if way == Way::ToServer && !bytes.is_empty() && self.is_answered.swap(false, SeqCst) {
                self.network.round_trips.fetch_add(1, SeqCst);
            }
            let arrival = link.send(bytes.len());
            // Once there is a courier, it carries everything, so that nothing overtakes.
            if courier.is_some() || arrival > Instant::now() {
                let courier = courier.get_or_insert_with(|| self.start_courier(way));
                (courier.send((arrival, bytes.to_vec()))).map_err(io::Error::other)?;
            } else {
                self.deliver(way, bytes)?;
            }
            if bytes.is_empty() {
                return Ok(());
            }
        }
    }

    /// A thread that waits out the delay, so that reading goes on meanwhile.
    fn start_courier(self: &Arc<Self>, way: Way) -> SyncSender<(Instant, Vec<u8>)> {
        let (sender, in_flight) = sync_channel::<(Instant, Vec<u8>)>(READS_IN_FLIGHT);
        let connection = self.clone();
        thread::spawn(move || {
            sharpen_sleeps();
            in_flight.iter().try_for_each(|(arrival, bytes)| {
                sleep_until(arrival);
                connection.deliver(way, &bytes)
            })
        });
        sender
    }

    /// No bytes stand for the sender's closing.
    fn deliver(&self, way: Way, bytes: &[u8]) -> io::Result<()> {
        let (_, receiver) = self.ends(way);
        if receiver.is_deaf.load(SeqCst) {
            return Ok(());
        }
        if bytes.is_empty() {
            return receiver.socket.shutdown(Shutdown::Write);
        }
        if way == Way::ToClient {
            self.is_answered.store(true, SeqCst);
        }
        (&receiver.socket).write_all(bytes)
    }
}
