//! A loopback TCP proxy that loses, slows and counts traffic, whatever the protocol.

mod connection;
mod link;

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use self::connection::{Connection, End, Network};

/// It runs on threads of its own, so a test may block. Dropping it closes everything.
pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// What a new connection starts with.
    server_port: u16,
    loses_requests: bool,
    loses_replies: bool,
    connections: Vec<Arc<Connection>>,
    network: Arc<Network>,
}

impl Proxy {
    /// In front of the server on this loopback port.
    pub fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(Mutex::new(State {
            server_port,
            ..State::default()
        }));
        let weak = Arc::downgrade(&state);
        thread::spawn(move || accept(&listener, &weak));
        Self { port, state }
    }

    /// Holds bytes back for half of `round_trip` each way, on open and new connections.
    pub fn delay(&self, round_trip: Duration) {
        let network = &self.state.lock().unwrap().network;
        network.to_server.set_delay(round_trip / 2);
        network.to_client.set_delay(round_trip / 2);
    }

    /// Open and new connections share this much in each direction.
    pub fn limit_bandwidth(&self, bits_per_second: u64) {
        assert!(bits_per_second > 0, "`swallow` stops all traffic");
        let network = &self.state.lock().unwrap().network;
        network.to_server.set_bandwidth(bits_per_second);
        network.to_client.set_bandwidth(bits_per_second);
    }

    /// How many connections neither end has closed.
    pub fn connections(&self) -> usize {
        let connections = &self.state.lock().unwrap().connections;
        connections.iter().filter(|it| it.is_open()).count()
    }

    /// How often a client has spoken first, or after hearing the server, over all connections so far.
    pub fn round_trips(&self) -> u64 {
        self.state.lock().unwrap().network.round_trips.load(SeqCst)
    }

    /// Loses everything both ways, on open and new connections, and closes none.
    pub fn swallow(&self) {
        self.state.lock().unwrap().loses_requests = true;
        self.lose_replies();
    }

    /// The server still hears its clients, but they hear nothing, on open and new connections.
    pub fn lose_replies(&self) {
        let mut state = self.state.lock().unwrap();
        state.loses_replies = true;
        for connection in &state.connections {
            connection.client.is_deaf.store(true, SeqCst);
            (connection.server.is_deaf).fetch_or(state.loses_requests, SeqCst);
        }
    }

    /// New connections work again. The others stay as they are, since a stream cannot skip bytes.
    pub fn heal(&self) {
        let mut state = self.state.lock().unwrap();
        (state.loses_requests, state.loses_replies) = (false, false);
    }

    /// New connections go to this port, as after a change in DNS. The others stay where they are.
    pub fn point_at(&self, server_port: u16) {
        self.state.lock().unwrap().server_port = server_port;
    }

    /// Closes both ends of every open connection.
    pub fn cut(&self) {
        for connection in self.state.lock().unwrap().connections.drain(..) {
            let _ = connection.client.socket.shutdown(Shutdown::Both);
            let _ = connection.server.socket.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.state = Arc::default();
        // Wakes the accepting thread, which finds its state gone.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn accept(listener: &TcpListener, state: &Weak<Mutex<State>>) {
    for client in listener.incoming().flatten() {
        let Some(state) = state.upgrade() else { return };
        let server_port = state.lock().unwrap().server_port;
        let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else {
            continue;
        };
        let mut state = state.lock().unwrap();
        let connection = Connection::start(
            End::new(client, state.loses_replies),
            End::new(server, state.loses_requests),
            state.network.clone(),
        );
        state.connections.retain(|earlier| !earlier.is_over());
        state.connections.push(connection);
    }
}
