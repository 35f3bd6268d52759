//! Runs the `webhooks` example as a real process.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use duewheel::tasks::{Options, State, Store};
use duewheel_support::example;
use duewheel_support::redis_server::Redis;
use duewheel_support::wait::wait_until;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::service::Service;

static WEBHOOKS: LazyLock<PathBuf> = LazyLock::new(|| example::build("webhooks"));

const REQUEST: &str = "a merchant got a request";
/// The default grace, a second each for the worker and the store, and time for a busy machine.
const STOP_LIMIT: Duration = Duration::from_secs(20 + 2 + 4);

fn start(store: &str, flags: &str) -> Service {
    let mut args = vec!["--store", store];
    args.extend(flags.split_whitespace());
    Service::start(&WEBHOOKS, &args)
}

/// To a merchant that has no other payment.
fn report(service: &Service, id: &str, behavior: &str) {
    report_to(service, id, id, behavior);
}

fn report_to(service: &Service, merchant: &str, id: &str, behavior: &str) {
    let payment = json!({"id": id, "merchant": merchant, "behavior": behavior}).to_string();
    assert_eq!(service.post("/payments", &payment).0, 202);
}

/// Waits for the payment to be in `state`, and returns what the example says of it.
fn wait_for(service: &Service, id: &str, state: &str) -> Value {
    let payment = || service.json(&format!("/payments/{id}"));
    wait_until(state, || payment()["state"] == state);
    payment()
}

fn wait_for_health(service: &Service, status: u16) -> Value {
    let mut answer = (0, String::new());
    wait_until("the health changes", || {
        answer = service.get("/health");
        answer.0 == status
    });
    answer.1.parse().unwrap()
}

/// Returns how long the example took to exit.
fn terminate(service: &mut Service) -> Duration {
    let asked = Instant::now();
    service.process.signal(Signal::SIGTERM);
    service.assert_clean_exit();
    asked.elapsed()
}

#[test]
fn a_merchant_that_is_down_is_tried_by_the_schedule() {
    let mut service = start("memory:", "--speed 200");
    report(&service, "P1", "down");
    let times = [(); 6].map(|()| {
        let line = service.process.log.wait_for(REQUEST);
        line.split_once(' ')
            .unwrap()
            .0
            .parse::<Timestamp>()
            .unwrap()
    });
    for (pair, seconds) in times.windows(2).zip([15, 15, 30, 180, 600]) {
        let waited_ms = pair[1].as_millisecond() - pair[0].as_millisecond();
        assert!(waited_ms + 1 >= seconds * 1000 / 200, "{times:?}");
    }
    assert_eq!(wait_for(&service, "P1", "waiting")["attempts"], 6);
}

#[test]
fn a_merchant_that_stays_down_is_given_up() {
    let service = start("memory:", "--speed 1000000 --rate 1000");
    report(&service, "P1", "down");
    let error = "the merchant answered 503 Service Unavailable";
    let expected = json!({"state": "dead", "attempts": 60, "last_error": error});
    assert_eq!(wait_for(&service, "P1", "dead"), expected);
}

#[test]
fn a_flaky_merchant_is_told_at_the_third_attempt_and_not_again() {
    let service = start("memory:", "--speed 1000");
    report(&service, "P1", "flaky");
    let delivered = wait_for(&service, "P1", "done");
    assert_eq!(delivered["attempts"], 3);
    report(&service, "P1", "flaky");
    assert_eq!(service.json("/payments/P1"), delivered);
}

#[test]
fn a_refusal_for_good_is_dead_at_once() {
    let service = start("memory:", "");
    report(&service, "P1", "gone");
    let error = "the merchant answered 410 Gone";
    let expected = json!({"state": "dead", "attempts": 1, "last_error": error});
    assert_eq!(wait_for(&service, "P1", "dead"), expected);
}

#[test]
fn a_hang_times_out_and_frees_its_slot() {
    let mut service = start("memory:", "--timeout 2 --concurrency 1");
    report(&service, "P1", "hanging");
    service.process.log.wait_for(REQUEST);
    report(&service, "P2", "healthy");
    wait_for(&service, "P2", "done");
    let hung = service.json("/payments/P1");
    let error = hung["last_error"].as_str().unwrap();
    assert!(error.starts_with("the merchant did not answer"), "{error}");
}

