//! The proxy's own delay, limit and counts, on which the stores' tests rely.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use duewheel_support::proxy::Proxy;
use duewheel_support::wait::{PATIENCE, wait_until};

/// A proxy before an echo server, and its clients.
fn echoing<const CLIENTS: usize>() -> (Proxy, [TcpStream; CLIENTS]) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::start(listener.local_addr().unwrap().port());
    let clients = [(); CLIENTS].map(|()| {
        let client = TcpStream::connect(("127.0.0.1", proxy.port)).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        let (server, _) = listener.accept().unwrap();
        thread::spawn(move || io::copy(&mut &server, &mut &server));
        client
    });
    (proxy, clients)
}

fn ping(mut client: &TcpStream) {
    client.write_all(b"?").unwrap();
    client.read_exact(&mut [0]).unwrap();
}

fn assert_echoes_and_closes(client: &TcpStream, count: usize) {
    let sent = Vec::from_iter((0..count).map(|_| fastrand::u8(..)));
    let mut received = Vec::new();
    thread::scope(|scope| {
        let (mut client, sent) = (client, &sent);
        let received = &mut received;
        scope.spawn(move || client.read_to_end(received).unwrap());
        client.write_all(sent).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
    });
    assert!(received == sent, "the bytes changed");
}

#[test]
fn a_delay_holds_bytes_back_and_keeps_their_order() {
    let (proxy, [client]) = echoing();
    let round_trip = Duration::from_millis(50);
    proxy.delay(round_trip);
    let started = Instant::now();
    ping(&client);
    assert!(started.elapsed() >= round_trip);
    assert_echoes_and_closes(&client, 1 << 20);
}

#[test]
fn connections_share_the_bandwidth() {
    let (proxy, clients) = echoing::<4>();
    proxy.limit_bandwidth(8_000_000);
    let started = Instant::now();
    thread::scope(|scope| {
        for client in &clients {
            scope.spawn(|| assert_echoes_and_closes(client, 50_000));
        }
    });
    assert!(started.elapsed() >= Duration::from_millis(200));
}

#[test]
fn a_round_trip_begins_only_when_a_client_speaks_after_an_answer() {
    let (proxy, [first, mut second]) = echoing();
    for client in [&first, &first, &second] {
        ping(client);
    }
    assert_eq!(proxy.round_trips(), 3);

    proxy.lose_replies();
    // Too long for one read.
    second.write_all(&[0; 100_000]).unwrap();
    drop(second);
    wait_until("the proxy has read it all", || proxy.connections() == 1);
    assert_eq!(proxy.round_trips(), 4);
}

#[test]
fn only_open_connections_are_counted() {
    let (proxy, [first, second]) = echoing();
    ping(&second);
    assert_eq!(proxy.connections(), 2);
    drop(first);
    wait_until("one is closed", || proxy.connections() == 1);
    proxy.cut();
    assert_eq!(proxy.connections(), 0);
}
