//! Drives the `orders` example as its users do: a real process, HTTP and signals.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::LazyLock;

use duewheel_support::example::{self, Example, PATIENCE};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::service::{CANCELLED, HOUR_MS, Service};

static ORDERS: LazyLock<PathBuf> = LazyLock::new(|| example::build("orders"));

fn open() -> Service {
    Service::start(&ORDERS, &[])
}

/// Sends a request's head, and returns once the handler is waiting for `body`.
fn start_creating(shop: &Service, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&shop.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let head = format!(
        "POST /orders HTTP/1.1\r\nhost: shop\r\nexpect: 100-continue\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all(head.as_bytes()).unwrap();
    let mut interim = [0; 25];
    stream.read_exact(&mut interim).unwrap();
    assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
    stream
}

#[test]
fn an_unpaid_order_is_cancelled_and_cannot_be_revived() {
    let mut shop = open();
    assert_eq!(shop.create("A1", 50), 201);
    assert!(shop.process.log.wait_for(CANCELLED).contains("A1"));
    assert_eq!(shop.pay("A1"), 410);
    assert_eq!(shop.extend("A1", HOUR_MS), 410);
    assert_eq!(shop.create("A1", HOUR_MS), 409);
    assert_eq!(
        shop.order("A1"),
        json!({"id": "A1", "status": "cancelled", "remaining_ms": 0})
    );
}

#[test]
fn a_paid_order_stays_paid_and_paying_again_succeeds() {
    let shop = open();
    assert_eq!(shop.create("A1", HOUR_MS), 201);
    assert_eq!([shop.pay("A1"), shop.pay("A1")], [200, 200]);
    assert_eq!(shop.extend("A1", 1), 409);
    assert_eq!(shop.create("A1", 0), 409);
    assert_eq!(
        shop.order("A1"),
        json!({"id": "A1", "status": "paid", "remaining_ms": 0})
    );
}

#[test]
fn the_timeout_defaults_to_thirty_minutes_and_a_repeat_leaves_it_alone() {
    let shop = open();
    assert_eq!(shop.post("/orders", r#"{"id": "A1"}"#).0, 201);
    assert_eq!(shop.create("A1", 0), 409);
    shop.assert_pending_for("A1", HOUR_MS / 2);
}

#[test]
fn extending_adds_to_the_deadline() {
    let shop = open();
    assert_eq!(shop.create("A1", HOUR_MS), 201);
    assert_eq!(shop.extend("A1", 2 * HOUR_MS), 200);
    shop.assert_pending_for("A1", 3 * HOUR_MS);
}

#[test]
fn an_unknown_order_is_not_found() {
    let shop = open();
    assert_eq!(shop.get("/orders/A1").0, 404);
    assert_eq!(shop.pay("A1"), 404);
    assert_eq!(shop.extend("A1", 1), 404);
}

#[test]
fn an_overdue_order_reads_as_cancelled_before_the_consumers_turn() {
    // The handler builds this reply under the lock that the consumer needs.
    let (status, text) = open().post("/orders", r#"{"id": "A1", "timeout_ms": 0}"#);
    assert_eq!(status, 201);
    assert!(text.contains(r#""status":"cancelled""#), "{text}");
}

#[test]
fn an_order_that_races_its_deadline_is_either_paid_or_cancelled() {
    let mut shop = open();
    let mut refused = BTreeSet::new();
    for number in 0..300 {
        let id = number.to_string();
        assert_eq!(shop.create(&id, number % 4), 201);
        match shop.pay(&id) {
            200 => assert_eq!(shop.order(&id)["status"], "paid"),
            410 => assert!(refused.insert(id)),
            other => panic!("paying gave {other}"),
        }
    }
    // Due after all the others, so its line ends the list.
    assert_eq!(shop.create("last", 10), 201);
    let cancellations = shop
        .process
        .log
        .by_ref()
        .filter(|line| line.contains(CANCELLED));
    let mut cancelled: Vec<_> = cancellations
        .map(|line| line.split('"').nth(1).unwrap().to_owned())
        .take_while(|id| id != "last")
        .collect();
    cancelled.sort();
    assert_eq!(cancelled, Vec::from_iter(refused));
}

#[test]
fn huge_timeouts_are_accepted_and_delay_no_other_order() {
    let mut shop = open();
    assert_eq!(shop.create("far", u64::MAX), 201);
    assert_eq!(shop.extend("far", u64::MAX), 200);
    assert_eq!(shop.create("near", 10), 201);
    assert!(shop.process.log.wait_for(CANCELLED).contains("near"));
    assert!(shop.order("far")["remaining_ms"].as_u64().unwrap() > 1_000_000 * HOUR_MS);
    assert_eq!(shop.pay("far"), 200);
}

#[test]
fn any_accepted_id_is_reachable_when_percent_encoded() {
    let shop = open();
    let longest = "x".repeat(128);
    for (id, encoded) in [
        ("2024/17", "2024%2F17"),
        ("a b+c", "a%20b+c"),
        ("#1?50%", "%231%3F50%25"),
        ("caf\u{e9}", "caf%C3%A9"),
        (&longest, &longest),
    ] {
        assert_eq!(shop.create(id, HOUR_MS), 201, "{id}");
        assert_eq!(shop.pay(encoded), 200, "{id}");
        assert_eq!(shop.order(encoded)["id"], id);
    }
}

#[test]
fn an_id_cannot_forge_a_log_line() {
    let mut shop = open();
    assert_eq!(shop.create("A1\nforged", 0), 201);
    assert!(shop.process.log.wait_for(CANCELLED).contains(r"A1\nforged"));
}

#[test]
fn a_bad_order_is_refused_with_its_cause() {
    let shop = open();
    let too_long = json!({"id": "x".repeat(129)}).to_string();
    for (body, expected, cause) in [
        ("", 400, "EOF"),
        (r#"{"id": "A1",}"#, 400, "trailing comma"),
        ("{}", 422, "missing field `id`"),
        (r#"{"id": 17}"#, 422, "id: invalid type"),
        (r#"{"id": ""}"#, 422, "id must"),
        (r#"{"id": "."}"#, 422, "id must"),
        (r#"{"id": ".."}"#, 422, "id must"),
        (&too_long, 422, "128 bytes"),
        (
            r#"{"id": "A1", "timeout": 5}"#,
            422,
            "unknown field `timeout`",
        ),
        (
            r#"{"id": "A1", "timeout_ms": -1}"#,
            422,
            "timeout_ms: invalid",
        ),
        (
            r#"{"id": "A1", "timeout_ms": 1e30}"#,
            422,
            "timeout_ms: invalid",
        ),
        (
            r#"{"id": "A1", "timeout_ms": "5"}"#,
            422,
            "timeout_ms: invalid",
        ),
    ] {
        let (status, text) = shop.post("/orders", body);
        assert_eq!(status, expected, "{body}: {text}");
        assert!(text.contains(cause), "{body}: {text}");
    }
    assert_eq!(shop.get("/orders/A1").0, 404);
}

#[test]
fn a_bad_extension_is_refused_with_its_cause() {
    let shop = open();
    assert_eq!(shop.create("A1", HOUR_MS), 201);
    for body in [
        "{}",
        r#"{"by_ms": -1}"#,
        r#"{"by_ms": 600000, "unit": "s"}"#,
    ] {
        let (status, text) = shop.post("/orders/A1/extend", body);
        assert!(status == 422 && text.contains("by_ms"), "{body}: {text}");
    }
    shop.assert_pending_for("A1", HOUR_MS);
}

#[test]
fn the_printed_requests_succeed_in_order() {
    let mut shop = open();
    let statuses = [(); 5].map(|()| shop.follow_printed_request());
    assert_eq!(statuses, [201, 200, 200, 201, 200]);
}

#[test]
fn a_port_in_use_is_named_in_the_error() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let mut process = Example::spawn(&ORDERS, &["--listen", &address]);
    let (status, log) = process.finish();
    assert_eq!(status.code(), Some(1));
    assert!(log.contains(&address) && log.contains("in use"), "{log}");
    assert_eq!(process.stdout.next(), None);
}

#[test]
fn either_signal_stops_it_cleanly_as_soon_as_the_address_is_printed() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut shop = open();
        shop.process.signal(signal);
        shop.assert_clean_exit();
    }
}

#[test]
fn shutdown_waits_for_neither_idle_connections_nor_pending_orders() {
    let mut shop = open();
    let _silent = TcpStream::connect(&shop.address).unwrap();
    assert_eq!(shop.create("A1", HOUR_MS), 201); // The client keeps this connection alive.
    shop.process.signal(Signal::SIGTERM);
    let log = shop.assert_clean_exit();
    assert!(
        log.contains("unpaid=1") && !log.contains("stalled"),
        "{log}"
    );
}

#[test]
fn shutdown_answers_a_request_in_flight_and_gives_up_on_a_stalled_one() {
    let mut shop = open();
    let body = r#"{"id": "A1"}"#;
    let _stalled = start_creating(&shop, body);
    let mut in_flight = start_creating(&shop, body);
    shop.process.signal(Signal::SIGTERM);
    shop.process.log.wait_for("shutting down");

    in_flight.write_all(body.as_bytes()).unwrap();
    let mut reply = String::new();
    in_flight.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 201"), "{reply}");
    assert!(shop.assert_clean_exit().contains("stalled"));
}

#[test]
fn the_basic_example_prints_what_is_left_in_deadline_order() {
    let mut process = Example::spawn(&example::build("basic"), &[]);
    assert!(process.finish().0.success());
    assert_eq!(
        Vec::from_iter(&mut process.stdout),
        ["eggs ready", "tea ready"]
    );
}

#[test]
fn the_sessions_example_evicts_the_idlest_and_counts_requests() {
    let mut process = Example::spawn(&example::build("sessions"), &[]);
    let lines: Vec<String> = process.stdout.by_ref().collect();
    assert!(process.finish().0.success());
    let expected = [
        "bo is evicted to make room for di",
        "bo must log in again",
        "di expired, requests: 0",
        "ada expired, requests: 2",
        "cy expired, requests: 1",
    ];
    assert_eq!(lines, expected);
}