#[tokio::test]
async fn sigterm_stops_a_hung_delivery_within_the_grace_and_spends_no_attempt() {
    let data = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}/webhooks.db", data.path().display());
    let mut service = start(&url, "--timeout 3600");
    report(&service, "P1", "hanging");
    service.process.log.wait_for(REQUEST);
    let took = terminate(&mut service);
    assert!(
        (Duration::from_secs(20)..STOP_LIMIT).contains(&took),
        "{took:?}"
    );

    let store = Store::open(&url).await.unwrap();
    let queue = store.queue::<Value>("webhooks", Options::default()).await;
    let task = queue.unwrap().status("P1").await.unwrap().unwrap();
    assert_eq!((task.state, task.attempts), (State::Due, 0));
}

#[test]
fn sigterm_stops_it_within_the_grace_while_the_store_is_frozen() {
    let redis = Redis::start("");
    let mut service = start(
        &format!("{}?timeout_ms=60000", redis.url()),
        "--timeout 3600",
    );
    report(&service, "P1", "hanging");
    service.process.log.wait_for(REQUEST);
    redis.process.as_ref().unwrap().signal(Signal::SIGSTOP);
    let took = terminate(&mut service);
    assert!(took < STOP_LIMIT, "{took:?}");
}

#[test]
fn health_counts_the_requests_under_way() {
    let mut service = start("memory:", "--timeout 3600");
    report(&service, "P1", "hanging");
    service.process.log.wait_for(REQUEST);
    let health = wait_for_health(&service, 200);
    assert!(health["running"] == 1 && health["longest_running_ms"].is_u64());
}

#[test]
fn health_is_red_while_the_store_is_away() {
    let mut redis = Redis::start("");
    let service = start(&format!("{}?timeout_ms=1000", redis.url()), "");
    wait_for_health(&service, 200);
    redis.kill();
    assert!(wait_for_health(&service, 503)["store_error"].is_string());
    redis.restart();
    wait_for_health(&service, 200);
}

#[test]
fn the_printed_requests_succeed_and_bad_ones_name_their_cause() {
    let mut service = start("memory:", "");
    wait_for_health(&service, 200);
    assert_eq!(
        [(); 3].map(|()| service.follow_printed_request()),
        [202, 200, 200]
    );
    assert_eq!(service.get("/payments/P2").0, 404);
    for (id, merchant, behavior, cause) in [
        ("", "M1", "healthy", "id"),
        ("P2", "", "healthy", "group"),
        ("P2", "M1", "slow", "flaky"),
    ] {
        let payment = json!({"id": id, "merchant": merchant, "behavior": behavior}).to_string();
        let (status, text) = service.post("/payments", &payment);
        assert!(status == 422 && text.contains(cause), "{status} {text}");
    }
}

#[test]
fn a_merchant_hears_of_its_payments_in_order_through_retries_and_a_refusal() {
    let mut service = start("memory:", "--speed 100");
    for (id, behavior) in [("P1", "flaky"), ("P2", "gone"), ("P3", "healthy")] {
        report_to(&service, "M1", id, behavior);
    }
    for id in ["P1", "P1", "P1", "P2", "P3"] {
        let request = service.process.log.wait_for(REQUEST);
        assert!(request.contains(id), "expected {id}: {request}");
    }
}

#[test]
fn merchants_that_hang_or_are_down_hold_up_only_their_own_payments() {
    let service = start("memory:", "--timeout 3600 --concurrency 2");
    for behavior in ["hanging", "down"] {
        for number in 1..=3 {
            report_to(
                &service,
                behavior,
                &format!("{behavior}-{number}"),
                behavior,
            );
        }
    }
    report(&service, "P1", "healthy");
    wait_for(&service, "P1", "done");
    for id in ["hanging-2", "down-2"] {
        assert_eq!(wait_for(&service, id, "due")["attempts"], 0);
    }
}

#[test]
fn a_burst_keeps_to_its_merchants_rate_spends_no_attempt_and_lets_others_pass() {
    let (mut service, started) = (start("memory:", "--rate 3"), Instant::now());
    let ids = ["P1", "P2", "P3", "P4", "P5", "P6", "P7"];
    for id in ids {
        report_to(&service, "busy", id, "healthy");
    }
    report_to(&service, "quiet", "P8", "healthy");
    for id in ids {
        assert_eq!(wait_for(&service, id, "done")["attempts"], 1);
    }
    assert!(started.elapsed() >= Duration::from_secs(2));
    let requests = [(); 8].map(|()| service.process.log.wait_for(REQUEST));
    assert!(requests[7].contains("P7"), "{requests:?}");
}
