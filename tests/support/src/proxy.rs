//! A loopback TCP proxy that loses traffic on demand, whatever the protocol.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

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
}

struct Connection {
    client: End,
    server: End,
}

struct End {
    socket: TcpStream,
    /// Nothing more reaches this end, not even the other's closing.
    is_deaf: AtomicBool,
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
        let connection = Arc::new(Connection {
            client: End::new(client, state.loses_replies),
            server: End::new(server, state.loses_requests),
        });
        state.connections.push(connection.clone());
        let (up, down) = (connection.clone(), connection);
        thread::spawn(move || up.client.forward_to(&up.server));
        thread::spawn(move || down.server.forward_to(&down.client));
    }
}

impl End {
    fn new(socket: TcpStream, is_deaf: bool) -> Self {
        let _ = socket.set_nodelay(true);
        let is_deaf = is_deaf.into();
        Self { socket, is_deaf }
    }

    fn forward_to(&self, other: &Self) -> io::Result<()> {
        let mut buffer = [0; 16 * 1024];
        loop {
            let count = (&self.socket).read(&mut buffer).unwrap_or(0);
            match (count, other.is_deaf.load(SeqCst)) {
                (0, true) => return Ok(()),
                (0, false) => return other.socket.shutdown(Shutdown::Write),
                (_, true) => {}
                (_, false) => (&other.socket).write_all(&buffer[..count])?,
            }
        }
    }
}
